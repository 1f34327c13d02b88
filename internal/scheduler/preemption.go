package scheduler

import "slices"

// Preemptor reports whether this running job is to be evicted, and for whom.
func (s *Scheduler) Preemptor(id JobID) (Job, bool) {
	v := s.jobs[jobKey{id: id}]
	if v == nil || v.preemptor == nil || v.preemptor.grantStatus().State == Broken {
		return Job{}, false
	}
	return v.preemptor.spec, true
}

// mayEvict leaves out a job with a grant, whose workers are about to change anyway.
func (j *job) mayEvict(v *job) bool {
	return v != j && v.run != nil && v.run.Priority < j.spec.Priority && !v.leaving() && !v.granted()
}

func (s *Scheduler) outranksAnyRun(j *job) bool {
	for priority := range s.runsByPriority {
		if priority < j.spec.Priority {
			return true
		}
	}
	return false
}

// preempt gives the job room that is coming free or that evictions would free, if there is any.
func (s *Scheduler) preempt(j *job) bool {
	if !j.spec.MayPreempt || !s.outranksAnyRun(j) {
		return false
	}
	offers, victims := s.selectVictims(j)
	if offers == nil {
		return false
	}
	s.grantRoom(j, j.class.pickGPUs(offers))
	s.evict(j, victims)
	return true
}

func (s *Scheduler) evict(j *job, victims []*job) {
	j.grant.victims = append(j.grant.victims, victims...)
	for _, v := range victims {
		v.preemptor = j
		s.notify(v)
		s.runChanged(v)
	}
}

func (j *job) cancelEviction() {
	if j.preemptor != nil {
		j.preemptor.grant.victims = without(j.preemptor.grant.victims, j)
		j.preemptor = nil
	}
}

func (s *Scheduler) spareVictims(j *job) {
	for _, v := range slices.Clone(j.grant.victims) {
		v.cancelEviction()
		s.notify(v)
		s.runChanged(v)
	}
}

// findVictimsOfRestored waits for a pass, so that holds, runs and grants may be reported in any order.
func (s *Scheduler) findVictimsOfRestored() {
	for _, j := range s.restored {
		if !j.granted() || !j.grant.restored {
			continue
		}
		j.grant.restored = false
		if j.spec.MayPreempt && j.grant.problem == "" && j.grantStatus().State == Broken {
			s.evict(j, s.victimsInGrant(j))
		}
	}
	s.restored = nil
}

func (s *Scheduler) victimsInGrant(j *job) []*job {
	nodes := slices.DeleteFunc(slices.Clone(j.nodes), func(on *jobOnNode) bool { return !on.hasGrant() })
	chosen := map[*job]bool{}
	for _, on := range nodes {
		if on.checkDevices() != "" {
			return nil
		}
		for _, other := range on.node.jobs {
			if j.mayEvict(other.job) {
				chosen[other.job] = true
			}
		}
	}
	enough := func(*job) bool {
		return !slices.ContainsFunc(nodes, func(on *jobOnNode) bool {
			return !on.fitsIn(on.roomBesideOthers(func(v *job) bool { return v.leaving() || chosen[v] }))
		})
	}
	if !enough(nil) {
		return nil
	}
	return s.reprieve(chosen, enough)
}
