package scheduler

import "slices"

// Restore enqueues a job with exactly the Slots and BackfillLimit of this grant, which an earlier scheduler gave
// it. At the next pass, running jobs of lower priority in the room become its victims again.
// If others keep the room, it waits again, ahead of the jobs of its priority.
func (s *Scheduler) Restore(in Job, g Grant) {
	s.Enqueue(in)
	j := s.queuedJob(in.ID)
	s.revoke(j)
	s.assume(j, slices.Clone(g.Slots), nil)
	j.grant.problem, j.grant.restored, j.grant.backfillLimit = j.grant.checkSlots(j.class), true, g.BackfillLimit
	s.restored = append(s.restored, j)
}

// resolveRestoredGrants waits for a pass, so that holds, runs and grants may be reported in any order.
func (s *Scheduler) resolveRestoredGrants() {
	s.findVictimsOfRestored()
	taken := func(on *jobOnNode) bool { return on.hasGrant() && on.status.State == Broken && on.checkDevices() == "" }
	for _, j := range s.restored {
		// The last scheduler may have moved the job, and given its old room away before the move was stored.
		// Released only after this pass, the job could lose the new room as well.
		if j.granted() && j.grant.problem == "" && slices.ContainsFunc(j.nodes, taken) {
			s.keepTurn(j)
			s.Release(j.key.id)
		}
	}
	s.restored = nil
}

func (s *Scheduler) findVictimsOfRestored() {
	for _, j := range s.restored {
		if !j.granted() || !j.grant.restored {
			continue
		}
		s.checkWholeGrant(j)
		if j.grant.restored = false; j.grant.problem == "" && j.grantStatus().State == Broken {
			s.evict(j, s.victimsInGrant(j))
			s.checkWholeGrant(j)
		}
	}
}

func (s *Scheduler) victimsInGrant(j *job) []*job {
	nodes := slices.DeleteFunc(slices.Clone(j.nodes), func(on *jobOnNode) bool { return !on.hasGrant() })
	if slices.ContainsFunc(nodes, func(on *jobOnNode) bool { return on.checkDevices() != "" }) {
		return nil
	}
	chosen, mayEvict, c := map[*job]bool{}, s.evictableBy(j), s.constraintsOf(j)
	for _, v := range s.jobs {
		sharesNode := func(on *jobOnNode) bool { return v.on(on.node) != nil }
		if mayEvict(v) && (!j.grant.hasQuota && v.chargedTo == j.chargedTo || c.involves(v) || slices.ContainsFunc(nodes, sharesNode)) {
			chosen[v] = true
		}
	}
	gone := func(v *job) bool { return v.leaving() || chosen[v] }
	enough := func(*job) bool {
		return !slices.ContainsFunc(nodes, func(on *jobOnNode) bool { return !on.couldFitIn(on.roomBesideOthers(gone)) }) && s.obstacleTo(j, gone, true) == ""
	}
	if !enough(nil) {
		return nil
	}
	return s.reprieve(chosen, enough)
}
