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

// updateWaits ends a pass. It notifies each job whose Wait has changed.
func (s *Scheduler) updateWaits() {
	stale := slices.Concat(s.requeued, s.detailed)
	for _, q := range s.subQueues {
		if wait := s.briefWait(q); !wait.equal(q.wait) {
			q.wait, stale = wait, slices.AppendSeq(stale, func(yield func(*job) bool) { q.jobs.Ascend(yield) })
		}
	}
	front := s.jobsToDetail()
	s.requeued, s.detailed = nil, slices.Concat(front[:]...)

	starts := s.estimateStarts(front[eligible])
	for _, j := range s.detailed {
		wait := s.detailedWait(j)
		if at, known := starts[j]; known {
			wait.EstimatedStart = s.reviseEstimate(j.wait.EstimatedStart, at)
		}
		s.setWait(j, wait)
	}
	for _, j := range stale {
		if j.waiting() && !slices.Contains(s.detailed, j) {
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
	inOrder := func(a, b *job) int { return entryOf(a).Compare(entryOf(b)) }
	for _, q := range s.subQueues {
		list, taken := &front[s.stateOf(q)], 0
		for j := range q.jobs.Ascend {
			if taken++; taken > maxDetailedPerSubQueue || len(*list) == maxDetailed && inOrder(j, (*list)[maxDetailed-1]) > 0 {
				break
			}
			at, _ := slices.BinarySearchFunc(*list, j, inOrder)
			*list = slices.Insert(*list, at, j)[:min(len(*list)+1, maxDetailed)]
		}
	}
	for _, r := range s.reservations {
		if !slices.Contains(front[eligible], r.job) {
			front[eligible] = append(front[eligible], r.job)
		}
	}
	return front
}

// A start estimate is revised when it moves by a tenth of the wait, and by at least minRevision.
const minRevision = 10 * time.Second

// estimateStarts plays eligible jobs forward in order, on declared time limits alone.
func (s *Scheduler) estimateStarts(jobs []*job) map[*job]instant {
	starts := map[*job]instant{}
	planned := map[*node][]plannedUse{}
	var unknown []*requestClass
	for _, j := range jobs {
		f := forecast{job: j, basis: limitsOnly, planned: planned}
		start, ok := s.earliestStart(f)
		// Nothing can be said of a node that a job ahead may take at no known time.
		if !ok || slices.ContainsFunc(unknown, func(ahead *requestClass) bool {
			return slices.ContainsFunc(start.parts, func(o opening) bool { return ahead.mayUse(o.node) })
		}) {
			unknown = append(unknown, j.class)
			continue
		}
		if start.at > shortly {
			starts[j] = start.at
		}
		until := never
		if j.spec.Limit > 0 {
			until = max(start.at, s.now).add(j.spec.Limit)
		}
		for _, o := range start.parts {
			needed := j.class.roomNeeded(o.node, start.model, f.roomAt(o.node, limitsOnly, start.at), o.workers)
			planned[o.node] = append(planned[o.node], plannedUse{needed, until})
		}
	}
	return starts
}

func (s *Scheduler) reviseEstimate(old time.Time, at instant) time.Time {
	estimate := at.time().Truncate(time.Second)
	if !old.IsZero() && estimate.Sub(old).Abs() < max(at.since(s.now)/10, minRevision) {
		return old
	}
	return estimate
}
