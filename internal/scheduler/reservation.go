package scheduler

import (
	"slices"
	"time"
)

const (
	// maxReservations bounds the work of a pass. There is more than one only
	// where blocked jobs cannot use each other's nodes.
	maxReservations = 8
	// overdueFactor times its shortest forecast wait makes a blocked job overdue.
	overdueFactor = 3
)

// reservation keeps room for a blocked job from the jobs behind it. Each pass makes it anew.
type reservation struct {
	job   *job
	nodes []*reservedNode
	// window is how long another job may run and still use the room.
	window time.Duration
}

// reservedNode is a reservation's part of one node.
type reservedNode struct {
	reservation *reservation
	node        *node
	// spare is what the blocked job will not need when it starts.
	spare room
}

// blockedState is what a blocked job remembers from pass to pass.
//
// Wrong estimates could starve it: each backfilled job runs over and makes time for the next, or
// another node always looks sooner. Two rules stop that once it is overdue. Jobs that start no longer
// extend its window. And it changes nodes on an estimate only when its wait has doubled.
type blockedState struct {
	since, overdueAt instant
	// nodes are kept until keepUntil.
	nodes     []*node
	keepUntil instant
}

// reserve keeps the nodes that will be free soonest for a blocked job, unless a job ahead has reserved any that it could use.
func (s *Scheduler) reserve(j *job) {
	if len(s.reservations) == maxReservations || s.blockingReservation(j) != nil {
		return
	}
	if j.blocked == nil {
		j.blocked = &blockedState{since: s.now, overdueAt: never, keepUntil: already}
	}
	start, found := s.planReservation(j)
	if !found {
		return
	}
	b := j.blocked
	wait := min(max(start.at, s.now).since(b.since), anyLimit/overdueFactor)
	b.overdueAt, b.nodes = min(b.overdueAt, b.since.add(overdueFactor*wait)), nil

	r := &reservation{job: j}
	for _, part := range start.parts {
		n := part.node
		then := forecast{job: j}.roomAt(n, withEstimates, start.at)
		needed := j.class.roomNeeded(n, start.model, then, part.workers)
		n.reserved = &reservedNode{r, n, room{^needed.gpus, then.resources.minus(needed.resources)}}
		r.nodes, b.nodes = append(r.nodes, n.reserved), append(b.nodes, n)
		for _, on := range n.jobs {
			if e := on.job.release; on.job != j && e.tracked && e.at <= start.at && (e.known || e.since <= b.overdueAt) {
				r.window = max(r.window, e.at.since(s.now))
			}
		}
	}
	s.reservations = append(s.reservations, r)
	if r.keepsGPUsIdle() {
		s.keepTurn(j)
	}
}

// planReservation lets an overdue job trade its nodes only for ones that are free, or sure to be sooner.
func (s *Scheduler) planReservation(j *job) (plannedStart, bool) {
	b := j.blocked
	if s.now < b.keepUntil {
		if start, found := s.earliestStart(forecast{job: j, basis: limitsOnly, kept: b.nodes}); found {
			return start, true
		}
	}
	if s.now > b.overdueAt {
		b.keepUntil = s.now.add(s.now.since(b.since))
	}
	return s.earliestStart(forecast{job: j, basis: withEstimates})
}

// blockingReservation returns another job's reservation on nodes that this one could use.
func (s *Scheduler) blockingReservation(j *job) *reservation {
	for _, r := range s.reservations {
		if r.job != j && slices.ContainsFunc(r.nodes, func(rn *reservedNode) bool { return j.class.mayUse(rn.node) }) {
			return r
		}
	}
	return nil
}

func (r *reservation) keepsGPUsIdle() bool {
	return slices.ContainsFunc(r.nodes, func(rn *reservedNode) bool { return rn.node.free.gpus&^rn.spare.gpus != 0 })
}

func (s *Scheduler) reservedNodes(j *job) (names []string) {
	for _, r := range s.reservations {
		if r.job == j {
			for _, rn := range r.nodes {
				names = append(names, rn.node.name)
			}
		}
	}
	slices.Sort(names)
	return names
}

// takesReservedQuota reports whether starting the job would put a job with a
// reservation over their namespace's quota, and so cost it the reservation.
func (s *Scheduler) takesReservedQuota(j *job) bool {
	ns, more := j.subQueue.ns, j.growth()
	if more <= 0 || !ns.hasQuota {
		return false
	}
	for _, r := range s.reservations {
		if r.job != j && r.job.queued != nil && r.job.spec.Namespace == ns.name {
			more += max(r.job.growth(), 0)
		}
	}
	return !ns.allows(more)
}

// clearReservations ends the last pass's reservations, and returns their jobs.
func (s *Scheduler) clearReservations() (jobs []*job) {
	for _, r := range s.reservations {
		for _, rn := range r.nodes {
			rn.node.reserved = nil
		}
		jobs = append(jobs, r.job)
	}
	s.reservations = nil
	return jobs
}

// protectFromSmallerJobs is for jobs whose reservation has kept no GPU idle yet. They give
// way to fair share, but not to smaller jobs, which could take each GPU that comes free for ever.
func (s *Scheduler) protectFromSmallerJobs(jobs []*job) {
	for _, j := range jobs {
		passes := func(q *subQueue) bool {
			return q.key.priority == j.spec.Priority && q.class.totalGPUs() < j.class.totalGPUs() && entryOf(q.first()).Compare(entryOf(j)) < 0
		}
		if j.waiting() && j.turn.IsZero() && slices.ContainsFunc(s.subQueues, passes) {
			s.keepTurn(j)
		}
	}
}
