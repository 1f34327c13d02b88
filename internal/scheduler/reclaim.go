package scheduler

import (
	"maps"
	"slices"
)

// A waiting job that fits what is left of its team's guarantee comes first in the queue. On the
// models that the guarantee covers it may evict other teams' borrowers, whatever their priority.

// guaranteedModels returns those on which a waiting job would be guaranteed. It goes by the last refreshFit.
func (s *Scheduler) guaranteedModels(j *job) (models []string) {
	q := j.subQueue
	left := q.ns.guarantee
	if !left.exists() || q.fitError != nil {
		return nil
	}
	if j.guaranteed {
		left, _ = q.ns.guaranteeLeftWithout(func(other *job) bool { return other == j }) // Its old workers would go.
	}
	for _, model := range s.modelsThatFit(q) {
		if left.Of(model) >= j.class.totalGPUs() {
			models = append(models, model)
		}
	}
	return models
}

// modelsThatFit returns those on which the empty cluster could take the sub-queue's jobs.
func (s *Scheduler) modelsThatFit(q *subQueue) []string {
	if q.fitModels == nil {
		j, class := q.first, q.first.class
		q.fitModels = slices.DeleteFunc(slices.Sorted(maps.Keys(s.gpusOfModel)), func(model string) bool {
			j.class = q.class.onGuarantee([]string{model})
			return len(s.gpusOfModel) > 1 && s.checkFit(j) != nil
		})
		j.class = class
	}
	return q.fitModels
}

// onGuarantee returns the class of a job that acts on its guarantee of these models, or with none of one that does not.
func (c *requestClass) onGuarantee(models []string) *requestClass {
	if models == nil && c.guaranteedModels == nil {
		return c
	}
	restricted := *c
	restricted.guaranteedModels = models
	return &restricted
}

// actOnGuarantee is used as "defer s.actOnGuarantee(j)()". Meanwhile a job that fits its guarantee keeps to its models, and may reclaim.
func (s *Scheduler) actOnGuarantee(j *job) (undo func()) {
	if j.subQueue.guaranteed {
		j.class = j.class.onGuarantee(s.guaranteedModels(j))
	}
	return func() { j.class = j.class.onGuarantee(nil) }
}

// reclaims reports whether the job may evict borrowers. The right is its team's, so its preemptionPolicy has no say.
func (j *job) reclaims() bool {
	return j.spec.SureToStart && (j.class.guaranteedModels != nil || j.granted() && j.guaranteed)
}

// mayReclaim does not ask whether v has run for long enough. A teammate is never reclaimed: while one
// borrows, the team holds more than its guarantee already.
func (j *job) mayReclaim(v *job) bool {
	return j.reclaims() && v.borrows() && v.namespace != j.spec.Namespace && (v.run != nil || v.granted())
}

// displaces reports whether evicting v would take its place in their team's guarantee.
func (j *job) displaces(v *job) bool { return v.guaranteed && v.run != nil && j.outranks(v) }

// fitsGuaranteeByPriority reports whether the job would be guaranteed if those that it outranks gave way. Only then may it
// displace any. As a borrower it could be evicted for another team, from which its victim would reclaim, round and round.
func (j *job) fitsGuaranteeByPriority(model string) bool {
	left, _ := j.subQueue.ns.guaranteeLeftWithout(func(other *job) bool { return other == j || !other.granted() && j.displaces(other) })
	return left.Of(model) >= j.class.totalGPUs()
}

// reclaimTime is when a borrower should become reclaimable.
func (j *job) reclaimTime() instant {
	if j.granted() {
		return j.grant.reclaimableAt
	}
	return j.reclaimableAt
}

// reserveForReclaim is for a job that is behind another's reservation. It keeps other nodes if
// their borrowers only have to become reclaimable. Otherwise new ones could take their place for ever.
func (s *Scheduler) reserveForReclaim(j *job) {
	if !j.reclaims() || s.reservingJobs[true] == maxReservations || s.hasReservationLike(j) || s.ruledOutByPods(j) {
		return
	}
	if start, found := s.startOnUnreservedNodes(j); found {
		s.reservingJobs[true]++
		s.announceTerms(j)
		s.addReservation(j, start, limitsOnly, true)
	}
}

// startOnUnreservedNodes reports false unless that takes no longer than it can take a borrower to become reclaimable.
func (s *Scheduler) startOnUnreservedNodes(j *job) (plannedStart, bool) {
	start, found := s.earliestStart(forecast{job: j, basis: limitsOnly, unreservedOnly: true})
	return start, found && start.at <= s.now.add(s.sharing.ReclaimAfter)
}

// reclaimReservedRoom is the last resort of a job that acts on its guarantee. Another team's job, which may wait
// for guaranteed jobs for weeks, must not keep it from the only room that it can have.
func (s *Scheduler) reclaimReservedRoom(j *job) (offers []offer, victims []*job) {
	if !j.reclaims() || !s.hasQuota(j) {
		return nil, nil
	}
	j.passesOtherTeams = true
	defer func() { j.passesOtherTeams = false }()
	if !slices.ContainsFunc(s.reservations, func(r *reservation) bool { return s.givesWayTo(r, j) }) {
		return nil, nil
	}
	if _, found := s.startOnUnreservedNodes(j); found {
		return nil, nil
	}
	if offers = s.findRoom(searchFor(j, honourReservations)); offers != nil {
		return offers, nil
	}
	return s.findPreemption(j)
}

// givesWayTo is false of a reservation that only waits for borrowers to become reclaimable.
func (s *Scheduler) givesWayTo(r *reservation, j *job) bool {
	return j.passesOtherTeams && r.pods.namespace != j.namespace && (!r.window.declared || r.window.length > s.sharing.ReclaimAfter)
}

// nextReclaim returns when a borrower next becomes reclaimable, if a guaranteed job waits.
func (s *Scheduler) nextReclaim() instant {
	next := never
	if !slices.ContainsFunc(s.subQueues, func(q *subQueue) bool { return q.guaranteed }) {
		return next
	}
	for _, ns := range s.namespaces {
		for j := range ns.jobs {
			if !j.guaranteed && j.reclaimableAt > s.now {
				next = min(next, j.reclaimableAt)
			}
		}
	}
	return next
}
