package scheduler

import (
	"slices"
	"time"
)

// A start estimate is revised when it moves by a tenth of the wait, and by at least minRevision.
const minRevision = 10 * time.Second

// estimateStarts plays jobs forward in order, on declared time limits alone.
func (p *pass) estimateStarts(jobs []*job) map[*job]instant {
	starts := map[*job]instant{}
	f := forecast{basis: limitsOnly, planned: map[*node][]plannedUse{}, plannedQuota: map[*namespace][]quotaRelease{}}
	var unknown []*requestClass
	for _, j := range slices.SortedFunc(slices.Values(jobs), compareInQueue) {
		if p.pause(); j.missedPass() {
			continue
		}
		p.selectKinds(j)
		f.job = j
		ns := j.subQueue.ns
		start, known := p.estimateStart(f)
		// Nothing can be said of a node that a job ahead may take at no known time.
		known = known && !slices.ContainsFunc(unknown, func(ahead *requestClass) bool {
			return slices.ContainsFunc(start.parts, func(o opening) bool { return ahead.competesFor(o.node) })
		})
		at, until := start.at, never
		if known && len(ns.limits) > 0 {
			quota, found := p.earliestQuota(f)
			at, known = max(at, quota.at), found
		}
		if known && at > shortly {
			starts[j] = at
		}
		if known && j.spec.Limit > 0 {
			until = max(at, p.now).add(j.spec.Limit)
		}
		f.plannedQuota[ns] = append(f.plannedQuota[ns], quotaRelease{until, j.need})

		switch {
		case p.stateOf(j.subQueue) != eligible:
			// It keeps no node from others while it waits for quota.
		case !known:
			unknown = append(unknown, j.class)
		default:
			for _, o := range start.parts {
				needed := o.roomNeeded(f.roomAt(o.node, limitsOnly, start.at))
				f.planned[o.node] = append(f.planned[o.node], plannedUse{needed, until})
			}
		}
	}
	return starts
}

// estimateStart counts on reclaim only for a team's first job. That may leave the next no guarantee.
func (s *Scheduler) estimateStart(f forecast) (plannedStart, bool) {
	if len(f.plannedQuota[f.job.subQueue.ns]) == 0 {
		defer s.actOnGuarantee(f.job)()
	}
	return s.earliestStart(f)
}

func (s *Scheduler) reviseEstimate(old time.Time, at instant) time.Time {
	estimate := at.time().Truncate(time.Second)
	if !old.IsZero() && estimate.Sub(old).Abs() < max(at.since(s.now)/10, minRevision) {
		return old
	}
	return estimate
}
