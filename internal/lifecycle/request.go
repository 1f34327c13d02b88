package lifecycle

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
)

const (
	// maxIdleBackoff is the longest backoff for which a job keeps its GPUs idle.
	maxIdleBackoff = 10 * time.Second
	// maxCleanUpTime is how long a job keeps GPUs idle for leftovers. A finalizer can keep those for ever.
	maxCleanUpTime = 30 * time.Second
	// startErrorMemory is how long a job that could not start evicts nobody. Only another try shows whether the cause is gone.
	startErrorMemory = 15 * time.Minute
)

// Request is what a job asks of the scheduler. The zero value takes it out of the queue.
type Request struct {
	Entry *scheduler.Job
	// Promised is the room that the status keeps for the job, if any.
	Promised *scheduler.Grant
	// Unchanged leaves the job as it is, in or out of the queue.
	Unchanged bool
	// Blocked says why the job wants room and may not ask for it yet.
	Blocked *Reason
	// DryRun is set if a dry run could lift the block.
	DryRun bool
}

// QueueState is where a job stands with the scheduler.
type QueueState struct {
	Blocked *Reason
	// Grant is room for the current spec.
	Grant scheduler.Grant
	// Wait is set if a pass has found no room.
	Wait *scheduler.Wait
	// AwaitsPass is set if the job is enqueued and has neither.
	AwaitsPass bool
	// KeepsRoom is set if that pass may give it room that it had before.
	KeepsRoom bool
	Turn      time.Time
	// Preemptor is the job for which this one must stop.
	Preemptor    *scheduler.Job
	BorrowStatus scheduler.BorrowStatus
	// TakenNodes are where other pods have taken the room of its unbound workers.
	TakenNodes []string
}

func (q *QueueState) hasRoom() bool {
	return q.Grant.State == scheduler.Ready || q.Grant.State == scheduler.Pending
}

// RequestRoom decides whether the job joins the queue. granted says whether it has room already.
func RequestRoom(o *Observation, admission *Admission, avoid []string, granted bool, timer *Timer) Request {
	if !o.wantsRoom() {
		return Request{}
	}
	newEdit := o.edited() && o.promise() == nil
	if newEdit && o.Job.Status.Stopping == nil && o.Spec.err == nil && timer.WaitsFor(o.Spec.changedAt.Add(editDelay)) {
		return Request{Unchanged: true, Blocked: &Reason{ReasonEditPending, "the workers will be replaced once the new ones can start"}}
	}
	if blocked := o.whyNotQueued(granted, timer); blocked != nil {
		return Request{Blocked: blocked}
	}
	switch {
	case admission.refusal != nil:
		return Request{Blocked: admission.refusal, DryRun: true}
	case newEdit && !admission.Admitted():
		return Request{Unchanged: true, Blocked: &Reason{ReasonEditPending, "the new pod is about to be checked with the API server"}, DryRun: true}
	}

	request := Request{Entry: o.queueEntry(admission, avoid, timer)}
	if promised := o.promise(); promised != nil && len(promised.Workers) == int(podset.Count(o.Job)) {
		request.Promised = new(GrantOf(promised))
	}
	return request
}

// wantsRoom reports whether the job is to have another attempt. It asks while the
// last one is still stopping, or a large job would lose all of its nodes to one bad GPU.
func (o *Observation) wantsRoom() bool {
	switch stopping := o.Job.Status.Stopping; {
	case !MayStart(o.Job):
		return false
	case o.Attempt == nil:
		return true
	case stopping == nil:
		return o.edited()
	default:
		return o.keepsRoom(stopping.Reason)
	}
}

func (o *Observation) keepsRoom(reason string) bool {
	if spendsRetry(reason) && reason != v1alpha1.ReasonFatalExitCode {
		// With several workers, the last retry may yet turn out to be a GPU's fault.
		return o.Job.Status.Failures < o.Job.Spec.BackoffLimit || len(o.Attempt.workers) > 1
	}
	return !refusedByNode(reason) && !slices.Contains([]string{
		v1alpha1.ReasonCompleted, v1alpha1.ReasonTimeLimit, v1alpha1.ReasonPreempted, v1alpha1.ReasonReclaimed, v1alpha1.ReasonCannotStart,
		v1alpha1.ReasonFatalExitCode,
	}, reason)
}

// whyNotQueued is what keeps a job from starting, whatever the cluster has free.
func (o *Observation) whyNotQueued(granted bool, timer *Timer) *Reason {
	switch until := o.backoffUntil(); {
	case o.Spec.err != nil:
		return &Reason{ReasonInvalidSpec, "the spec cannot be read: " + o.Spec.err.Error()}
	case o.Caps.TooLong != nil:
		return o.Caps.TooLong
	case timer.WaitsFor(until) && (!granted || until.Sub(o.Now) > maxIdleBackoff):
		return new(backingOff(&o.Job.Status))
	case o.dependencies.blocked != nil:
		return o.dependencies.blocked
	case o.arrayLimit != nil && o.Attempt == nil:
		return cmp.Or(o.missing, o.arrayLimit)
	case o.HasLeftovers() && !timer.WaitsFor(o.cleanUpDeadline()):
		return &Reason{ReasonCleaningUp, "pods or claims named " + podset.ServiceName(o.Job) + "-* are in the way and do not go; check their finalizers"}
	}
	return o.missing
}

func (o *Observation) queueEntry(admission *Admission, avoid []string, timer *Timer) *scheduler.Job {
	entry := cluster.WaitingJob(o.Job, o.priority.Value, cluster.Restrict(admission.Demand, o.volumes, avoid), admission.Usage(o))
	entry.SureToStart = o.sureToStart(admission, timer)
	entry.MayPreempt = entry.SureToStart && o.priority.Preempts
	entry.LostRace = o.lostRace()
	// A start that a dead leader left half made had its turn.
	for _, claim := range o.leftovers.Claims {
		if entry.Turn.IsZero() && o.cache.AllocatedByController(claim) {
			entry.Turn = claim.CreationTimestamp.Time
		}
	}
	return &entry
}

// lostRace reports whether the latest attempt was of the current spec, and lost its room to another pod.
func (o *Observation) lostRace() bool {
	status := &o.Job.Status
	record := status.Stopping
	if o.Attempt == nil {
		record = LastEnded(status)
	}
	return record != nil && record.Reason == v1alpha1.ReasonGPUsTaken && status.Revision == o.Spec.Revision
}

// sureToStart reports whether room is all that the job lacks. Nobody is evicted for a pod that might
// be refused, stay gated or fail to start again, or for a retry that may not come.
func (o *Observation) sureToStart(admission *Admission, timer *Timer) bool {
	status := &o.Job.Status
	// One refusal may be a race. Two show a rule of kube-scheduler's that gpujob does not know.
	lastTwo := status.History[max(len(status.History)-2, 0):]
	keepsBeingRefused := len(lastTwo) == 2 && status.Revision == o.Spec.Revision &&
		lastTwo[0].Reason == v1alpha1.ReasonUnschedulable && lastTwo[1].Reason == v1alpha1.ReasonUnschedulable
	last := LastEnded(status)
	couldNotStart := last != nil && last.Reason == v1alpha1.ReasonCannotStart && last.EndTime != nil && status.Revision == o.Spec.Revision &&
		timer.WaitsFor(last.EndTime.Add(startErrorMemory))
	return (admission.Admitted() || o.promise() != nil) && !admission.gated() && !keepsBeingRefused && !couldNotStart &&
		(status.Stopping == nil || !spendsRetry(status.Stopping.Reason))
}

// GrantOf reverses PromiseOf.
func GrantOf(promise *v1alpha1.Promise) scheduler.Grant {
	slots := make([]scheduler.Slot, len(promise.Workers))
	for i, w := range promise.Workers {
		slots[i].Node = w.Node
		for _, d := range w.Devices {
			slots[i].GPUs = append(slots[i].GPUs, gpu.Device{UUID: d.UUID, Index: int(d.Index)})
		}
	}
	return scheduler.Grant{Slots: slots, BackfillLimit: time.Duration(promise.BackfillSeconds) * time.Second}
}

// PromiseOf is a grant as a status stores it.
func PromiseOf(grant scheduler.Grant, revision string) *v1alpha1.Promise {
	return &v1alpha1.Promise{Revision: revision, Workers: WorkersIn(grant.Slots), BackfillSeconds: int64(grant.BackfillLimit / time.Second)}
}

func WorkersIn(slots []scheduler.Slot) []v1alpha1.WorkerStatus {
	workers := make([]v1alpha1.WorkerStatus, len(slots))
	for i, slot := range slots {
		workers[i] = v1alpha1.WorkerStatus{Rank: int32(i), Node: slot.Node, Devices: toDevices(slot.GPUs)}
	}
	return workers
}

func toDevices(gpus []gpu.Device) (devices []v1alpha1.Device) {
	for _, d := range gpus {
		devices = append(devices, v1alpha1.Device{UUID: d.UUID, Index: int32(d.Index)})
	}
	return devices
}
