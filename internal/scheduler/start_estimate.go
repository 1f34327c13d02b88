package scheduler

import (
	"slices"
	"time"
)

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

// reviseEstimate keeps the old estimate unless the new one differs enough to matter.
func (s *Scheduler) reviseEstimate(old time.Time, at instant) time.Time {
	estimate := at.time().Truncate(time.Second)
	if !old.IsZero() && estimate.Sub(old).Abs() < max(at.since(s.now)/10, minRevision) {
		return old
	}
	return estimate
}
