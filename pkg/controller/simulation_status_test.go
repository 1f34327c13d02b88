package controller

import (
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// What a stored status says, held against what really happened.

var (
	simOwnFailures = []string{v1alpha1.ReasonWorkerFailed, v1alpha1.ReasonOOMKilled, v1alpha1.ReasonStorageLimit, v1alpha1.ReasonStartTimeout}
	simAskedFor    = []string{v1alpha1.ReasonEdited, v1alpha1.ReasonSuspended, v1alpha1.ReasonCancelled, v1alpha1.ReasonCompleted, v1alpha1.ReasonTimeLimit}
)

func simLastEnd(st *v1alpha1.GPUJobStatus) v1alpha1.AttemptRecord {
	if len(st.History) == 0 {
		return v1alpha1.AttemptRecord{}
	}
	return st.History[len(st.History)-1]
}

func (s *simulation) checkStatus(old, stored *v1alpha1.GPUJob) {
	job, before, after := s.jobByUID[stored.UID], &old.Status, &stored.Status
	if after.Phase == "" || after.Phase != v1alpha1.PhaseRunning && (after.Reason == "" || after.Message == "") {
		s.fail(simRuleSaysWhy, "%s has the phase %q, the reason %q and the message %q", stored.Name, after.Phase, after.Reason, after.Message)
	}
	if before.Phase.Finished() && after.Phase != before.Phase || after.Attempt < before.Attempt {
		s.fail(simRuleWanted, "%s goes from %s in attempt %d to %s in attempt %d", stored.Name, before.Phase, before.Attempt, after.Phase, after.Attempt)
	}
	if after.Phase == v1alpha1.PhaseQueued && after.Reason != before.Reason {
		s.count("waits: " + after.Reason)
	}
	s.notePromise(job)

	spent, end := int32(0), simLastEnd(after)
	if end.Attempt != simLastEnd(before).Attempt {
		s.checkEnd(job, end)
		if slices.Contains(simOwnFailures, end.Reason) {
			spent = 1
		}
	}
	if after.Failures != before.Failures+spent {
		s.fail(simRuleRetries, "the failures of %s go from %d to %d, and its last attempt ended as %s", stored.Name, before.Failures, after.Failures, end.Reason)
	}
	if cause := after.Stopping; cause != nil && before.Stopping == nil {
		s.count("stops: " + cause.Reason)
		if cause.Reason == v1alpha1.ReasonEdited && after.Promised == nil {
			s.fail(simRulePromise, "%s stops for an edit with no room promised", stored.Name)
		}
		// The job's own failure is only a suspicion until the attempt has ended.
		if !slices.Contains(simOwnFailures, cause.Reason) {
			s.checkCause(job, *cause)
		}
	}
	if after.Phase.Finished() && !before.Phase.Finished() {
		s.checkOutcome(job, end)
	}
}

func (s *simulation) checkEnd(job *simJob, end v1alpha1.AttemptRecord) {
	s.count("ended: " + end.Reason)
	if s.checkCause(job, end); job.attempt(end.Attempt) != nil {
		job.attempt(end.Attempt).closedAt = s.now
	}
}

func (s *simulation) checkOutcome(job *simJob, last v1alpha1.AttemptRecord) {
	spec, st := &job.object.Spec, &job.object.Status
	s.count("finished: " + string(st.Phase))
	switch {
	case st.Phase == v1alpha1.PhaseSucceeded && last.Reason == v1alpha1.ReasonCompleted:
	case st.Phase == v1alpha1.PhaseFailed && (spec.Cancel || st.Failures > spec.BackoffLimit || s.outOfTime(job)):
	default:
		s.fail(simRuleRetries, "%s is %s with %d failures of %d allowed", job.object.Name, st.Phase, st.Failures, spec.BackoffLimit)
	}
}

// outOfTime takes the longest that the job can be said to have held GPUs.
func (s *simulation) outOfTime(job *simJob) bool {
	held := job.unrecorded
	for _, a := range job.attempts {
		end := a.closedAt
		if end.IsZero() {
			end = s.now
		}
		held += end.Sub(a.workers[0].pod.CreationTimestamp.Time)
	}
	limit := job.object.Spec.TimeLimitSeconds
	return limit != nil && held >= time.Duration(*limit)*time.Second
}

func (s *simulation) checkCause(job *simJob, cause v1alpha1.AttemptRecord) {
	named := s.workersWhere(func(w *simWorker) bool { return w.pod.Name == cause.Pod })
	if len(named) > 1 && slices.ContainsFunc(named[:len(named)-1], func(earlier *simWorker) bool {
		return slices.Contains(earlier.mishaps, cause.Reason) && s.crashedAt.After(earlier.pod.CreationTimestamp.Time)
	}) {
		return // a dead leader's late write, about the pod of that name that it had made
	}
	if len(named) > 1 && cause.Reason == v1alpha1.ReasonPodRejected && slices.Contains(named[len(named)-1].mishaps, cause.Reason) {
		job.unrecorded += s.now.Sub(named[len(named)-1].pod.CreationTimestamp.Time)
		return // the number was used again, after a try that came and went unrecorded
	}
	a := job.attempt(cause.Attempt)
	if a == nil {
		// A bind that got no reply may never have landed, and the attempt counts all the same.
		if a = s.unboundAttempt(job, cause.Attempt); a == nil {
			s.fail(simRuleTrueCause, "attempt %d of %s ends as %s, and never had GPUs", cause.Attempt, job.object.Name, cause.Reason)
			return
		}
	}
	rule := simRuleTrueCause
	if slices.Contains(simOwnFailures, cause.Reason) {
		rule = simRuleRetries
	} else if cause.Reason == v1alpha1.ReasonPreempted {
		rule = simRulePreemption
	}
	if !s.cameTrue(job, a, cause) {
		s.fail(rule, "attempt %d of %s ends as %s, which is not so: %s", cause.Attempt, job.object.Name, cause.Reason, cause.Message)
	}
}

func (s *simulation) unboundAttempt(job *simJob, number int32) *simAttempt {
	for _, w := range slices.Backward(s.workers) {
		if w.job == job && w.number == number && w.gpus != nil {
			s.checkNewAttempt(w)
			return w.attempt
		}
	}
	return nil
}

func (s *simulation) cameTrue(job *simJob, a *simAttempt, cause v1alpha1.AttemptRecord) bool {
	some := func(test func(*simWorker) bool) bool { return slices.ContainsFunc(a.workers, test) }
	befell := some(func(w *simWorker) bool { return slices.Contains(w.mishaps, cause.Reason) })
	born := a.workers[0].pod.CreationTimestamp.Time
	switch cause.Reason {
	case v1alpha1.ReasonCompleted:
		// Here the rule cannot hold either: an evicted worker that exits 0 shows just as one
		// that has succeeded until its kubelet says why, which it may never get to do.
		return !some(func(w *simWorker) bool { return !w.succeeded && (!w.unexplained() || w.exit.ExitCode != 0) })
	case v1alpha1.ReasonCancelled:
		return job.object.Spec.Cancel
	case v1alpha1.ReasonSuspended:
		return job.everSuspended
	case v1alpha1.ReasonTimeLimit:
		return s.outOfTime(job)
	case v1alpha1.ReasonEdited:
		return a.workers[0].spec != simSpecOf(job.object) || job.changedAt.After(a.launchedAt)
	case v1alpha1.ReasonPreempted:
		return s.outranked(job, *a.workers[0].pod.Spec.Priority, cause.Message)
	case v1alpha1.ReasonNodeDrained, v1alpha1.ReasonGPUCordoned:
		return some(func(w *simWorker) bool { return s.takenOut[w.node+cause.Reason] })
	case v1alpha1.ReasonNodeLost:
		return befell || some(func(w *simWorker) bool {
			return w.abandoned || !simReady(s.nodes.get("", w.node)) || s.recentlyTouched(w.node, born)
		})
	case v1alpha1.ReasonGPUFailed:
		return befell || some(func(w *simWorker) bool {
			return slices.ContainsFunc(w.gpus, func(gpu string) bool { return s.machine(w.node).broken[gpu] }) || s.recentlyTouched(w.node, born)
		})
	case v1alpha1.ReasonPodLost:
		// A pod that succeeds and is deleted while the controller cannot see it counts as lost, as the README says.
		w := a.workers[*cause.Rank]
		return !job.haltedAt.IsZero() || w.abandoned || w.tornEarly || slices.Contains(w.mishaps, cause.Reason) && (!w.successShown || !w.gone && !deleting(w.pod) || s.blindSince(born))
	case v1alpha1.ReasonStartTimeout:
		due := born.Add(time.Duration(ptr.Deref(job.object.Spec.StartTimeoutSeconds, 1800)) * time.Second)
		return !s.now.Before(due) && (s.blindSince(born) || some(func(w *simWorker) bool { return w.startedAt.IsZero() || w.startedAt.After(due.Add(-2*time.Second)) }))
	case v1alpha1.ReasonWorkerFailed:
		if some(func(w *simWorker) bool {
			return slices.ContainsFunc(w.mishaps, func(reason string) bool { return slices.Contains(simOwnFailures, reason) })
		}) {
			return true
		}
		// Here the rule cannot hold. A crash that follows from a fault looks like any other, so if the
		// evidence was kept from the controller for longer than it waits, the job is charged.
		// So it is if a pod is deleted by force before its kubelet has said why it ended.
		if some((*simWorker).unexplained) || !a.crashedAt.IsZero() && s.blindSince(a.crashedAt) {
			s.count("retry spent for lack of evidence")
			return true
		}
	}
	return befell
}

// unexplained reports whether the kubelet or a reboot ended the worker, and its pod was
// deleted by force or given up before it could say so.
func (w *simWorker) unexplained() bool {
	return (w.forced || w.abandoned) && !simEnded(w.pod) && w.exit != nil && (w.verdict != "" || w.exit.Reason == "Unknown")
}

// recentlyTouched allows for a stalled cache that still shows a node or its GPUs as they were.
func (s *simulation) recentlyTouched(node string, since time.Time) bool {
	return s.blindSince(since) && s.machine(node).touched.After(since.Add(-4*simExpectationsTimeout))
}

// outranked reports whether the job that a victim is told of could preempt it.
func (s *simulation) outranked(victim *simJob, priority int32, message string) bool {
	return slices.ContainsFunc(s.everyJob, func(other *simJob) bool {
		who := "job " + other.object.Name + ","
		namespace := other.object.Namespace
		if namespace != victim.object.Namespace {
			who = "namespace " + namespace + ","
		}
		if other.object.Spec.Template.Spec.HostIPC && s.policyAt[namespace].IsZero() {
			return false // its pod would be refused
		}
		return other != victim && strings.Contains(message, who) && other.mightPreempt != nil && *other.mightPreempt > priority
	})
}

// checkOverrun runs as a worker ends with nobody having tried to stop it. The allowance is for lost requests.
func (s *simulation) checkOverrun(w *simWorker) {
	limit := w.job.object.Spec.TimeLimitSeconds
	if limit != nil && w.job.haltedAt.IsZero() && !w.gone && !deleting(w.pod) && !s.blindSince(w.startedAt) &&
		s.now.Sub(w.startedAt) > time.Duration(*limit)*time.Second+time.Minute {
		s.fail(simRuleLimit, "%s has run for %s, with a time limit of %d s", w.pod.Name, s.now.Sub(w.startedAt), *limit)
	}
}

// checkBackoff runs as an attempt is launched. An edit ends a pause.
func (s *simulation) checkBackoff(job *simJob) {
	history := job.object.Status.History
	if len(history) == 0 {
		return
	}
	last := history[len(history)-1]
	short := func(r v1alpha1.AttemptRecord) bool {
		return !slices.Contains(simAskedFor, r.Reason) && r.EndTime.Sub(r.StartTime.Time) < 5*time.Minute
	}
	repeats := slices.Contains(simOwnFailures, last.Reason) || len(history) > 1 && short(last) && short(history[len(history)-2])
	if repeats && job.object.Generation == 1 && s.now.Sub(last.EndTime.Time) < 2*time.Second {
		s.fail(simRuleRetries, "%s starts again at once after %s", job.object.Name, last.Reason)
	}
}
