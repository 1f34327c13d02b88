package scheduler

import (
	"cmp"
	"maps"
	"slices"
)

// A waiting job that fits what is left of its team's guarantee comes first in the queue. On the
// models that the guarantee covers it may evict other teams' borrowers, whatever their priority.

// guaranteedModels returns those on which a waiting job would be guaranteed. It goes by the last refreshFit.
func (s *Scheduler) guaranteedModels(j *job) modelsBySet {
	q := j.subQueue
	left := q.ns.guarantee
	if !left.exists() || q.fitError != nil || q.class.totalGPUs() == 0 {
		return nil
	}
	if j.guaranteed {
		left, _ = q.ns.guaranteeLeftWithout(j) // Its old workers would go.
	}
	// On a model whose guarantee has room for the whole job, any set may go.
	fitting, models := s.modelsThatFit(q), make(modelsBySet, len(q.class.sets))
	for _, set := range q.class.gpuSets() {
		for _, model := range fitting[set.index] {
			if left.Of(model) >= q.class.totalGPUs() {
				models[set.index] = append(models[set.index], model)
			}
		}
		if models[set.index] == nil {
			return oneModelEach(q.class, fitting, left)
		}
	}
	return models
}

// oneModelEach divides a job's sets among the models of a guarantee, or returns nil. The set with the fewest to choose from goes first.
func oneModelEach(class *requestClass, fitting modelsBySet, left GuaranteeLeft) modelsBySet {
	sets := slices.SortedStableFunc(slices.Values(class.gpuSets()), func(a, b *setClass) int {
		return cmp.Or(cmp.Compare(len(fitting[a.index]), len(fitting[b.index])), cmp.Compare(b.totalGPUs(), a.totalGPUs()))
	})
	models, left := make(modelsBySet, len(class.sets)), left.clone()
	for _, set := range sets {
		i := slices.IndexFunc(fitting[set.index], func(model string) bool { return left.Of(model) >= set.totalGPUs() })
		if i < 0 {
			return nil
		}
		models[set.index] = fitting[set.index][i : i+1]
		left.Take(fitting[set.index][i], set.totalGPUs())
	}
	return models
}

// modelsThatFit returns those on which the empty cluster could take each set of the sub-queue's jobs, with the other sets on any.
func (s *Scheduler) modelsThatFit(q *subQueue) modelsBySet {
	if q.fitModels == nil {
		j, class := q.first, q.first.class
		q.fitModels = make(modelsBySet, len(class.sets))
		for _, set := range class.gpuSets() {
			q.fitModels[set.index] = slices.DeleteFunc(slices.Sorted(maps.Keys(s.gpusOfModel)), func(model string) bool {
				models := make(modelsBySet, len(class.sets))
				models[set.index] = []string{model}
				j.class = q.class.onGuarantee(models)
				return len(s.gpusOfModel) > 1 && s.checkFit(j) != nil
			})
		}
		j.class = class
	}
	return q.fitModels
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
func (j *job) fitsGuaranteeByPriority(offers []offer) bool {
	ns := j.subQueue.ns
	stays := func(other *job) bool { return other != j && (other.granted() || !j.displaces(other)) }
	left, _ := ns.guaranteeLeftWithout(slices.DeleteFunc(slices.Collect(maps.Keys(ns.jobs)), stays)...)
	var gpus []ModelGPUs
	for _, o := range offers {
		gpus = AddGPUs(gpus, o.model, o.workers*o.set.GPUs)
	}
	return left.Fits(gpus)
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
	kind := reservationKind{keepsRoom: true}
	if !j.reclaims() || s.reservingJobs[kind] == maxReservations || s.hasReservationLike(j) || s.ruledOutByPods(j) {
		return
	}
	if start, found := s.startOnUnreservedNodes(j); found {
		s.reservingJobs[kind]++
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
	return j.passesOtherTeams && r.namespace != j.namespace && (!r.window.declared || r.window.length > s.sharing.ReclaimAfter)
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
