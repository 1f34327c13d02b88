package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// syncNode gives up the pods on a lost node. Nothing there will report their end, so their
// claims would hold the namespace's quota for ever. It goes by claims, since a pod's job may have been deleted.
func (c *controller) syncNode(ctx context.Context, name string) (requeueAt time.Time, err error) {
	claims := slices.DeleteFunc(c.cache.ClaimsOn(name), func(claim *resourcev1.ResourceClaim) bool { return !c.mayGiveUp(claim) })
	workers := c.cache.WorkersOn(name)
	if len(claims)+len(workers) == 0 {
		return time.Time{}, nil
	}
	timeout := c.options.NodeLostTimeout
	if lost, at := isLost(c.cache.Node(name), timeout, c.clock.Now()); !lost {
		return at, nil
	}
	// It may be the controller that was cut off, so the cache is not enough.
	node, err := c.client.GetNode(ctx, name)
	if apierrors.IsNotFound(err) {
		node, err = nil, nil
	} else if err != nil {
		return time.Time{}, fmt.Errorf("reading node %s: %w", name, err)
	}
	now, launcher := c.clock.Now(), c.newLauncher()
	if lost, _ := isLost(node, timeout, now); !lost {
		return now.Add(10 * time.Second), nil
	}

	for _, claim := range claims {
		err = cmp.Or(launcher.AbandonClaim(ctx, claim, now), err)
	}
	// A worker whose claim has been deleted would keep its job stopping for ever.
	for _, pod := range workers {
		switch {
		case slices.ContainsFunc(claims, func(claim *resourcev1.ResourceClaim) bool { return podset.Serves(claim, pod) }):
		case isInStatus(pod, c.cache) || c.scheduler.holdsGPUsFor(pod):
			err = cmp.Or(launcher.AbandonPod(ctx, pod, now), err)
		default:
			requeueAt = now.Add(time.Minute)
		}
	}
	return requeueAt, err
}

// mayGiveUp is for workers' claims on the agent's GPUs. On a shared node kube-scheduler can hand those
// out as soon as the node is back, and only the agent makes sure that the old pod has ended.
func (c *controller) mayGiveUp(claim *resourcev1.ResourceClaim) bool {
	if node := c.cache.Node(podset.NodeOf(claim)); c.cache.AllocatedByController(claim) && (node == nil || !c.cache.KindOf(node).Shared()) {
		return true
	}
	pod := c.cache.Pod(claim.Namespace, claim.Name)
	return inventory.ClaimedFrom(claim) == inventory.Driver && pod != nil && podset.Serves(claim, pod) && (podset.Abandoned(pod) || isInStatus(pod, c.cache))
}

// isLost takes nil for a deleted node. For one that is not ready, it also says when that will count as lost.
func isLost(node *corev1.Node, timeout time.Duration, now time.Time) (lost bool, at time.Time) {
	if node == nil || inventory.Ready(node) {
		return node == nil, time.Time{}
	}
	at = cluster.ReadinessChanged(node).Add(timeout)
	return !at.After(now), at
}

// isInStatus keeps a pod with a forged owner from closing a node.
func isInStatus(pod *corev1.Pod, cache *cluster.Cache) bool {
	job := cache.Job(cluster.OwnerOf(pod))
	return job != nil && slices.ContainsFunc(job.Status.Workers, func(w v1alpha1.WorkerStatus) bool {
		return w.Pod == pod.Name && w.Node == pod.Spec.NodeName
	})
}
