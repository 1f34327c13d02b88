package scheduler

import (
	"cmp"
	"math"
	"slices"
)

// quotaReservation keeps a blocked job's part of its namespace's quota from the jobs behind it. Each pass makes it anew.
type quotaReservation struct {
	job *job
	// spare is what the blocked job will not need. It is unbounded under a limit that it does not use.
	spare  charge
	window window
}

const unbounded = math.MaxInt64

// quotaLeft returns what a job may have if the pods of some others go. Their grants stay.
func (s *Scheduler) quotaLeft(j *job, gone func(*job) bool) charge {
	ns := s.namespaces[j.spec.Namespace]
	if ns == nil || len(ns.limits) == 0 {
		return nil
	}
	left := ns.left(j)
	if gone == nil || j.fitsIn(left) {
		return left
	}
	for _, other := range s.jobs {
		if other != j && other.chargedTo == ns && gone(other) {
			left.add(other.freedByEnd(), 1)
		}
	}
	return left
}

// freedByEnd is what the job's pods would leave by ending.
func (j *job) freedByEnd() charge {
	freed := slices.Clone(j.charged)
	if j.granted() {
		freed.add(j.need, -1)
	}
	return freed
}

// quotaHeldFrom returns a reservation whose quota the job would take for too long, and the limit.
func (s *Scheduler) quotaHeldFrom(j *job) (*quotaReservation, int) {
	for _, r := range s.quotaReservationsAhead(j) {
		if i := r.takenBy(j); i >= 0 && !s.endsInTime(j, r.window) {
			return r, i
		}
	}
	return nil, -1
}

func (s *Scheduler) quotaReservationsAhead(j *job) []*quotaReservation {
	ns := s.namespaces[j.spec.Namespace]
	if ns == nil {
		return nil
	}
	if own := slices.IndexFunc(ns.reservations, func(r *quotaReservation) bool { return r.job == j }); own >= 0 {
		return ns.reservations[:own]
	}
	return ns.reservations
}

// takenBy returns a limit under which the job needs more than is spare, or -1.
func (r *quotaReservation) takenBy(j *job) int {
	for i, spare := range r.spare {
		if j.growth(i) > max(spare, 0) {
			return i
		}
	}
	return -1
}

// keepsQuotaIdleOnAnEstimate reports whether a wider window could let a waiting job in.
func (r *quotaReservation) keepsQuotaIdleOnAnEstimate() bool {
	if r.window.declared || !r.job.waiting() || r.job.subQueue.ns.waiting < 2 {
		return false
	}
	left := r.job.subQueue.ns.left(r.job)
	for i, spare := range r.spare {
		if spare != unbounded && left[i] > 0 {
			return true
		}
	}
	return false
}

func (s *Scheduler) hasQuota(j *job) bool {
	held, _ := s.quotaHeldFrom(j)
	return held == nil && j.fitsIn(s.quotaLeft(j, nil)) && !s.owesQuota(j)
}

// owesQuota reports whether the job is stopping, and a preemptor waits for quota that this may free.
func (s *Scheduler) owesQuota(j *job) bool {
	if j.leaving() && j.chargedTo != nil && j.need != nil {
		for other := range s.granted.Ascend {
			if other != j && other.chargedTo == j.chargedTo && !other.grant.hasQuota {
				return true
			}
		}
	}
	return false
}

// behindQuotaReservation reports whether a job ahead has reserved under any limit that this one needs.
func (s *Scheduler) behindQuotaReservation(j *job) bool {
	return slices.ContainsFunc(s.quotaReservationsAhead(j), func(r *quotaReservation) bool {
		for i, spare := range r.spare {
			if spare != unbounded && j.growth(i) > 0 {
				return true
			}
		}
		return false
	})
}

// reserveQuota is for the first blocked job under a limit, and for one that has reserved nodes.
func (s *Scheduler) reserveQuota(j *job) {
	ns, holdsNodes := j.subQueue.ns, s.reservedNodes(j) != nil
	hasReserved := slices.ContainsFunc(ns.reservations, func(r *quotaReservation) bool { return r.job == j })
	if len(ns.limits) == 0 || hasReserved || !holdsNodes && s.behindQuotaReservation(j) {
		return
	}
	r := &quotaReservation{job: j, spare: ns.left(j)}
	switch ahead := s.blockingReservation(j); {
	case !j.fitsIn(r.spare):
		r.spare, r.window = s.planQuota(j)
	case holdsNodes:
		// It has no window, because even a short job could put it over the quota, and so cost it the nodes.
	case ahead != nil:
		r.window = ahead.window
	}
	// A job that waits for its own user must not keep the team's quota from other users.
	ownCapOnly := j.shortOfUserCap()
	for i := range r.spare {
		for _, earlier := range ns.reservations {
			if earlier.spare[i] != unbounded {
				r.spare[i] = min(r.spare[i], earlier.spare[i]+j.need.at(i)-j.growth(i))
			}
		}
		if r.spare[i] -= j.need.at(i); j.growth(i) <= 0 || ownCapOnly && !ns.limits[i].isUserCap() {
			r.spare[i] = unbounded
		}
	}
	if len(ns.reservations) == 0 {
		s.reservingNamespaces = append(s.reservingNamespaces, ns)
	}
	ns.reservations = append(ns.reservations, r)
}

// planQuota returns what will be left for the job once it fits, and how long that takes.
func (s *Scheduler) planQuota(j *job) (left charge, w window) {
	if start, found := s.earliestQuota(forecast{job: j, basis: limitsOnly}); found {
		return start.left, window{start.at.since(s.now), true}
	}
	// Any of the running jobs may end first, so nothing is sure to be spare.
	start, found := s.earliestQuota(forecast{job: j, basis: withEstimates})
	if found {
		s.expectStart(j, start.at)
		w = s.estimatedWindow(j, start.at, start.after)
	}
	return j.subQueue.ns.noCharge(), w
}

// quotaStart is when a job is expected to fit its quota.
type quotaStart struct {
	at   instant
	left charge
	// after are the jobs that have ended by then.
	after []*job
}

// quotaRelease is quota that comes free at a time.
type quotaRelease struct {
	at     instant
	charge charge
}

// earliestQuota plays the ends of the namespace's jobs in order until the job fits.
func (s *Scheduler) earliestQuota(f forecast) (start quotaStart, found bool) {
	j, ns := f.job, f.job.subQueue.ns
	s.reviewReleases()
	start = quotaStart{at: already, left: ns.left(j)}
	// The index of releases has neither the jobs that are only planned, nor the times at which a job can evict a backfilled one.
	early := slices.Clone(f.plannedQuota[ns])
	for _, planned := range early {
		start.left.add(planned.charge, -1)
	}
	for _, other := range s.limitRaised {
		if other.chargedTo == ns && j.mayEvictBackfilled(other) {
			early = append(early, quotaRelease{f.releaseOf(other, f.basis), other.charged})
		}
	}
	slices.SortStableFunc(early, func(a, b quotaRelease) int { return cmp.Compare(a.at, b.at) })
	fitsBefore := func(t instant) bool {
		for ; !j.fitsIn(start.left) && len(early) > 0 && early[0].at < t; early = early[1:] {
			start.at = early[0].at
			start.left.add(early[0].charge, 1)
		}
		return j.fitsIn(start.left)
	}
	for other := range s.releases.soonest[f.basis].Ascend {
		if fitsBefore(other.release.at) {
			return start, true
		}
		if other.chargedTo == ns && other != j && !j.mayEvictBackfilled(other) {
			start.at, start.after = other.release.at, append(start.after, other)
			start.left.add(other.charged, 1)
		}
	}
	found = fitsBefore(never)
	return start, found
}

// useSpareQuota follows a grant.
func (s *Scheduler) useSpareQuota(j *job) {
	for _, r := range s.quotaReservationsAhead(j) {
		for i, spare := range r.spare {
			if spare != unbounded && !s.endsInTime(j, r.window) {
				r.spare[i] -= max(j.growth(i), 0)
			}
		}
	}
}
