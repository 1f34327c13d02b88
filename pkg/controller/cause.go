package controller

import (
	"fmt"
	"math"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const (
	defaultStartTimeoutSeconds = 1800
	// unschedulableGrace outlasts kube-scheduler's brief refusals.
	unschedulableGrace = 10 * time.Second
	// peersSettle gives the other kubelets time to report, before the worker that
	// failed first is named and the rest are deleted with their logs.
	peersSettle = 2 * time.Second
	// faultSettle gives the agent time to report a dead GPU before a crash spends a retry.
	faultSettle = 6 * time.Second
)

// stopCause says why a running attempt must stop, or is nil. Where there are
// several causes, those that spend no retry come before the job's own failure.
func stopCause(o *observation) *v1alpha1.AttemptRecord {
	a, spec := o.attempt, &o.job.Spec
	if a.all((*member).exitedWell) {
		if !a.all(func(w *member) bool { return !w.finishing() }) {
			return nil
		}
		return completed(a)
	}
	if spec.Cancel {
		return cancelled()
	}
	if deadline := o.deadline(); !deadline.IsZero() && !o.wakeAt(deadline) {
		return outOfTime(o.job)
	}
	for _, find := range []func(*member) *v1alpha1.AttemptRecord{(*member).hardwareFault, (*member).interruption, (*member).adminFault} {
		if cause := a.first(find); cause != nil {
			return cause
		}
	}
	if failure, failedAt := firstFailure(a); failure != nil {
		// The node's clock may be ahead of ours, so this waits no longer than the settling time from now.
		settled := failedAt.Add(peersSettle)
		if !a.all((*member).hasExited) && settled.Before(o.now.Add(2*peersSettle)) && o.wakeAt(settled) {
			return nil
		}
		return failure
	}
	if cause := requestedStop(o); cause != nil {
		return cause
	}
	return failureToStart(o)
}

func (w *member) hasExited() bool { return w.ended() || exited(w.pod) }

func (a *attempt) all(test func(*member) bool) bool {
	for i := range a.members {
		if !test(&a.members[i]) {
			return false
		}
	}
	return true
}

// first skips workers that have succeeded: nothing that happens to them matters any more.
func (a *attempt) first(find func(*member) *v1alpha1.AttemptRecord) *v1alpha1.AttemptRecord {
	for i := range a.members {
		if w := &a.members[i]; !w.exitedWell() {
			if record := find(w); record != nil {
				return record
			}
		}
	}
	return nil
}

func completed(a *attempt) *v1alpha1.AttemptRecord {
	record := &v1alpha1.AttemptRecord{Reason: v1alpha1.ReasonCompleted, Message: "the worker succeeded", ExitCode: ptr.To[int32](0)}
	if len(a.members) > 1 {
		record.Message = fmt.Sprintf("all %d workers succeeded", len(a.members))
	}
	// A pod that a sidecar keeps alive is about to be deleted. Naming it has its output kept.
	for i := range a.members {
		if w := &a.members[i]; !w.ended() {
			record.Rank, record.Pod, record.Node = ptr.To(w.Rank), w.Pod, w.Node
			break
		}
	}
	return record
}

func cancelled() *v1alpha1.AttemptRecord {
	return &v1alpha1.AttemptRecord{Reason: v1alpha1.ReasonCancelled, Message: "the job was cancelled"}
}

func outOfTime(job *v1alpha1.GPUJob) *v1alpha1.AttemptRecord {
	return &v1alpha1.AttemptRecord{
		Reason:  v1alpha1.ReasonTimeLimit,
		Message: fmt.Sprintf("the job reached its time limit of %s", seconds(*job.Spec.TimeLimitSeconds)),
	}
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

// firstFailure goes by the containers' own times, and within one second by the order in which they were reported.
func firstFailure(a *attempt) (first *v1alpha1.AttemptRecord, firstAt time.Time) {
	firstOrder := 0
	for i := range a.members {
		failure, at := a.members[i].failure()
		order := a.members[i].order
		if order == 0 {
			order = math.MaxInt
		}
		if failure != nil && (first == nil || at.Before(firstAt) || at.Equal(firstAt) && order < firstOrder) {
			first, firstAt, firstOrder = failure, at, order
		}
	}
	return first, firstAt
}

func requestedStop(o *observation) *v1alpha1.AttemptRecord {
	switch {
	case o.job.Spec.Suspend:
		return &v1alpha1.AttemptRecord{Reason: v1alpha1.ReasonSuspended, Message: "the job was suspended"}
	case o.evictor != nil:
		who := "a job of namespace " + o.evictor.Namespace // this job's owner may not be allowed its name
		if o.evictor.Namespace == o.job.Namespace {
			who = "job " + o.evictor.Name
		}
		return &v1alpha1.AttemptRecord{
			Reason:  v1alpha1.ReasonPreempted,
			Message: fmt.Sprintf("preempted by %s, whose priority of %d is above this job's %d", who, o.evictor.Priority, o.attempt.priority),
		}
	case o.edited() && (o.grant.State == scheduler.Ready || o.grant.State == scheduler.Pending && !o.grant.Others):
		return &v1alpha1.AttemptRecord{Reason: v1alpha1.ReasonEdited, Message: "the job was edited, and its workers are replaced"}
	}
	return nil
}

func failureToStart(o *observation) *v1alpha1.AttemptRecord {
	timeout := seconds(ptr.Deref(o.job.Spec.StartTimeoutSeconds, defaultStartTimeoutSeconds))
	return o.attempt.first(func(w *member) *v1alpha1.AttemptRecord {
		if w.started() {
			return nil
		}
		if c := w.unschedulable(); c != nil && !o.wakeAt(c.LastTransitionTime.Add(unschedulableGrace)) {
			return w.blame(v1alpha1.ReasonUnschedulable, "was refused by kube-scheduler: %s", c.Message)
		}
		if o.wakeAt(o.attempt.started.Add(timeout)) {
			return nil
		}
		record := w.blame(v1alpha1.ReasonStartTimeout, "did not start within %s", timeout)
		if holdUp := w.holdUp(); holdUp != nil {
			record.Message = sentence(fmt.Sprintf("the workers did not start within %s; %s", timeout, holdUp.message))
		}
		return record
	})
}

// reconsider takes the blame off the job if its failure turns out to follow from
// something else: peers crash before a dead GPU or node is reported.
func reconsider(o *observation, cause *v1alpha1.AttemptRecord) *v1alpha1.AttemptRecord {
	if cause.Reason != v1alpha1.ReasonWorkerFailed && cause.Reason != v1alpha1.ReasonStartTimeout {
		return cause
	}
	other := o.attempt.first(func(w *member) *v1alpha1.AttemptRecord {
		if fault := w.hardwareFault(); fault != nil {
			return fault
		}
		if live(w.pod) && w.pod.Spec.NodeName != "" && !inventory.Ready(w.node) {
			return w.blame(v1alpha1.ReasonNodeLost, "was cut off, because the node stopped answering")
		}
		if w.exitedInOutage(o.attempt.started) {
			return w.blame(v1alpha1.ReasonNodeLost, "exited while the node was not answering")
		}
		if verdict := w.kubeletVerdict(); verdict != nil && verdict.Reason != v1alpha1.ReasonWorkerFailed {
			return verdict
		}
		return nil
	})
	if other == nil {
		return cause
	}
	other.Attempt, other.StartTime, other.StopTime, other.Output = cause.Attempt, cause.StartTime, cause.StopTime, cause.Output
	return other
}

// stamp dates a new cause.
func stamp(o *observation, cause *v1alpha1.AttemptRecord) *v1alpha1.AttemptRecord {
	cause.Attempt, cause.StartTime, cause.StopTime = o.attempt.number, timestamp(o.attempt.started), timestamp(o.now)
	return cause
}

// timestamp is a time as it will read back from the API server.
func timestamp(t time.Time) *metav1.Time { return ptr.To(metav1.NewTime(t.Truncate(time.Second))) }
