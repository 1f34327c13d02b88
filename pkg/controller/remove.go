package controller

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpujob/gpujob/internal/worker"
)

// abortLaunch takes back what a launch has made. The job keeps its grant until
// the cache shows that, since a write in doubt may have allocated the GPUs.
func (c *controller) abortLaunch(ctx context.Context, m *memory) error {
	l := m.launch
	l.aborted = true
	if err := c.each(len(l.workers), func(rank int) error { return c.clearDoubt(ctx, l, rank) }); err != nil {
		return err
	}
	made := children{
		pods:   slices.DeleteFunc(slices.Clone(l.pods), func(pod *corev1.Pod) bool { return pod == nil }),
		claims: slices.DeleteFunc(slices.Clone(l.claims), func(claim *resourcev1.ResourceClaim) bool { return claim == nil }),
	}
	if err := c.takeBack(ctx, m, made, goalCameAndWent); err != nil {
		return err
	}
	m.launch = nil
	return nil
}

// clearDoubt looks for children whose creation got no reply. One that lands
// later still is debris for a later reconcile: nothing will allocate or bind it.
func (c *controller) clearDoubt(ctx context.Context, l *launch, rank int) error {
	if !l.doubtful[rank] {
		return nil
	}
	namespace, name := l.job.Namespace, worker.Name(l.job, l.number, int32(rank))
	if l.pods[rank] == nil {
		pod, err := c.api.getPod(ctx, namespace, name)
		if err == nil && jobOfPod(pod) == idOf(l.job) && !worker.Launched(pod) {
			l.pods[rank] = pod
		}
		return wrap(ignoreGone(err), "looking for pod %s", name)
	}
	if l.claims[rank] == nil {
		claim, err := c.api.getClaim(ctx, namespace, name)
		if err == nil && jobOfLabelled(claim) == idOf(l.job) {
			l.claims[rank] = claim
		}
		return wrap(ignoreGone(err), "looking for claim %s", name)
	}
	return nil
}

// takeBack deletes the children of an attempt that was never launched: pods
// first, so that no claim is freed under a pod that could still be bound. After
// an error it goes on from there, or a large job would never get to the end.
func (c *controller) takeBack(ctx context.Context, m *memory, debris children, goal goal) error {
	// A pod known only from the cache may have been bound since, by the last
	// leader's last write. That is rank 0's, so the conflict comes before any deletion.
	fromCache := goal == goalDeleted
	err := c.each(len(debris.pods), func(i int) error {
		pod := debris.pods[i]
		if deleting(pod) || m.expectations.has(pod.UID, goal) {
			return nil
		}
		err := c.api.deletePod(ctx, pod, fromCache)
		if fromCache && apierrors.IsConflict(err) || ignoreGone(err) != nil {
			return fmt.Errorf("deleting pod %s: %w", pod.Name, err)
		}
		m.expectations.expect(pod, goal, c.clock.Now())
		return nil
	})
	if err != nil {
		return ignoreGone(err) // the change will queue the job
	}
	return c.each(len(debris.claims), func(i int) error {
		claim := debris.claims[i]
		if m.expectations.has(claim.UID, goal) {
			return nil
		}
		if pod := c.cache.pod(claim.Namespace, claim.Name); live(pod) && worker.Launched(pod) && serves(claim, pod) {
			return nil // an orphan that runs on keeps its GPUs
		}
		if err := c.removeClaim(ctx, claim); err != nil {
			return err
		}
		m.expectations.expect(claim, goal, c.clock.Now())
		return nil
	})
}

// removeClaim frees a claim's GPUs and quota without waiting for kube-controller-manager.
func (c *controller) removeClaim(ctx context.Context, claim *resourcev1.ResourceClaim) error {
	if !deleting(claim) {
		if err := ignoreGone(c.api.deleteClaim(ctx, claim, false)); err != nil {
			return fmt.Errorf("deleting claim %s: %w", claim.Name, err)
		}
	}
	if !slices.Contains(claim.Finalizers, resourcev1.Finalizer) {
		return nil
	}
	return wrap(ignoreGone(c.api.dropClaimFinalizer(ctx, claim)), "removing the finalizer of claim %s", claim.Name)
}

// removeUnusedClaims is for a deleted job, whose orphans nobody takes back. A
// dead leader's last write could still allocate such a claim, with GPUs that have
// gone to another job. One that has changed may have been allocated, and is spared.
func (c *controller) removeUnusedClaims(ctx context.Context, claims []*resourcev1.ResourceClaim) error {
	return c.each(len(claims), func(i int) error {
		claim := claims[i]
		if pod := c.cache.pod(claim.Namespace, claim.Name); claim.Status.Allocation != nil || !live(pod) || pod.Spec.NodeName != "" {
			return nil
		}
		var err error
		if !deleting(claim) {
			err = c.api.deleteClaim(ctx, claim, true)
		}
		if err == nil {
			err = c.api.dropClaimFinalizer(ctx, claim)
		}
		return wrap(ignoreGone(err), "deleting claim %s of a deleted job", claim.Name)
	})
}

// removePods deletes pods with their full grace period.
func (c *controller) removePods(ctx context.Context, m *memory, pods []*corev1.Pod) error {
	errs := make([]error, len(pods))
	// One pod that cannot be deleted must not keep the others running.
	_ = c.each(len(pods), func(i int) error {
		if errs[i] = wrap(ignoreGone(c.api.deletePod(ctx, pods[i], false)), "deleting pod %s", pods[i].Name); errs[i] == nil {
			m.expectations.expect(pods[i], goalDeleted, c.clock.Now())
		}
		return nil
	})
	return firstError(errs)
}
