package scheduler

import (
	"slices"
	"time"
)

// queued is the part of a job that exists from Enqueue to Dequeue.
type queued struct {
	spec  Job
	class *requestClass
	// turn is zero unless keepTurn has fixed the job's place.
	turn time.Time

	// The job has either a grant or a sub-queue.
	grant    *grant
	subQueue *subQueue

	// wait is empty until a pass has found no room for the job.
	wait Wait
	// blocked is nil until the job has tried to make a reservation.
	blocked *blockedState
}

// Enqueue adds a waiting job or updates it. If it has a grant and its Demand has
// changed, it gets the first try at that room.
func (s *Scheduler) Enqueue(in Job) {
	j, class := s.job(jobKey{id: in.ID}), newRequestClass(in.Demand)
	if j.queued == nil {
		j.queued, j.namespace = &queued{spec: in, class: class, turn: in.Turn}, in.Namespace
		if !in.Turn.IsZero() {
			s.lastTurn = max(s.lastTurn, instantOf(in.Turn))
		}
		s.joinSubQueue(j)
		return
	}
	old, oldClass := j.spec, j.class
	if class.key == oldClass.key && old.Priority == in.Priority && old.MayPreempt == in.MayPreempt && old.Limit == in.Limit {
		return
	}
	s.leaveSubQueue(j)
	j.spec, j.class = in, class
	if class.key != oldClass.key {
		j.wait, j.blocked = Wait{}, nil
	}
	if class.totalGPUs() > oldClass.totalGPUs() || old.Priority != in.Priority {
		// The turn was earned by a smaller job, or at another priority.
		j.turn = time.Time{}
	}
	switch {
	case j.grant == nil:
		s.joinSubQueue(j)
	case class.key != oldClass.key:
		s.revokeForRegrant(j, oldClass.totalGPUs())
	case slices.ContainsFunc(j.grant.victims, func(v *job) bool { return !in.MayPreempt || v.run.Priority >= in.Priority }):
		s.spareVictims(j)
	}
}

func (s *Scheduler) Dequeue(id JobID) {
	j := s.queuedJob(id)
	if j == nil {
		return
	}
	if j.subQueue != nil {
		s.leaveSubQueue(j)
		s.requestPass()
	}
	s.revoke(j)
	j.queued = nil
	s.updateJob(j)
}

// Queued reports whether the job is enqueued, with or without a grant.
func (s *Scheduler) Queued(id JobID) bool { return s.queuedJob(id) != nil }

func (s *Scheduler) queuedJob(id JobID) *job {
	if j := s.jobs[jobKey{id: id}]; j != nil && j.queued != nil {
		return j
	}
	return nil
}

func (j *job) waiting() bool { return j.queued != nil && j.subQueue != nil }

func (j *job) granted() bool { return j.queued != nil && j.grant != nil }

func (s *Scheduler) joinSubQueue(j *job) {
	key := s.subQueueKeyOf(j)
	if j.subQueue != nil && j.subQueue.key == key {
		return
	}
	s.leaveSubQueue(j)
	q := s.subQueueByKey[key]
	if q == nil {
		q = newSubQueue(key, j.class, s.namespace(key.namespace))
		s.subQueues, s.subQueueByKey[key] = append(s.subQueues, q), q
	}
	q.add(j)
	s.requeued, s.dirty = append(s.requeued, j), true
}

func (s *Scheduler) leaveSubQueue(j *job) {
	if q := j.subQueue; q != nil {
		if q.remove(j); q.first() == nil {
			s.subQueues = without(s.subQueues, q)
			delete(s.subQueueByKey, q.key)
			s.removeIfUnused(q.ns)
		}
	}
}
