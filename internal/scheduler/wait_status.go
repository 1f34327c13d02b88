package scheduler

import (
	"slices"
	"time"
)

// Only the jobs at the front of the queue are told figures that change as jobs
// come and go. The rest get a sentence that seldom changes, so that one event
// does not rewrite the status of a whole queue.
const (
	// frontSize is how many jobs in each queueState are at the front, and
	// frontPerSubQueue how many of those may be alike.
	frontSize        = 8
	frontPerSubQueue = 4
)

// Explain says why a job has no grant. It reports false until a pass has
// considered the job, and while the job has a grant.
func (s *Scheduler) Explain(id JobID, now time.Time) (Wait, bool) {
	j := s.queuedJob(id)
	if j == nil || j.wait.Reason == "" {
		return Wait{}, false
	}
	wait := j.wait
	if wait.EstimatedStart.Before(now.Add(-time.Minute)) {
		// What should have ended by then has not, so the limits give no estimate after all.
		wait.EstimatedStart = time.Time{}
	}
	return wait, true
}

// updateWaits ends a pass. It notifies each job whose Wait has changed.
func (s *Scheduler) updateWaits() {
	stale := slices.Concat(s.requeued, s.front)
	for _, q := range s.subQueues {
		if wait := s.briefWait(q); !wait.equal(q.wait) {
			q.wait, stale = wait, slices.AppendSeq(stale, func(yield func(*job) bool) { q.jobs.Ascend(yield) })
		}
	}
	front := s.frontOfQueue()
	s.requeued, s.front = nil, slices.Concat(front[:]...)

	starts := s.estimateStarts(front[eligible])
	for _, j := range s.front {
		wait := s.detailedWait(j)
		if at, known := starts[j]; known {
			wait.EstimatedStart = s.reviseEstimate(j.wait.EstimatedStart, at)
		}
		s.setWait(j, wait)
	}
	for _, j := range stale {
		if j.waiting() && !slices.Contains(s.front, j) {
			s.setWait(j, j.subQueue.wait)
		}
	}
}

func (s *Scheduler) setWait(j *job, wait Wait) {
	if !wait.equal(j.wait) {
		j.wait = wait
		s.notify(j)
	}
}

func (w Wait) equal(other Wait) bool {
	return w.Reason == other.Reason && w.Message == other.Message &&
		w.EstimatedStart.Equal(other.EstimatedStart) && slices.Equal(w.ReservedNodes, other.ReservedNodes)
}

// frontOfQueue returns the first jobs in each queueState, in queue order, and those with a reservation.
func (s *Scheduler) frontOfQueue() (front [unfit + 1][]*job) {
	inOrder := func(a, b *job) int { return entryOf(a).Compare(entryOf(b)) }
	for _, q := range s.subQueues {
		list, taken := &front[s.stateOf(q)], 0
		for j := range q.jobs.Ascend {
			if taken++; taken > frontPerSubQueue || len(*list) == frontSize && inOrder(j, (*list)[frontSize-1]) > 0 {
				break
			}
			at, _ := slices.BinarySearchFunc(*list, j, inOrder)
			*list = slices.Insert(*list, at, j)[:min(len(*list)+1, frontSize)]
		}
	}
	for _, r := range s.reservations {
		if !slices.Contains(front[eligible], r.job) {
			front[eligible] = append(front[eligible], r.job)
		}
	}
	return front
}
