package launch

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/podset"
)

// RollBack deletes what a launch has made. After an error it goes on from where it
// was, or a large job would never get to the end. The job must keep its grant until the
// cache shows the deletions, since a write with no reply may have allocated the GPUs.
func (e Launcher) RollBack(ctx context.Context, l *Launch) error {
	l.RollingBack = true
	for _, step := range []func(context.Context, *Launch, int) error{e.findUnanswered, e.rollBackPod, e.rollBackClaim} {
		if err := e.slowStart(len(l.Workers), func(rank int) error { return step(ctx, l, rank) }); err != nil {
			return err
		}
	}
	return nil
}

// findUnanswered looks for a child whose creation got no reply. One that lands
// later still is left to a later sync. Unless it is an ungated pod, nothing will allocate or bind it.
func (e Launcher) findUnanswered(ctx context.Context, l *Launch, rank int) error {
	namespace, name := l.Job.Namespace, podset.Name(l.Job, l.Number, int32(rank))
	var err error
	switch {
	case !l.unanswered[rank]:
	case l.Pods[rank] == nil:
		pod, getErr := e.Client.GetPod(ctx, namespace, name)
		switch err = getErr; {
		case err != nil || cluster.OwnerOf(pod) != cluster.IDOf(l.Job):
		case podset.Launched(pod):
			e.Expect(pod, Created) // It is an attempt, which a later sync stops once the cause is stored.
		default:
			l.Pods[rank] = pod
		}
	case l.Claims[rank] == nil:
		claim, getErr := e.Client.GetClaim(ctx, namespace, name)
		if err = getErr; err == nil && cluster.LabelledJob(claim) == cluster.IDOf(l.Job) {
			l.Claims[rank] = claim
		}
	}
	err = apiclient.UnlessGone(err, "looking for", name)
	l.unanswered[rank] = err != nil
	return err
}

func (e Launcher) rollBackPod(ctx context.Context, l *Launch, rank int) error {
	pod := l.Pods[rank]
	if pod == nil {
		return nil
	}
	if err := apiclient.UnlessGone(e.Client.DeletePod(ctx, pod, false), "deleting pod", pod.Name); err != nil {
		return err
	}
	e.Expect(pod, CreatedAndDeleted)
	l.Pods[rank] = nil
	return nil
}

func (e Launcher) rollBackClaim(ctx context.Context, l *Launch, rank int) error {
	if claim := l.Claims[rank]; claim != nil {
		if err := e.deleteUnlessInUse(ctx, claim, CreatedAndDeleted); err != nil {
			return err
		}
	}
	l.Claims[rank] = nil
	return nil
}

// DeleteLeftovers deletes the cached children of an attempt that was never launched.
// It returns a conflict if the cache was behind; the change will queue the job.
func (e Launcher) DeleteLeftovers(ctx context.Context, leftovers cluster.Children) error {
	err := e.slowStart(len(leftovers.Pods), func(i int) error {
		pod := leftovers.Pods[i]
		if podset.Deleting(pod) {
			return nil
		}
		// The last leader's last write may have bound a pod since. That is rank 0's,
		// so the conflict comes before any deletion.
		if err := e.Client.DeletePod(ctx, pod, true); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("deleting pod %s: %w", pod.Name, err)
		}
		e.Expect(pod, Deleted)
		return nil
	})
	if err != nil {
		return err
	}
	return e.slowStart(len(leftovers.Claims), func(i int) error { return e.deleteUnlessInUse(ctx, leftovers.Claims[i], Deleted) })
}
