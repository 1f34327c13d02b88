package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/internal/worker"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
)

const (
	// editSettle lets a burst of edits replace the workers once.
	editSettle = 500 * time.Millisecond
	// roomKeptFor is the longest pause between attempts for which a job keeps its GPUs idle.
	roomKeptFor = 10 * time.Second
)

// turn is where a job stands with the scheduler.
type turn struct {
	priority int32
	// obstacle keeps the job out of the queue.
	obstacle *obstacle
	// grant is room for the current spec.
	grant scheduler.Grant
	// wait is nil until the scheduler has considered the job.
	wait *scheduler.Wait
	// evictor is the job for which this one must stop.
	evictor *scheduler.Job
	// launching is set while an attempt is being made.
	launching *obstacle
}

// obstacle is a reason and a message for status.
type obstacle struct{ reason, message string }

// consultScheduler tells the scheduler what the job holds and wants, and notes its answer.
func (c *controller) consultScheduler(ctx context.Context, o *observation, m *memory) {
	id := idOf(o.job)
	if m.launch != nil {
		o.launching, o.priority = &m.launch.trouble, o.job.Status.Priority
		c.ledger.with(func(s *scheduler.Scheduler) { o.grant = s.Grant(id) })
		return
	}

	var granted bool
	c.ledger.with(func(s *scheduler.Scheduler) {
		c.reportRun(s, o, m)
		if evictor, ok := s.Evictor(id); ok && c.promiseStored(evictor.ID, s.Grant(evictor.ID)) {
			o.evictor = &evictor
		}
		granted = s.Grant(id).State != scheduler.NoGrant || !m.restored && o.promise() != nil
	})

	switch wanted := o.wantsRoom(); {
	case wanted && o.edited() && o.job.Status.Stopping == nil && o.spec.err == nil && o.promise() == nil && o.wakeAt(o.spec.changed.Add(editSettle)):
		o.obstacle = &obstacle{reasonEditPending, "the workers will be replaced once the new ones can start"}
	case !wanted || !c.stand(ctx, o, m, granted):
		if m.queued != "" {
			c.ledger.with(func(*scheduler.Scheduler) { c.ledger.dequeue(id) })
		}
		m.queued, o.grant, o.wait = "", scheduler.Grant{}, nil
	}
	m.restored = true
}

// promiseStored holds a victim back until its preemptor's status keeps the room.
// Otherwise a crash would let it slip back in, and another be evicted as well.
func (c *controller) promiseStored(id scheduler.JobID, grant scheduler.Grant) bool {
	job := c.cache.job(id)
	return job != nil && job.Status.Promised != nil && equality.Semantic.DeepEqual(job.Status.Promised.Workers, workersOf(grant.Slots))
}

// reportRun needs the ledger's lock. A grant gives way to the pods and claims
// that it became in the same step, so that the room is never seen as free.
func (c *controller) reportRun(s *scheduler.Scheduler, o *observation, m *memory) {
	id := idOf(o.job)
	if m.spent {
		c.ledger.dequeue(id)
		m.spent, m.queued = false, ""
	}
	switch {
	case o.attempt != nil:
		if run := o.run(); m.run == nil || *m.run != *run {
			s.SetRun(*run)
			m.run = run
		}
	case m.run != nil:
		last := lastRecord(&o.job.Status)
		s.EndRun(id, o.now, last != nil && (last.Reason == v1alpha1.ReasonCompleted || ownFailure(last.Reason)))
		m.run = nil
	case !m.restored && lastRecord(&o.job.Status) != nil && o.debris.empty() && !o.lingers():
		// The last leader knew that any claims still allocated are coming free. Were they
		// taken to stay, they would break the promise or the reservation that waits for them.
		s.SetRun(scheduler.Run{ID: id, Namespace: o.job.Namespace, Started: o.now, Stopping: true})
		s.EndRun(id, o.now, false)
	}
}

// wantsRoom reports whether the job is to have another attempt. It asks while
// the last one is still stopping, or a large job would lose all of its nodes to one bad GPU.
func (o *observation) wantsRoom() bool {
	spec, status := &o.job.Spec, &o.job.Status
	switch {
	case status.Phase.Finished() || spec.Suspend || conclusion(o.job, status) != nil:
		return false
	case o.attempt == nil:
		return true
	case status.Stopping == nil:
		return o.edited()
	}
	return o.keepsRoom(status.Stopping.Reason)
}

// keepsRoom reports whether a job asks for room while its attempt stops for this reason.
func (o *observation) keepsRoom(reason string) bool {
	if ownFailure(reason) {
		// With several workers, the last retry may yet turn out to be a GPU's fault.
		return o.job.Status.Failures < o.job.Spec.BackoffLimit || len(o.attempt.members) > 1
	}
	return !slices.Contains([]string{v1alpha1.ReasonCompleted, v1alpha1.ReasonTimeLimit, v1alpha1.ReasonPreempted}, reason) && !nodeRefused(reason)
}

// stand puts the job in the queue, or notes the obstacle and reports false.
func (c *controller) stand(ctx context.Context, o *observation, m *memory, granted bool) bool {
	class, classMissing := c.priorityOf(o.job)
	volumes, volumeMissing := c.volumesOf(o.job.Namespace, &o.job.Spec.Template.Spec)
	o.priority = class.value
	if o.obstacle = cmp.Or(o.ownObstacle(granted), classMissing, volumeMissing); o.obstacle != nil {
		return false
	}

	v := m.vettingFor(o.job)
	if v.refusal != nil || o.edited() && !v.admitted && o.promise() == nil {
		c.vet(ctx, o, v)
		if !v.admitted && v.refusal == nil {
			o.obstacle = &obstacle{reasonEditPending, "the new pod is about to be checked with the API server"}
			return true // it keeps any room that it has meanwhile
		}
	}
	for {
		if o.obstacle = v.refusal; o.obstacle == nil && v.admitted && !granted {
			o.obstacle = quotaShortfall(c.cache.quotasIn(o.job.Namespace), v.usage, o)
		}
		if o.obstacle != nil {
			return false
		}
		c.queueUp(o, m, o.entry(m, class, volumes))
		// A job that must wait is checked now, so that it reserves and evicts nothing for a pod that would be refused.
		if o.wait == nil || v.admitted || o.priority <= 0 && !c.turnToExplain(o, m) {
			return true
		}
		if c.vet(ctx, o, v); !v.admitted && v.refusal == nil {
			return true
		}
	}
}

// ownObstacle is what keeps a job from starting, whatever the cluster has free.
func (o *observation) ownObstacle(granted bool) *obstacle {
	if o.spec.err != nil {
		return &obstacle{reasonInvalidSpec, "the spec cannot be read: " + o.spec.err.Error()}
	}
	if until := o.pausedUntil(); o.wakeAt(until) && (!granted || until.Sub(o.now) > roomKeptFor) {
		return backingOff(&o.job.Status)
	}
	return o.after.obstacle
}

// pausedUntil is zero, or in the past, if the next attempt may start. An edit ends a pause.
func (o *observation) pausedUntil() time.Time {
	if status := &o.job.Status; status.RetryTime != nil && status.Revision == o.spec.revision {
		return status.RetryTime.Time
	}
	return time.Time{}
}

func backingOff(status *v1alpha1.GPUJobStatus) *obstacle {
	message := "the next attempt starts at " + status.RetryTime.UTC().Format(time.RFC3339)
	if last := lastRecord(status); last != nil {
		message += fmt.Sprintf("; attempt %d ended: %s", last.Attempt, last.Message)
	}
	return &obstacle{reasonBackoff, message}
}

func (o *observation) entry(m *memory, class priorityClass, volumes volumeNeeds) scheduler.Job {
	job, stopping := o.job, o.job.Status.Stopping
	entry := scheduler.Job{
		ID: idOf(job), Namespace: job.Namespace, Name: job.Name, Created: job.CreationTimestamp.Time,
		Priority:   class.value,
		MayPreempt: class.preempts && (m.vetting.admitted || o.promise() != nil) && (stopping == nil || !ownFailure(stopping.Reason)),
		Demand:     m.vetting.demand,
		// Users cannot allocate a claim, so they cannot forge this.
		HadTurn: slices.ContainsFunc(o.debris.claims, func(claim *resourcev1.ResourceClaim) bool { return nodeOfClaim(claim) != "" }),
	}
	entry.Limit, _ = worker.TimeLeft(job, &job.Status)
	entry.Demand.VolumeNodes = volumes.nodes
	if !o.wakeAt(m.avoidUntil) {
		m.avoid = nil
	}
	entry.Demand.Avoid = m.avoid
	return entry
}

// promise is the room that status keeps for the current spec, if any. A pod of that spec has been admitted before.
func (o *observation) promise() *v1alpha1.Promise {
	if promised := o.job.Status.Promised; promised != nil && promised.Revision == o.spec.revision {
		return promised
	}
	return nil
}

// queueUp enters the job, and has it considered at once.
func (c *controller) queueUp(o *observation, m *memory, entry scheduler.Job) {
	promised := o.promise()
	c.ledger.with(func(s *scheduler.Scheduler) {
		if !m.restored && promised != nil && len(promised.Workers) == entry.Demand.Workers {
			s.Restore(entry, slotsOf(promised.Workers))
		} else {
			s.Enqueue(entry)
		}
	})
	m.queued, m.restored = o.spec.revision, true
	begun := c.pass()
	c.ledger.with(func(s *scheduler.Scheduler) {
		o.grant, o.wait = s.Grant(entry.ID), nil
		if wait, considered := s.Explain(entry.ID, o.now); considered {
			o.wait = &wait
		}
		if o.grant.State != scheduler.Broken {
			return
		}
		// At start-up a promise looks broken until its victims have been reconciled.
		if o.wakeAt(o.now.Add(100 * time.Millisecond)); begun {
			s.Release(entry.ID)
		}
	})
}

func slotsOf(workers []v1alpha1.WorkerStatus) []scheduler.Slot {
	slots := make([]scheduler.Slot, len(workers))
	for i, w := range workers {
		slots[i].Node = w.Node
		for _, d := range w.Devices {
			slots[i].GPUs = append(slots[i].GPUs, gpu.Device{UUID: d.UUID, Index: int(d.Index)})
		}
	}
	return slots
}

func workersOf(slots []scheduler.Slot) []v1alpha1.WorkerStatus {
	workers := make([]v1alpha1.WorkerStatus, len(slots))
	for i, slot := range slots {
		workers[i] = v1alpha1.WorkerStatus{Rank: int32(i), Node: slot.Node}
		for _, d := range slot.GPUs {
			workers[i].Devices = append(workers[i].Devices, v1alpha1.Device{UUID: d.UUID, Index: int32(d.Index)})
		}
	}
	return workers
}
