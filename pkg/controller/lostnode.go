package controller

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// readinessChanged is since when the node has been ready, or not ready.
func readinessChanged(node *corev1.Node) time.Time {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && !condition.LastTransitionTime.IsZero() {
			return condition.LastTransitionTime.Time
		}
	}
	return node.CreationTimestamp.Time
}

// lostAt is when a node counts as lost: zero if it is ready, and now if it has been deleted.
func (c *controller) lostAt(node *corev1.Node) time.Time {
	switch {
	case node == nil:
		return c.clock.Now()
	case inventory.Ready(node):
		return time.Time{}
	}
	return readinessChanged(node).Add(c.options.NodeLostTimeout)
}

// reconcileNode gives up the pods on a lost node. Nothing there will report
// their end, so their claims would hold the namespace's quota for ever. It works
// by claims, not jobs, since a pod's job may have been deleted.
func (c *controller) reconcileNode(ctx context.Context, name string) (time.Time, error) {
	claims, workers := c.cache.claimsOn(name), lookUp[*corev1.Pod](c.cache.indexers.pods, byNode, name)
	if len(claims)+len(workers) == 0 {
		return time.Time{}, nil
	}
	if at := c.lostAt(orNil(c.cache.nodes.Get(name))); at.IsZero() || at.After(c.clock.Now()) {
		return at, nil
	}
	// It may be we who were cut off.
	node, err := c.api.getNode(ctx, name)
	if apierrors.IsNotFound(err) {
		node = nil
	} else if err != nil {
		return time.Time{}, wrap(err, "reading node %s", name)
	}
	if at := c.lostAt(node); at.IsZero() || at.After(c.clock.Now()) {
		return c.clock.Now().Add(10 * time.Second), nil
	}

	errs := make([]error, len(claims))
	for i, claim := range claims {
		errs[i] = c.abandon(ctx, name, claim)
	}
	// A worker whose claim has been removed would keep its job stopping for ever.
	var again time.Time
	for _, pod := range workers {
		switch {
		case slices.ContainsFunc(claims, func(claim *resourcev1.ResourceClaim) bool { return serves(claim, pod) }):
		case c.inStatus(pod) || c.ledger.keepsGPUsFor(pod):
			errs = append(errs, c.markAbandoned(ctx, pod))
		default:
			again = c.clock.Now().Add(time.Minute)
		}
	}
	return again, firstError(errs)
}

// inStatus keeps a pod with a forged owner from closing a node.
func (c *controller) inStatus(pod *corev1.Pod) bool {
	job := c.cache.job(jobOfPod(pod))
	return job != nil && slices.ContainsFunc(job.Status.Workers, func(w v1alpha1.WorkerStatus) bool {
		return w.Pod == pod.Name && w.Node == pod.Spec.NodeName
	})
}

// abandon marks the pod before it removes the claim. The mark makes the job
// restart, and keeps the node closed for as long as the pod may still be running.
func (c *controller) abandon(ctx context.Context, node string, claim *resourcev1.ResourceClaim) error {
	marked := false
	for _, ref := range podsOf(claim) {
		pod := c.cache.podByRef(claim.Namespace, ref)
		if !live(pod) || pod.Spec.NodeName != node {
			continue
		}
		if marked = true; abandoned(pod) {
			continue
		}
		if err := c.markAbandoned(ctx, pod); err != nil {
			return err
		}
	}
	if !marked {
		return nil
	}
	return c.removeClaim(ctx, claim)
}

func (c *controller) markAbandoned(ctx context.Context, pod *corev1.Pod) error {
	klog.FromContext(ctx).Info("Giving up a pod on a lost node", "node", pod.Spec.NodeName, "pod", klog.KObj(pod))
	err := c.api.addPodCondition(ctx, pod, corev1.PodCondition{
		Type: conditionAbandoned, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(c.clock.Now()),
		Reason: v1alpha1.ReasonNodeLost, Message: "gpujob gave up this pod when its node was lost",
	})
	return wrap(ignoreGone(err), "marking pod %s", pod.Name)
}
