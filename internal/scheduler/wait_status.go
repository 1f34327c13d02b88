package scheduler

import (
	"slices"
	"time"
)

// Only the jobs at the front of the queue are told figures that change as jobs
// come and go. The rest get a sentence that seldom changes, so that one event
// does not rewrite the status of a whole queue.
const (
	// maxDetailed is how many jobs in each eligibility are at the front, and
	// maxDetailedPerSubQueue how many of those may be alike.
	maxDetailed            = 8
	maxDetailedPerSubQueue = 4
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

// missedPass reports whether the job left the queue, or joined it, while the pass was paused. It is told nothing yet.
func (j *job) missedPass() bool { return !j.waiting() || j.leftToNextPass }

// updateWaits ends a pass. It notifies each job whose Wait has changed.
func (s *Scheduler) updateWaits(front []*job, starts map[*job]instant) {
	stale := slices.Concat(s.requeued, s.detailed)
	for _, q := range s.subQueues {
		if q.first.missedPass() {
			continue
		}
		if wait := s.briefWait(q); !wait.equal(q.wait) {
			q.wait, stale = wait, slices.AppendSeq(stale, func(yield func(*job) bool) { q.jobs.Ascend(yield) })
		}
	}
	s.requeued, s.detailed = nil, slices.DeleteFunc(front, (*job).missedPass)
	for _, j := range s.detailed {
		wait := s.detailedWait(j)
		if at, known := starts[j]; known {
			wait.EstimatedStart = s.reviseEstimate(j.wait.EstimatedStart, at)
		}
		s.setWait(j, wait)
	}
	for _, j := range stale {
		switch {
		case !j.waiting() || slices.Contains(s.detailed, j):
		case j.missedPass() || j.subQueue.first.missedPass():
			s.requeued = append(s.requeued, j)
		default:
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

// jobsToDetail returns the first jobs in each eligibility, in queue order, and those with a reservation.
func (s *Scheduler) jobsToDetail() (front [unfit + 1][]*job) {
	for _, q := range s.subQueues {
		if q.first.missedPass() {
			continue
		}
		list, taken := &front[s.stateOf(q)], 0
		for j := range q.jobs.Ascend {
			if taken++; taken > maxDetailedPerSubQueue || j.missedPass() || len(*list) == maxDetailed && compareInQueue(j, (*list)[maxDetailed-1]) > 0 {
				break
			}
			at, _ := slices.BinarySearchFunc(*list, j, compareInQueue)
			*list = slices.Insert(*list, at, j)[:min(len(*list)+1, maxDetailed)]
		}
	}
	add := func(j *job) {
		if j.missedPass() {
			return
		}
		if list := &front[s.stateOf(j.subQueue)]; !slices.Contains(*list, j) {
			*list = append(*list, j)
		}
	}
	for _, r := range s.reservations {
		add(r.job)
	}
	for _, ns := range s.reservingNamespaces {
		for _, r := range ns.reservations {
			add(r.job)
		}
	}
	return front
}
