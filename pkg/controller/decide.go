package controller

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/internal/worker"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// plan is what to do about a job, and what to say.
type plan struct {
	status v1alpha1.GPUJobStatus
	// silent is set when there is nothing true to say yet.
	silent bool

	start    bool
	takeBack children
	bind     []*member
	nudge    []*corev1.Pod
	remove   []*corev1.Pod
	expired  bool
}

func (p *plan) say(phase v1alpha1.Phase, why obstacle) {
	p.status.Phase, p.status.Reason, p.status.Message = phase, why.reason, sentence(why.message)
}

// decide is pure: it reads the observation, and notes there only when to look again.
//
// Two orderings keep a crash harmless. Pods are deleted only once the stored
// status has the cause, so that their exit codes are never taken for an outcome;
// and a later attempt's pods are made only once it has their number.
func decide(o *observation) *plan {
	p := &plan{status: *o.job.Status.DeepCopy(), takeBack: o.debris}
	p.status.ObservedGeneration = o.job.Generation
	switch {
	case o.job.Status.Phase.Finished():
		p.decideExpiry(o)
	case o.attempt != nil:
		p.noteSpec(o)
		p.decideAttempt(o)
	default:
		p.noteSpec(o)
		p.decideIdle(o)
	}
	p.remove = append(p.remove, surplusPods(o)...)
	p.setConditions(o)
	return p
}

func (p *plan) noteSpec(o *observation) {
	s := &p.status
	s.Warnings, s.AfterSucceeded, s.EstimatedStartTime = o.warnings, o.after.succeeded, nil
	if o.wait != nil && !o.wait.EstimatedStart.IsZero() && o.attempt == nil {
		s.EstimatedStartTime = timestamp(o.wait.EstimatedStart)
	}
	// Room that is not taken up at once is written down, so that the next leader keeps it too.
	held := o.grant.State == scheduler.Ready || o.grant.State == scheduler.Pending
	if s.Promised = nil; held && (o.grant.State == scheduler.Pending || o.attempt != nil || o.job.Status.Promised != nil) {
		s.Promised = &v1alpha1.Promise{Revision: o.spec.revision, Workers: workersOf(o.grant.Slots)}
	}
}

func (p *plan) decideExpiry(o *observation) {
	ttl, finished := o.job.Spec.TTLSecondsAfterFinished, o.job.Status.CompletionTime
	if ttl == nil || finished == nil || o.wakeAt(finished.Add(seconds(*ttl))) {
		return
	}
	if p.expired = !o.awaited; o.awaited {
		o.wakeAt(o.now.Add(time.Second))
	}
}

func (p *plan) decideAttempt(o *observation) {
	a := o.attempt
	cause, stored := o.job.Status.Stopping, o.job.Status.Stopping != nil
	if !stored {
		p.recordAttempt(o)
		if cause = stopCause(o); cause == nil {
			p.decideRunning(o)
			return
		}
		stamp(o, cause)
	}
	if cause = reconsider(o, cause.DeepCopy()); !o.keepsRoom(cause.Reason) {
		p.status.Promised = nil
	}

	if a.all((*member).ended) && (cause.Reason != v1alpha1.ReasonWorkerFailed || !o.wakeAt(cause.StopTime.Add(faultSettle))) {
		p.closeAttempt(o, cause)
		p.decideNext(o, cause)
		return
	}
	p.status.Stopping = cause
	p.say(v1alpha1.PhaseStopping, obstacle{cause.Reason, cause.Message})
	for i := range a.members {
		// A pod whose containers have all exited ends unasked, and keeps its log.
		if pod := a.members[i].pod; stored && live(pod) && !deleting(pod) && !ending(pod) {
			p.remove = append(p.remove, pod)
		}
	}
}

func (p *plan) decideRunning(o *observation) {
	a := o.attempt
	var holdUp *obstacle
	waiting := 0
	for i := range a.members {
		w := &a.members[i]
		if w.claim != nil && !worker.Launched(w.pod) {
			p.bind = append(p.bind, w)
		}
		if w.prepareFailure != "" {
			p.nudge = append(p.nudge, w.pod)
		}
		if !w.started() {
			waiting++
			holdUp = cmp.Or(holdUp, w.holdUp())
		}
		if holdUp == nil && !w.ended() && !inventory.Ready(w.node) {
			holdUp = &obstacle{reasonNodeNotReady, fmt.Sprintf(
				"node %s of rank %d is not ready; if that lasts, the job restarts elsewhere", w.Node, w.Rank)}
		}
	}

	phase, why := v1alpha1.PhaseRunning, obstacle{}
	switch {
	case a.all((*member).exitedWell):
		phase, why = v1alpha1.PhaseStopping, obstacle{v1alpha1.ReasonCompleted, "the workers have exited, and their nodes have yet to confirm it"}
	case waiting > 0:
		phase, why = v1alpha1.PhaseStarting, obstacle{reasonStarting, fmt.Sprintf("%d of %d workers have yet to start", waiting, len(a.members))}
	}
	if holdUp != nil {
		why = *holdUp
	} else if pending := o.editHoldUp(); pending != nil && phase == v1alpha1.PhaseRunning {
		why = obstacle{pending.reason, "the workers of the earlier spec run on: " + pending.message}
	}
	p.silent = o.edited() && o.editHoldUp() == nil
	p.say(phase, why)
}

// editHoldUp says why an edit has not replaced the workers. It is nil until the scheduler has spoken.
func (o *observation) editHoldUp() *obstacle {
	switch {
	case !o.edited():
		return nil
	case o.obstacle != nil:
		return o.obstacle
	case o.wait != nil:
		return &obstacle{o.wait.Reason, o.wait.Message}
	case o.grant.State == scheduler.Pending:
		return &obstacle{reasonAwaitingRoom, o.grant.Detail}
	}
	return nil
}

// decideNext says what follows an attempt that has just ended.
func (p *plan) decideNext(o *observation, cause *v1alpha1.AttemptRecord) {
	switch s := &p.status; {
	case p.decideRest(o):
	case s.RetryTime != nil && !o.edited():
		p.say(v1alpha1.PhaseQueued, *backingOff(s))
		if s.RetryTime.Sub(o.now) > roomKeptFor {
			s.Promised = nil
		}
	case s.Promised != nil && !o.grant.Others:
		p.announce(o.number + 1)
	default:
		p.say(v1alpha1.PhaseQueued, obstacle{reasonRestarting, fmt.Sprintf("attempt %d ended: %s", cause.Attempt, cause.Message)})
	}
}

// decideRest reports whether a job with no attempt is finished or suspended.
func (p *plan) decideRest(o *observation) bool {
	s := &p.status
	switch end := conclusion(o.job, s); {
	case end != nil && end.Reason == v1alpha1.ReasonCompleted:
		p.say(v1alpha1.PhaseSucceeded, obstacle{end.Reason, end.Message})
	case end != nil:
		p.say(v1alpha1.PhaseFailed, obstacle{end.Reason, end.Message})
	case o.job.Spec.Suspend:
		p.say(v1alpha1.PhaseSuspended, obstacle{v1alpha1.ReasonSuspended, "the job holds no GPUs; set spec.suspend to false to resume it"})
		s.Promised = nil
		return true
	default:
		return false
	}
	s.CompletionTime, s.Promised, s.RetryTime, s.EstimatedStartTime = timestamp(o.now), nil, nil, nil
	s.Nodes, s.Devices = columns(s.Workers)
	return true
}

// conclusion says why a job will have no further attempt, or is nil.
func conclusion(job *v1alpha1.GPUJob, status *v1alpha1.GPUJobStatus) *v1alpha1.AttemptRecord {
	left, limited := worker.TimeLeft(job, status)
	switch last := lastRecord(status); {
	case last != nil && last.Reason == v1alpha1.ReasonCompleted:
		return last
	case job.Spec.Cancel:
		return cancelled()
	case last != nil && ownFailure(last.Reason) && status.Failures > job.Spec.BackoffLimit && status.AttemptStartTime == nil:
		return last
	case limited && left <= 0:
		return outOfTime(job)
	}
	return nil
}

func (p *plan) announce(number int32) {
	if number > 1 {
		p.status.Attempt, p.status.Workers = number, nil
	}
	p.status.RetryTime = nil
	p.say(v1alpha1.PhaseStarting, obstacle{reasonCreating, fmt.Sprintf("the pods of attempt %d are being created", number)})
}

func (p *plan) decideIdle(o *observation) {
	if o.launching != nil {
		p.start = true
		if p.announce(o.number); o.launching.reason != "" {
			p.say(v1alpha1.PhaseStarting, *o.launching)
		}
		return
	}
	if p.decideRest(o) {
		return
	}
	p.status.Priority = o.priority
	queued := func(why obstacle) { p.say(v1alpha1.PhaseQueued, why) }
	switch {
	case o.obstacle != nil:
		queued(*o.obstacle)
	case o.pausedUntil().After(o.now):
		queued(*backingOff(&p.status))
	case o.grant.State == scheduler.Ready && (!o.debris.empty() || o.lingers()):
		queued(obstacle{reasonCleaningUp, "waits for the pods and claims of a start that was taken back to go"})
	case o.grant.State == scheduler.Ready:
		p.announce(o.number)
		p.start = o.number == 1 || o.job.Status.Attempt == o.number
	case o.grant.State == scheduler.Pending:
		queued(obstacle{reasonAwaitingRoom, o.grant.Detail})
	case o.wait != nil:
		queued(obstacle{o.wait.Reason, o.wait.Message + whyAgain(&p.status)})
	default:
		p.silent = true // the next pass will say
	}
}

// whyAgain tells a job that was put back in the queue what put it there.
func whyAgain(status *v1alpha1.GPUJobStatus) string {
	last := lastRecord(status)
	if last == nil || !unplanned(last.Reason) || ownFailure(last.Reason) {
		return ""
	}
	return fmt.Sprintf("; attempt %d ended: %s", last.Attempt, last.Message)
}
