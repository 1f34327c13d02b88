package scheduler

import "slices"

// Preemptor reports whether this running job is to be evicted, and for whom.
func (s *Scheduler) Preemptor(id JobID) (Job, bool) {
	s.updateBorrowers()
	v := s.jobs[jobKey{id: id}]
	if v == nil || v.preemptor == nil || v.preemptor.grantStatus().State == Broken {
		return Job{}, false
	}
	return v.preemptor.spec, true
}

// Victims are the jobs whose Preemptor this one is, or will be once its grant is not broken.
func (s *Scheduler) Victims(id JobID) (ids []JobID) {
	if j := s.queuedJob(id); j != nil && j.grant != nil {
		for _, v := range j.grant.victims {
			ids = append(ids, v.key.id)
		}
	}
	return ids
}

func (j *job) outranks(v *job) bool {
	return j.spec.MayPreempt && v.run.Priority < j.spec.Priority && !v.protectedFrom(j)
}

// protectedFrom keeps the rule that a job within its team's guarantee is never stopped for another team.
func (j *job) protectedFrom(other *job) bool {
	return !j.borrows() && j.namespace != other.spec.Namespace
}

// mayKeepEvicting is for a victim that has been chosen.
func (j *job) mayKeepEvicting(v *job) bool {
	return j.outranks(v) || j.mayEvictBackfilled(v) || j.mayReclaim(v)
}

// checkVictims spares them all if the job has a grant, and no longer the right to one of them.
func (s *Scheduler) checkVictims(j *job) {
	if j.granted() && slices.ContainsFunc(j.grant.victims, func(v *job) bool { return !j.mayKeepEvicting(v) }) {
		s.spareVictims(j)
	}
}

// checkPreemptionsIn checks each preemptor that is in the namespace or has a victim there.
func (s *Scheduler) checkPreemptionsIn(ns *namespace) {
	isIn := func(j *job) bool { return j.chargedTo == ns }
	for _, j := range sortedJobsWhere(s.preemptors, func(j *job) bool { return isIn(j) || slices.ContainsFunc(j.grant.victims, isIn) }) {
		s.checkVictims(j)
	}
}

// evictableBy leaves out a job with a grant, whose workers are about to change anyway,
// and one on which the pod affinity of this job or of any grant rests.
func (s *Scheduler) evictableBy(j *job) func(v *job) bool {
	first, needed := s.blockingReservation(j) == nil && !s.behindQuotaReservation(j), map[*job]bool{}
	addNeeds := func(other *job) bool {
		if other.class.hasRules && s.constraintsOf(other).hasAffinity() {
			for c, nb := range s.constraintsOf(other).neighbours {
				needed[nb.job] = needed[nb.job] || nb.attracts && !c.peers.attracts
			}
		}
		return true
	}
	addNeeds(j)
	s.granted.Ascend(addNeeds)
	return func(v *job) bool {
		return v != j && v.run != nil && !v.leaving() && !v.granted() && !needed[v] &&
			(j.outranks(v) || first && s.overstays(v, j) || j.mayReclaim(v) && v.reclaimableAt <= s.now)
	}
}

func (s *Scheduler) overstays(v, j *job) bool {
	return j.mayEvictBackfilled(v) && instantOf(v.run.BackfillEnd) <= s.now
}

// mightEvict is a quick test that rules most jobs out.
func (s *Scheduler) mightEvict(j *job) bool {
	if j.class.totalGPUs() == 0 {
		return false
	}
	for priority := range s.runsByPriority {
		if j.spec.MayPreempt && priority < j.spec.Priority {
			return true
		}
	}
	return j.reclaims() || slices.ContainsFunc(s.limitRaised, func(v *job) bool { return s.overstays(v, j) })
}

// findPreemption returns room that is coming free or that evictions would free, together with quota, or nil.
func (s *Scheduler) findPreemption(j *job) (offers []offer, victims []*job) {
	// Room that is left to the next pass may make an eviction needless.
	hasRoom := func(n *node) bool {
		return slices.ContainsFunc(j.class.gpuSets(), func(set *setClass) bool { return set.mayUse(n) && set.mostWorkersIn(n, n.free) > 0 })
	}
	if !s.mightEvict(j) || slices.ContainsFunc(s.freedInPass, hasRoom) || !s.cpuSetsHaveRoom(j) {
		return nil, nil
	}
	if held, _ := s.quotaHeldFrom(j); held != nil || s.owesQuota(j) {
		return nil, nil
	}
	mayEvict := s.evictableBy(j)
	sparesGuaranteed := func(v *job) bool { return mayEvict(v) && !j.displaces(v) }
	if j.reclaims() {
		// A guaranteed teammate is the last choice, because it would reclaim in its turn.
		if offers, victims = s.selectVictims(j, sparesGuaranteed); offers != nil || !j.spec.MayPreempt {
			return offers, victims
		}
	}
	offers, victims = s.selectVictims(j, mayEvict)
	if offers != nil && slices.ContainsFunc(victims, j.displaces) && !j.fitsGuaranteeByPriority(offers) {
		return s.selectVictims(j, sparesGuaranteed)
	}
	return offers, victims
}

// evict marks all victims before it looks at any node, so that none sees a grant whose room will not come free.
func (s *Scheduler) evict(j *job, victims []*job) {
	j.grant.victims = append(j.grant.victims, victims...)
	for _, v := range victims {
		v.preemptor, s.preemptors[j] = j, true
	}
	for _, v := range victims {
		s.notify(v)
		s.runChanged(v)
	}
}

func (s *Scheduler) cancelEviction(v *job) {
	j := v.preemptor
	if j == nil {
		return
	}
	v.preemptor, j.grant.victims = nil, without(j.grant.victims, v)
	if len(j.grant.victims) == 0 {
		delete(s.preemptors, j)
	}
}

func (s *Scheduler) spareVictims(j *job) {
	for _, v := range slices.Clone(j.grant.victims) {
		s.cancelEviction(v)
		s.notify(v)
		s.runChanged(v)
	}
}

// sharesVictims reports whether another grant may count on the room of a victim that could still be spared.
func (j *job) sharesVictims() bool {
	waits := func(on *jobOnNode) bool { return on.job != j && on.hasGrant() && on.status.Others }
	return slices.ContainsFunc(j.grant.victims, func(v *job) bool {
		return !v.run.Stopping && slices.ContainsFunc(v.nodes, func(on *jobOnNode) bool { return slices.ContainsFunc(on.node.jobs, waits) })
	})
}
