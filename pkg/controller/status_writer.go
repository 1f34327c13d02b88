package controller

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const (
	// statusDelay lets a change that nothing depends on be replaced by the next one. Most starts take less.
	statusDelay = time.Second
	// waitingWritesPerNamespace bounds the writes in flight for jobs that only wait.
	// A sweep has thousands of those, and they compete with starts for the API server.
	waitingWritesPerNamespace = 2
)

// statusWriter makes every status write, and alone decides when.
type statusWriter struct {
	*environment
	limiter *namespaceLimiter
}

type statusState struct {
	// written is the job as the last write left it, and staleVersions the
	// resource versions before that, until the cache has caught up.
	written       *v1alpha1.GPUJob
	staleVersions []string
	// changedAt is since when the status has needed writing, or zero.
	changedAt time.Time
	// firstAt is when this leader wrote the job's first status, or zero.
	firstAt time.Time
}

// latest returns our last write until the cache has it.
func (s *statusState) latest(cached *v1alpha1.GPUJob) *v1alpha1.GPUJob {
	if cached != nil && slices.Contains(s.staleVersions, cached.ResourceVersion) {
		return s.written
	}
	s.written, s.staleVersions = nil, nil
	return cached
}

// write stores the status if it has changed and is due, on the condition that the job is
// still the version that was read. If it is not due, the job will be synced again when it is.
func (w *statusWriter) write(ctx context.Context, job *v1alpha1.GPUJob, plan *lifecycle.Plan, state *statusState, timer *lifecycle.Timer) (written bool, err error) {
	before, status := &job.Status, &plan.Status
	if equality.Semantic.DeepEqual(before, status) {
		state.changedAt = time.Time{}
		return false, nil
	}
	if state.changedAt.IsZero() {
		state.changedAt = timer.Now
	}
	if !plan.AwaitsStatus && !isUrgent(before, status) {
		if !state.isEarlyQueuedStatus(before, status, timer.Now) && timer.WaitsFor(state.changedAt.Add(statusDelay)) {
			return false, nil
		}
		if onlyWaits(before, status) && !w.limiter.acquire(jobKey(cluster.IDOf(job)), writeWaitingStatus, waitingWritesPerNamespace) {
			return false, nil
		}
	}
	return w.writeNow(ctx, job, status, state)
}

func (w *statusWriter) writeNow(ctx context.Context, job *v1alpha1.GPUJob, status *v1alpha1.GPUJobStatus, state *statusState) (written bool, err error) {
	updated, err := w.client.UpdateStatus(ctx, job, *status)
	if apierrors.IsConflict(err) {
		// The newer version queues the job when it arrives.
		w.metrics.conflicts.Inc()
		klog.FromContext(ctx).V(2).Info("Status was decided from a stale read, and will be decided again")
	}
	if err != nil {
		return false, apiclient.UnlessGone(err, "writing the status of", job.Name)
	}
	if updated.ResourceVersion != job.ResourceVersion {
		updated.ManagedFields = nil
		state.written, state.staleVersions = updated, append(state.staleVersions, job.ResourceVersion)
	}
	state.changedAt = time.Time{}
	if job.Status.Phase == "" {
		state.firstAt = w.clock.Now()
	}
	w.recordEvents(ctx, job, status)
	return true, nil
}

// isUrgent reports whether a user, the next step or the next leader is waiting for the change.
func isUrgent(before, after *v1alpha1.GPUJobStatus) bool {
	settled := after.Phase == v1alpha1.PhaseRunning || after.Phase == v1alpha1.PhaseSuspended || after.Phase.Finished()
	return settled && after.Phase != before.Phase ||
		lifecycle.NewlyEnded(before, after) != nil ||
		before.Attempt != after.Attempt && after.AttemptStartTime == nil ||
		before.ObservedGeneration != after.ObservedGeneration && after.ObservedGeneration > 1 ||
		lifecycle.IsEditPending(before) && !lifecycle.IsEditPending(after) ||
		!equality.Semantic.DeepEqual(before.Stopping, after.Stopping) ||
		!equality.Semantic.DeepEqual(before.Promised, after.Promised)
}

// isEarlyQueuedStatus reports whether a new job is told that it waits, or for how long. No start is about to replace that.
// The estimate changes just after the first status if the job turns out to be allowed to evict others.
func (s *statusState) isEarlyQueuedStatus(before, after *v1alpha1.GPUJobStatus, now time.Time) bool {
	newEstimate := now.Before(s.firstAt.Add(statusDelay)) && !before.EstimatedStartTime.Equal(after.EstimatedStartTime)
	return after.Phase == v1alpha1.PhaseQueued && (before.Phase == "" || newEstimate)
}

// onlyWaits reports whether the job has no pods, and its place at the front of the queue is unchanged.
func onlyWaits(before, after *v1alpha1.GPUJobStatus) bool {
	return after.AttemptStartTime == nil && slices.Equal(before.ReservedNodes, after.ReservedNodes) &&
		(after.Phase != v1alpha1.PhaseQueued || before.TurnTime.Equal(after.TurnTime))
}
