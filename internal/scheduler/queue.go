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
// changed, the next pass tries it first, with that room as its own.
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
	if j.grant != nil {
		s.grantedJobChanged(j)
	} else {
		s.joinSubQueue(j)
	}
}

// Dequeue forgets a waiting job and frees its grant. Its holds stay.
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

// waiting reports whether the job is enqueued and has no grant.
func (j *job) waiting() bool { return j.queued != nil && j.subQueue != nil }

func (j *job) granted() bool { return j.queued != nil && j.grant != nil }

// joinSubQueue puts a job that has no grant in the sub-queue where it belongs.
func (s *Scheduler) joinSubQueue(j *job) {
	key := s.subQueueKeyOf(j)
	if j.subQueue != nil && j.subQueue.key == key {
		return
	}
	s.leaveSubQueue(j)
	q := s.subQueueByKey[key]
	if q == nil {
		q = newSubQueue(key, j.class, s.namespace(key.namespace))
		q.index, s.subQueues, s.subQueueByKey[key] = len(s.subQueues), append(s.subQueues, q), q
	}
	q.add(j)
	s.requeued, s.dirty = append(s.requeued, j), true
}

func (s *Scheduler) leaveSubQueue(j *job) {
	q := j.subQueue
	if q == nil {
		return
	}
	if q.remove(j); q.first() != nil {
		return
	}
	last := len(s.subQueues) - 1
	s.subQueues[q.index], s.subQueues[last].index = s.subQueues[last], q.index
	s.subQueues = slices.Delete(s.subQueues, last, last+1)
	delete(s.subQueueByKey, q.key)
	s.removeIfUnused(q.account)
}
