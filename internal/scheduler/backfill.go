package scheduler

import "time"

// Backfill lets a job use reserved room if it will have ended before that room
// is needed, or if it takes only what the blocked job will not need.

// endsInTime reports whether the job should be gone before the reservation's job can start.
func (s *Scheduler) endsInTime(j *job, r *reservation) bool {
	if j.spec.Limit > 0 {
		return j.spec.Limit <= r.window
	}
	estimate, ok := s.runtimes.total(j.class.totalGPUs())
	return ok && estimate < r.window
}

// spareIn returns the part of r that a job may take for as long as it likes. A
// job that replaces its workers may always stay in what it has.
func (rn *reservedNode) spareIn(r room, j *job) room {
	spare := rn.spare
	if on := j.on(rn.node); on != nil && j.run != nil {
		spare = room{spare.gpus | on.held.gpus, spare.resources.max(on.held.resources)}
	}
	return room{r.gpus & spare.gpus, r.resources.min(spare.resources)}
}

func (s *Scheduler) useSpareRoom(j *job) {
	for _, on := range j.nodes {
		if rn := on.node; on.hasGrant() && rn.reserved != nil && !s.endsInTime(j, rn.reserved.reservation) {
			rn.reserved.spare = rn.reserved.spare.minus(room{resources: on.granted.resources})
		}
	}
}

// nextToBackfill is for a job that found no room. Of those behind it
// in its sub-queue, only one that fits a window which it missed can do better.
func (s *Scheduler) nextToBackfill(j *job) *job {
	var longest time.Duration
	for _, r := range s.reservations {
		if r.window < j.spec.Limit {
			longest = max(longest, r.window)
		}
	}
	if longest == 0 {
		return nil
	}
	return j.subQueue.next(j, longest)
}

// nextBackfillReview returns when an estimate behind an idle reservation is renewed, which may widen its window.
func (s *Scheduler) nextBackfillReview() instant {
	next := never
	for _, r := range s.reservations {
		if !r.keepsGPUsIdle() {
			continue
		}
		for _, rn := range r.nodes {
			for _, on := range rn.node.jobs {
				if e := on.job.release; e.tracked && e.reviewAt > s.now {
					next = min(next, e.reviewAt)
				}
			}
		}
	}
	return next
}
