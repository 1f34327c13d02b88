package scheduler

import (
	"math"
	"slices"
	"time"
)

const anyLimit = time.Duration(math.MaxInt64)

// Pass gives room to every job that can have it, in queue order, and decides
// reservations and evictions.
func (s *Scheduler) Pass(now time.Time) Outcome {
	s.now = instantOf(now)
	s.findVictimsOfRestored()
	s.protectFromSmallerJobs(s.clearReservations())
	for _, former := range s.formerGrants {
		s.regrant(former)
	}
	s.formerGrants = nil
	s.scheduleInOrder()
	s.updateWaits()

	s.dirty = false
	out := Outcome{Notify: s.takeNotifications()}
	if next := s.nextBackfillReview(); next != never {
		out.Next = next.time()
	}
	return out
}

// scheduleInOrder makes reservations on the way, so each binds only the jobs behind it.
func (s *Scheduler) scheduleInOrder() {
	heads := newOrdered[queueEntry]()
	for _, q := range s.subQueues {
		if s.stateOf(q) == eligible {
			heads.ReplaceOrInsert(entryOf(q.first()))
		}
	}
	for e, ok := heads.DeleteMin(); ok; e, ok = heads.DeleteMin() {
		j, ns := e.job, e.job.subQueue.ns
		if e.namespaceGPUs < ns.used {
			heads.ReplaceOrInsert(entryOf(j)) // Its namespace was given GPUs in this pass, so it moves back.
		} else if ns.allows(j.growth()) && !s.takesReservedQuota(j) {
			if next := s.schedule(j); next != nil {
				heads.ReplaceOrInsert(entryOf(next))
			}
		}
	}
}

// schedule grants or reserves room for a job. It returns the next job of its sub-queue that is worth trying.
func (s *Scheduler) schedule(j *job) *job {
	q := j.subQueue
	behind := q.next(j, anyLimit)
	if offers := s.findRoom(searchFor(j, honourReservations)); offers != nil {
		s.grantRoom(j, j.class.pickGPUs(offers))
		return behind
	}
	if s.preempt(j) {
		return behind
	}
	shorter := s.nextToBackfill(j)
	if len(s.reservations) > 0 && s.findRoom(searchFor(j, ignoreReservations)) != nil {
		return shorter
	}
	if s.reserve(j); q.key.mayPreempt && s.outranksAnyRun(j) {
		return shorter // It may find victims on the reserved nodes.
	}
	return nil
}

// grantRoom gives a job the room that a pass has found for it.
func (s *Scheduler) grantRoom(j *job, slots []Slot) {
	s.assume(j, slots)
	if s.blockingReservation(j) == nil {
		// It passed nobody, so it is first again if the grant is released.
		s.keepTurn(j)
	}
	s.useSpareRoom(j)
}

// takeNotifications lists jobs with a grant first, since GPUs wait for them.
func (s *Scheduler) takeNotifications() []JobID {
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
