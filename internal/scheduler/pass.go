package scheduler

import (
	"math"
	"slices"
	"time"
)

const (
	anyLimit         = time.Duration(math.MaxInt64)
	releasesPerPause = 1000
)

// Pass gives room to every job that can have it, in queue order, and decides
// reservations and evictions.
func (s *Scheduler) Pass(now time.Time) Outcome { return s.PassWithPauses(now, func() {}) }

// PassWithPauses calls pause before each job that it looks at. Any other method may be called
// then, so a long pass need not hold up other work. Jobs that arrive and room that comes free
// during a pause are left to the next pass, since the jobs ahead have had no chance at them.
// A waiting job that changes keeps its place in this one.
func (s *Scheduler) PassWithPauses(now time.Time, pause func()) Outcome {
	s.now = instantOf(now)
	s.Tick(now)
	for _, q := range s.subQueues {
		s.accrue(q.user)
	}
	p := &pass{Scheduler: s, callerPause: pause, heads: heads{byUser: map[*useTracker]*userHeads{}}, tried: map[*job]bool{}}
	s.updateBorrowers()
	s.resolveRestoredGrants()
	hadReservations := s.clearReservations()
	for _, former := range s.formerGrants {
		s.regrant(former)
	}
	s.formerGrants = nil
	p.refreshSubQueues()
	s.protectFromSmallerJobs(hadReservations)
	p.findHeads()
	p.scheduleInOrder()
	p.protectPassedOver()
	s.updateBorrowers()
	front := s.jobsToDetail()
	starts := p.estimateStarts(slices.Concat(front[eligible], front[waitsForQuota]))
	p.checkGrants()
	s.recordReservedShared()

	for _, n := range s.freedInPass {
		n.freedInPass = false
	}
	s.updateWaits(slices.Concat(front[:]...), starts)
	s.dirty, s.freedInPass, s.changedInPause = p.again, nil, nil
	out := Outcome{Notify: s.TakeNotifications()}
	if next := min(s.nextBackfillReview(), s.nextReclaim()); next != never {
		out.Next = next.time()
	}
	return out
}

type pass struct {
	*Scheduler
	callerPause func()
	// heads has the next job to try of each sub-queue, and the jobs whose grant waits for others to stop.
	heads heads
	// tried jobs get no second try. The reservations made since, their own too, would hide room from them.
	tried map[*job]bool
	// again is set if the pass has left something to the next.
	again bool
}

func (p *pass) pause() {
	p.updateBorrowers()
	p.dirty, p.paused = false, true
	p.callerPause()
	p.updateBorrowers()
	p.again, p.paused = p.again || p.dirty, false
}

// leaveToNextPass keeps the rest of this pass from room that comes free on a node.
func (s *Scheduler) leaveToNextPass(n *node) {
	if !n.freedInPass {
		n.freedInPass, s.freedInPass = true, append(s.freedInPass, n)
	}
}

func (p *pass) refreshSubQueues() {
	for _, j := range p.requeued {
		if j.queued != nil {
			j.leftToNextPass = false
		}
	}
	for _, q := range slices.Clone(p.subQueues) {
		// Other pods' anti-affinity can set jobs apart that were alike. Only the first of a sub-queue needs
		// to be in the right one: the rest are repelled by at least the same terms.
		for p.pause(); q.first != nil && p.repellersOf(q.first) != q.key.repellers; p.pause() {
			p.joinSubQueue(q.first)
		}
	}
	for _, q := range slices.Clone(p.subQueues) {
		if p.pause(); q.first != nil {
			p.refreshFit(q)
			q.guaranteed = p.guaranteedModels(q.first) != nil
		}
	}
}

func (p *pass) findHeads() {
	for _, q := range slices.Clone(p.subQueues) {
		if p.pause(); q.first != nil && p.stateOf(q) <= waitsForQuota {
			p.heads.push(q.first)
		}
	}
	for _, j := range p.checkGrants() {
		if j.granted() && j.grantStatus().Others {
			p.heads.push(j)
		}
	}
}

// checkGrants returns the jobs that it set out to check.
func (p *pass) checkGrants() []*job {
	grants := p.toRecheck
	if p.recheckVersion != p.antiAffinity.version {
		grants, p.recheckVersion = p.granted, p.antiAffinity.version // Any grant may be repelled by a new term.
	}
	jobs := slices.Collect(func(yield func(*job) bool) { grants.Ascend(yield) })
	for _, j := range jobs {
		if p.pause(); j.granted() {
			p.checkWholeGrant(j)
		}
	}
	return jobs
}

// pushChangedJobs puts the jobs that changed during a pause back into this pass, in their new sub-queues.
// Otherwise the jobs behind them would take their room, or what they had reserved in the last.
func (p *pass) pushChangedJobs() {
	pushed := map[*subQueue]bool{}
	for _, j := range p.changedInPause {
		switch {
		case !j.waiting():
		case p.tried[j]:
			// It has its nodes, but new limits drop what was reserved under the old.
			p.selectKinds(j)
			p.reserveQuota(j)
		default:
			j.leftToNextPass = false
			if q := j.subQueue; q.first == j || q.first.leftToNextPass && !pushed[q] {
				q.guaranteed, pushed[q] = p.guaranteedModels(j) != nil, true
				p.heads.push(j)
			}
		}
	}
	p.changedInPause = nil
}

// nextHead pauses, and returns the first entry that still holds, or nil at the end.
func (p *pass) nextHead() *queueEntry {
	p.pause()
	p.pushChangedJobs()
	for e := p.heads.pop(); e != nil; e = p.heads.pop() {
		if e.job.queued != nil && e.job.subQueue == e.subQueue {
			return e
		}
		// The job has left this sub-queue, and those behind it go on.
		if e.subQueue != nil && e.subQueue.first != nil {
			p.heads.push(e.subQueue.first)
		}
	}
	return nil
}

// scheduleInOrder makes reservations on the way, so each binds only the jobs behind it.
func (p *pass) scheduleInOrder() {
	for e := p.nextHead(); e != nil; e = p.nextHead() {
		j, next := e.job, (*job)(nil)
		switch {
		case j.granted():
			p.moveToFreeRoom(j)
		case j.leftToNextPass:
			next = j.subQueue.next(j, anyLimit)
		case p.tried[j]:
		case e.key.Guaranteed && p.guaranteedModels(j) == nil:
			// Jobs ahead have taken the guarantee, so it goes back to its place among the borrowers.
			j.subQueue.guaranteed, next = false, j
		default:
			next = p.schedule(j)
			p.tried[j] = next != j
			// A job ahead may not have been allowed these victims, and can still use what is left of their room.
			// Or its spread or affinity may be met now.
			p.again = p.again || j.granted() && (p.teams > 0 && len(j.grant.victims) > 0 || p.mayEaseRulesOfOthers(j))
		}
		if next != nil {
			p.heads.push(next)
		}
	}
}

// schedule grants or reserves room for a job. It returns the next job of its sub-queue that is worth trying.
func (s *Scheduler) schedule(j *job) *job {
	q := j.subQueue
	if s.refreshFit(q); s.stateOf(q) > waitsForQuota {
		return nil
	}
	s.selectKinds(j)
	hasQuota := s.hasQuota(j)
	if offers, victims := s.findRoomOrVictims(j, hasQuota); offers != nil {
		behind := q.next(j, anyLimit) // A grant takes the job out of that order.
		s.grantRoom(j, offers, victims)
		s.notePassedOver(j, q)
		return behind
	}
	if !s.reviewSomeReleases(releasesPerPause) {
		return j // Its forecast would have to review thousands of new grants without a pause.
	}
	if s.repellersOf(j) != q.key.repellers {
		// A job ahead has just set this one apart from those behind it.
		behind := q.next(j, anyLimit)
		s.joinSubQueue(j)
		j.subQueue.guaranteed = q.guaranteed
		s.selectKinds(j)
		s.block(j, hasQuota)
		return behind
	}
	return s.block(j, hasQuota)
}

// findRoomOrVictims takes any free room before it evicts. Of either, it looks first on the models that are guaranteed.
func (s *Scheduler) findRoomOrVictims(j *job, hasQuota bool) (offers []offer, victims []*job) {
	defer s.actOnGuarantee(j)()
	choices := []modelsBySet{j.class.guaranteedModels}
	if choices[0] != nil && choices[0].count() < s.modelsThatFit(j.subQueue).count() {
		choices = append(choices, nil)
	}
	for _, models := range choices {
		if j.class = j.class.onGuarantee(models); hasQuota {
			if offers = s.findRoom(searchFor(j, honourReservations)); offers != nil {
				return offers, nil
			}
		}
	}
	for _, models := range choices {
		j.class = j.class.onGuarantee(models)
		if offers, victims = s.findPreemption(j); offers != nil {
			return offers, victims
		}
		if offers, victims = s.preemptForClosedKind(j); offers != nil {
			return offers, victims
		}
	}
	j.class = j.class.onGuarantee(choices[0])
	return s.reclaimReservedRoom(j)
}

// block makes the reservations of a job that must wait. It returns a job behind it that may do better by its shorter limit.
func (s *Scheduler) block(j *job, hasQuota bool) *job {
	shorter := s.nextToBackfill(j)
	heldBack := !hasQuota || len(s.reservations) > 0 && s.findRoom(searchFor(j, ignoreReservations)) != nil
	defer s.actOnGuarantee(j)()
	mightEvict := s.mightEvict(j)
	if !heldBack && s.blockingReservation(j) == nil {
		s.reserve(j)
	} else if hasQuota {
		s.reserveForReclaim(j)
	}
	if s.reserveQuota(j); heldBack || mightEvict {
		return shorter // A preemptor may find victims on the reserved nodes.
	}
	return nil
}

// grantRoom gives a job the room that a pass has found for it.
func (s *Scheduler) grantRoom(j *job, offers []offer, victims []*job) {
	s.assume(j, j.class.pickGPUs(offers), victims)
	j.guaranteed = slices.ContainsFunc(victims, j.displaces)
	s.updateGuaranteeEntry(j)
	s.updateBorrowers()
	j.grant.backfillLimit = s.backfillLimitOf(j)
	if s.blockingReservation(j) == nil && !s.behindQuotaReservation(j) {
		// It passed nobody, so it is first again if the grant is released.
		s.keepTurn(j)
	}
	s.useSpareRoom(j)
	s.useSpareQuota(j)
}

// moveToFreeRoom trades a grant that waits for others to stop for room that is free now.
// Victims that are not yet stopping are spared.
func (p *pass) moveToFreeRoom(j *job) {
	if status := j.grantStatus(); j.grant.settled || status.State != Pending || !status.Others || !p.hasQuota(j) || j.sharesVictims() {
		return
	}
	offers := p.findRoom(searchFor(j, honourReservations))
	if offers == nil {
		return
	}
	for _, on := range j.nodes {
		p.leaveToNextPass(on.node)
	}
	p.revoke(j)
	p.updateJob(j)
	p.grantRoom(j, offers, nil)
	p.again = true
}

// TakeNotifications returns what the next Outcome would have in Notify. Jobs with a grant come first, since GPUs wait for them.
func (s *Scheduler) TakeNotifications() []JobID {
	var granted, rest []JobID
	for _, j := range s.toNotify {
		j.notified = false
		switch {
		case s.jobs[j.key] != j:
		case j.granted():
			granted = append(granted, j.key.id)
		default:
			rest = append(rest, j.key.id)
		}
	}
	s.toNotify = nil
	return slices.Concat(granted, rest)
}
