package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

type Plan struct {
	Status v1alpha1.GPUJobStatus
	// Undecided is set if the status must wait for the next scheduling pass.
	Undecided bool
	// AwaitsStatus is set if the next step waits for Status to be stored.
	AwaitsStatus bool

	// Launch makes the next attempt. Beside that, the same sync only ends pods.
	Launch bool
	// Ungated is set if making its one pod is all that it takes; see ungated.go.
	Ungated bool
	// RollBack are the leftovers of an attempt that was never launched.
	RollBack cluster.Children
	// Bind has the node of each pod that is still to be bound, in order of rank.
	Bind []Binding
	// LiftBarrier is the ConfigMap to make once all of a gang's pods have a node, or nil.
	LiftBarrier *corev1.ConfigMap
	// RetryPrepare are pods whose GPUs the kubelet failed to prepare.
	RetryPrepare []*corev1.Pod
	// StopPods keep their logs, and DeletePods do not. Both get their full grace period.
	StopPods, DeletePods []*corev1.Pod
	// SaveOutputOf are pods that are about to go, the end of whose log belongs in Status; see SetOutput.
	SaveOutputOf []*corev1.Pod
	// DeleteBarrier names the ConfigMap of an attempt that has ended. Its kept pods would keep it, and quotas count it.
	DeleteBarrier                string
	CreateService, DeleteService bool
	// DeleteKey is set as a job with the remote shell finishes, since quotas count its Secret. The controller cannot see that it is left later.
	DeleteKey bool
	// DeleteJob is set once the job's time to live has passed.
	DeleteJob bool
}

type Binding struct {
	Pod  *corev1.Pod
	Node string
}

type decision struct {
	*Observation
	queue QueueState
	timer *Timer
	Plan
}

// Decide returns the next step for a job.
//
// These orderings keep a crash harmless:
//   - Pods are stopped only once the stored status has the cause, so their exit codes are never taken for an outcome.
//   - The pods of a later attempt are made only once it has their number.
//   - Pods for shared nodes, and those of a job with any that has no GPUs, go to kube-scheduler only once it has their places.
//   - They are made only while it says Starting, and no leftovers are deleted while it does. A dead
//     leader's late record of them then meets a conflict, or finds the pods still there.
//
// ungated.go has the one exception to the last two.
func Decide(o *Observation, queue QueueState, timer *Timer) *Plan {
	d := &decision{Observation: o, queue: queue, timer: timer, Plan: Plan{Status: *o.Job.Status.DeepCopy(), RollBack: o.leftovers}}
	d.Status.ObservedGeneration = o.Job.Generation
	switch {
	case o.Job.Status.Phase.Finished():
		d.decideFinished()
	case o.Attempt != nil:
		d.recordQueueState()
		d.decideAttempt()
	default:
		d.recordQueueState()
		d.decideWaiting()
	}
	d.DeleteKey = o.Job.Spec.RemoteShell && d.Status.Attempt > 0 && d.Status.Phase.Finished() && !o.Job.Status.Phase.Finished()
	d.collectPods()
	d.setConditions()
	return &d.Plan
}

// NeedsStatusBeforeBind reports whether an attempt on this kind of node would have workers whose room only the status records.
func NeedsStatusBeforeBind(job *v1alpha1.GPUJob, kind inventory.Kind) bool {
	return kind.Shared() || podset.HasCPUWorkers(job)
}

func (d *decision) setPhase(phase v1alpha1.Phase, why Reason) {
	d.Status.Phase, d.Status.Reason, d.Status.Message = phase, why.Name, OneLine(why.Message)
}

func (d *decision) recordQueueState() {
	s, q := &d.Status, &d.queue
	s.Warnings, s.AfterSucceeded, s.AfterEnded = d.warnings(), d.dependencies.succeeded, d.dependencies.ended
	s.EstimatedStartTime, s.ReservedNodes, s.TurnTime, s.NextPriority = nil, nil, nil, nil
	if d.Attempt != nil && d.wantsRoom() && d.priority.Value != d.Attempt.Priority {
		s.NextPriority = new(d.priority.Value)
	}
	if s.TimeLimitSeconds = d.Caps.TimeLimit; d.Caps.TooLong != nil && d.Attempt == nil {
		s.TimeLimitSeconds = nil
	}
	if s.Borrowed, s.ReclaimableTime = d.Attempt != nil && !q.BorrowStatus.ReclaimableAt.IsZero(), nil; s.Borrowed {
		s.ReclaimableTime = timestamp(q.BorrowStatus.ReclaimableAt)
	}
	if !q.Turn.IsZero() {
		s.TurnTime = new(metav1.NewMicroTime(q.Turn))
	}
	if q.Wait != nil {
		s.ReservedNodes = q.Wait.ReservedNodes
		if !q.Wait.EstimatedStart.IsZero() && d.Attempt == nil {
			s.EstimatedStartTime = timestamp(q.Wait.EstimatedStart)
		}
	}
	// Room that is not taken up at once is stored, so that the next leader keeps it too.
	switch {
	case q.hasRoom() && (q.Grant.State == scheduler.Pending || d.Attempt != nil || s.Promised != nil):
		s.Promised = PromiseOf(q.Grant, d.Spec.Revision)
	case !q.KeepsRoom || d.promise() == nil:
		s.Promised = nil
	}
}

func (d *decision) decideFinished() {
	job := d.Job
	d.DeleteService = d.Service != nil && !podset.Deleting(d.Service) && cluster.LabelledJob(d.Service) == cluster.IDOf(job)
	ttl, finished := job.Spec.TTLSecondsAfterFinished, job.Status.CompletionTime
	if ttl == nil || finished == nil || d.timer.WaitsFor(finished.Add(seconds(*ttl))) {
		return
	}
	if d.DeleteJob = !isAwaited(job, d.cache); !d.DeleteJob {
		// An array's members may be kept for hours, so they look less and less often.
		overdue := d.Now.Sub(finished.Add(seconds(*ttl)))
		d.timer.WaitsFor(d.Now.Add(min(max(overdue, time.Second), time.Minute)))
	}
}

func (d *decision) decideAttempt() {
	a, stored := d.Attempt, d.Job.Status.Stopping
	cause := stored.DeepCopy()
	if stored == nil {
		d.AwaitsStatus = a.needsStatusBeforeBind && d.Job.Status.AttemptStartTime == nil && !a.all((*worker).launched)
		d.recordAttempt()
		cause = d.stopReason()
	}
	if d.recordEndedWorkers(); cause == nil {
		d.decideRunning()
		return
	}
	if stored == nil {
		cause.Attempt, cause.StartTime, cause.StopTime = a.Number, timestamp(a.Started), timestamp(d.Now)
	}
	if cause = rootCause(a, cause); !d.keepsRoom(cause.Reason) {
		d.Status.Promised = nil
	}

	if a.all((*worker).ended) && (!isCrash(cause.Reason) || !d.timer.WaitsFor(cause.StopTime.Add(a.faultReportDelay()))) {
		if slices.ContainsFunc(a.pods(), func(pod *corev1.Pod) bool { return pod != nil && !podset.Deleting(pod) && podset.HasBarrier(pod) }) {
			d.DeleteBarrier = podset.BarrierName(d.Job, a.Number)
		}
		d.closeAttempt(cause)
		d.decideAfterAttempt(cause)
		return
	}
	d.Status.Stopping = cause
	d.setPhase(v1alpha1.PhaseStopping, Reason{cause.Reason, cause.Message})
	for _, w := range a.workers {
		d.stopWorker(w)
	}
}

func (d *decision) decideRunning() {
	a := d.Attempt
	var problem *Reason
	notStarted := 0
	for _, w := range a.workers {
		if node := d.nodeToBind(w); node != "" {
			d.Bind = append(d.Bind, Binding{w.pod, node})
		}
		if w.prepareError != "" {
			d.RetryPrepare = append(d.RetryPrepare, w.pod)
		}
		if !w.started() {
			notStarted++
			problem = cmp.Or(problem, w.whyNotStarted())
		}
		if problem == nil && !w.ended() && !inventory.Ready(w.node) {
			problem = &Reason{ReasonNodeNotReady, fmt.Sprintf("node %s of rank %d is not ready; if that lasts, the job restarts elsewhere", w.Node, w.Rank)}
		}
	}

	if notStarted > 0 {
		problem = cmp.Or(problem, d.decideBarrier())
	}

	phase, why := v1alpha1.PhaseRunning, Reason{}
	switch edit := d.whyEditWaits(); {
	case d.decidersSucceeded():
		phase, why = v1alpha1.PhaseStopping, Reason{v1alpha1.ReasonCompleted, "the workers have exited, and their nodes have yet to confirm it"}
	case notStarted > 0:
		phase, why = v1alpha1.PhaseStarting, Reason{ReasonWorkersStarting, fmt.Sprintf("%d of %d workers have yet to start", notStarted, len(a.workers))}
	case edit != nil:
		why = Reason{edit.Name, "the workers of the earlier spec run on: " + edit.Message}
	}
	d.setPhase(phase, *cmp.Or(problem, &why))
	d.Undecided = d.edited() && d.whyEditWaits() == nil
	// Right after a launch, the Service that it made may not be cached yet.
	d.CreateService = len(a.workers) > 1 && d.Service == nil && phase == d.Job.Status.Phase
}

// nodeToBind is empty unless the worker's pod is to be launched now.
func (d *decision) nodeToBind(w *worker) string {
	switch {
	case !podset.Live(w.pod) || podset.Deleting(w.pod) || podset.Launched(w.pod) || w.lacksClaim():
		return ""
	case !d.Attempt.needsStatusBeforeBind:
		return podset.NodeOf(w.claim)
	case d.Job.Status.AttemptStartTime == nil:
		return ""
	}
	return w.Node
}

// decideBarrier lets the containers start once every pod has a node. It says why they cannot, if that has failed.
func (d *decision) decideBarrier() *Reason {
	a := d.Attempt
	waits := func(w *worker) bool {
		return podset.Live(w.pod) && !podset.Deleting(w.pod) && w.pod.Spec.NodeName != "" && podset.HasBarrier(w.pod)
	}
	if d.barrier.Attempt == a.Number && d.barrier.Err == nil || !a.all(waits) {
		return nil
	}
	if d.LiftBarrier = podset.Barrier(d.Job, a.Number, a.pods()); d.barrier.Attempt == a.Number {
		return &Reason{ReasonRetrying, "the containers cannot start: " + d.barrier.Err.Error()}
	}
	return nil
}

// whyEditWaits says why an edit has not replaced the workers. It is nil until the scheduler has decided.
func (d *decision) whyEditWaits() *Reason {
	switch q := &d.queue; {
	case !d.edited():
		return nil
	case q.Blocked != nil:
		return q.Blocked
	case q.Wait != nil:
		return &Reason{q.Wait.Reason, q.Wait.Message}
	case q.Grant.State == scheduler.Pending:
		return &Reason{ReasonWaitingForStop, q.Grant.Detail}
	}
	return nil
}

func (d *decision) decideAfterAttempt(cause *v1alpha1.AttemptRecord) {
	switch s := &d.Status; {
	case d.finishOrSuspend():
	case s.RetryTime != nil && !d.edited():
		d.setPhase(v1alpha1.PhaseQueued, backingOff(s))
		if s.RetryTime.Sub(d.Now) > maxIdleBackoff {
			s.Promised = nil
		}
	case s.Promised != nil && d.queue.hasRoom() && !d.queue.Grant.Others && !d.nextMayWaitForLateCreate():
		d.setStarting(d.Number + 1)
	default:
		d.setPhase(v1alpha1.PhaseQueued, Reason{ReasonRestarting, describeEnd(cause)})
	}
}

func (d *decision) finishOrSuspend() bool {
	s := &d.Status
	switch cause := finalCause(d.Job, s, d.Now); {
	case cause != nil && cause.Reason == v1alpha1.ReasonCompleted:
		d.setPhase(v1alpha1.PhaseSucceeded, Reason{cause.Reason, cause.Message})
	case cause != nil:
		d.setPhase(v1alpha1.PhaseFailed, Reason{cause.Reason, cause.Message})
	case d.Job.Spec.Suspend:
		d.setPhase(v1alpha1.PhaseSuspended, Reason{v1alpha1.ReasonSuspended, "the job holds no GPUs; set spec.suspend to false to resume it"})
	default:
		return false
	}
	s.Promised, s.EstimatedStartTime, s.ReservedNodes, s.TurnTime, s.NextPriority = nil, nil, nil, nil, nil
	if s.Phase.Finished() {
		s.CompletionTime, s.RetryTime = timestamp(d.Now), nil
		s.Nodes, s.Devices = columns(s.Workers)
	}
	return true
}

func (d *decision) setStarting(number int32) {
	if number > 1 {
		d.Status.Attempt, d.Status.Workers, d.Status.Roles, d.Status.NodeKind = number, nil, nil, ""
	}
	d.Status.RetryTime = nil
	d.setPhase(v1alpha1.PhaseStarting, Reason{ReasonCreatingPods, fmt.Sprintf("the pods of attempt %d are being created", number)})
}

var cleaningUp = Reason{ReasonCleaningUp, "waits for the pods and claims of a start that was rolled back to go"}

func (d *decision) decideWaiting() {
	if d.launching != nil {
		d.Launch = true
		if d.setStarting(d.Number); d.launching.Name != "" {
			d.setPhase(v1alpha1.PhaseStarting, *d.launching)
		}
		return
	}
	storedStarting := d.Job.Status.Phase == v1alpha1.PhaseStarting
	if storedStarting && len(d.leftovers.Pods) > 0 {
		d.RollBack, d.AwaitsStatus = cluster.Children{}, true
	}
	// Until its pods are deleted, a dead leader's late write could launch them for a job that says it has finished or is suspended.
	if !MayStart(d.Job) && slices.ContainsFunc(d.leftovers.Pods, func(pod *corev1.Pod) bool { return !podset.Deleting(pod) }) {
		d.setPhase(v1alpha1.PhaseQueued, cleaningUp)
		return
	}
	if d.finishOrSuspend() {
		return
	}
	d.Status.Priority = d.priority.Value
	switch q := &d.queue; {
	case q.Blocked != nil:
		d.setPhase(v1alpha1.PhaseQueued, *q.Blocked)
	case d.backoffUntil().After(d.Now):
		d.setPhase(v1alpha1.PhaseQueued, backingOff(&d.Status))
	case d.AwaitsStatus || q.Grant.State == scheduler.Ready && d.HasLeftovers():
		d.setPhase(v1alpha1.PhaseQueued, cleaningUp)
	case q.Grant.State == scheduler.Ready && d.waitsForLateCreate():
		d.setPhase(v1alpha1.PhaseQueued, Reason{ReasonCleaningUp, "waits up to a minute, until no unanswered request can make the first attempt's pod again"})
	case q.Grant.State == scheduler.Ready:
		d.setStarting(d.Number)
		d.Ungated = d.startsUngated()
		// A promise that has moved is stored first, or the next leader would restore room that another job has by now.
		promiseMoved := !equality.Semantic.DeepEqual(d.Status.Promised, d.Job.Status.Promised)
		d.AwaitsStatus = promiseMoved || d.Number > 1 && d.Job.Status.Attempt != d.Number ||
			NeedsStatusBeforeBind(d.Job, q.Grant.Kind) && !d.Ungated && !storedStarting
		d.Launch = !d.AwaitsStatus
	case q.Grant.State == scheduler.Pending:
		d.setPhase(v1alpha1.PhaseQueued, Reason{ReasonWaitingForStop, q.Grant.Detail})
	case q.Wait != nil:
		why := Reason{q.Wait.Reason, q.Wait.Message}
		if last := LastEnded(&d.Status); last != nil && Unplanned(last.Reason) && !spendsRetry(last.Reason) {
			why.Message += "; " + describeEnd(last)
		}
		d.setPhase(v1alpha1.PhaseQueued, why)
	default:
		d.Undecided = true
	}
}
