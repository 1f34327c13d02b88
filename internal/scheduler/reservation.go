package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

const (
	// maxReservations bounds the work of a pass: so many jobs may reserve room, and as many a place among
	// other pods. More than one reserves room only where they cannot use each other's nodes.
	maxReservations = 8
	// overdueFactor times its shortest forecast wait makes a blocked job overdue.
	overdueFactor = 3
)

// reservationKind is what maxReservations counts by. Jobs without GPUs add nothing to a team's use,
// so they could stay ahead in the queue and take every reservation.
type reservationKind struct{ keepsRoom, withoutGPUs bool }

// reservation keeps nodes for a blocked job from the jobs behind it. Each pass makes it anew.
type reservation struct {
	job   *job
	class *requestClass
	// namespace and pods outlast the job's place in the queue.
	namespace string
	pods      []podGroup
	nodes     []*reservedNode
	window    window
	// keepsRoom is false while other jobs' pods would rule the job out even with all GPUs free.
	// Then the reservation only keeps more such pods away, and no GPU stands idle for it.
	keepsRoom bool
}

// reservedNode is a reservation's part of one node, for one set.
type reservedNode struct {
	reservation *reservation
	set         *setClass
	node        *node
	workers     int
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

func (s *Scheduler) blockedStateOf(j *job) *blockedState {
	if j.blocked == nil {
		j.blocked = &blockedState{since: s.now, overdueAt: never, keepUntil: already}
	}
	return j.blocked
}

// expectStart records a forecast, which may make the job overdue sooner.
func (s *Scheduler) expectStart(j *job, at instant) {
	b := s.blockedStateOf(j)
	wait := min(max(at, s.now).since(b.since), anyLimit/overdueFactor)
	b.overdueAt = min(b.overdueAt, b.since.add(overdueFactor*wait))
}

// reserve keeps the nodes that will be free soonest for a blocked job, of which no job ahead has reserved any that it could use.
//
// Where time limits promise a start, it keeps those nodes. If estimates point to sooner ones, it keeps both.
func (s *Scheduler) reserve(j *job) {
	if s.hasReservationLike(j) {
		return
	}
	keepsRoom := !s.ruledOutByPods(j)
	kind := reservationKind{keepsRoom: keepsRoom, withoutGPUs: j.class.totalGPUs() == 0}
	if s.reservingJobs[kind] == maxReservations {
		return
	}
	soonest, found := s.planReservation(j)
	if !found {
		return
	}
	s.reservingJobs[kind]++
	s.expectStart(j, soonest.at)
	s.announceTerms(j)

	var made []*reservation
	declared, isDeclared := s.earliestStart(forecast{job: j, basis: limitsOnly})
	if isDeclared {
		made = append(made, s.addReservation(j, declared, limitsOnly, keepsRoom))
	}
	if !isDeclared || soonest.at < declared.at {
		made = append(made, s.addReservation(j, soonest, withEstimates, keepsRoom))
	}
	j.blocked.nodes = nil
	for _, rn := range made[len(made)-1].nodes {
		j.blocked.nodes = append(j.blocked.nodes, rn.node)
	}
	if !keepsRoom || slices.ContainsFunc(made, (*reservation).keepsGPUsIdle) {
		s.keepTurn(j)
	}
}

func (s *Scheduler) hasReservationLike(j *job) bool {
	return slices.ContainsFunc(s.reservations, func(r *reservation) bool { return r.class.key == j.class.key && r.namespace == j.spec.Namespace })
}

func (s *Scheduler) addReservation(j *job, start plannedStart, b basis, keepsRoom bool) *reservation {
	r := &reservation{job: j, class: j.class, namespace: j.namespace, pods: j.pods, keepsRoom: keepsRoom, window: window{start.at.since(s.now), true}}
	taken := map[*node]room{}
	for _, part := range start.parts {
		n := part.node
		rn := &reservedNode{reservation: r, set: part.set, node: n, workers: part.workers}
		if r.nodes = append(r.nodes, rn); keepsRoom {
			then := forecast{job: j}.roomAt(n, b, start.at).minus(taken[n])
			needed := part.roomNeeded(then)
			taken[n] = taken[n].plus(needed)
			rn.spare, n.reserved = room{^needed.gpus, then.resources.minus(needed.resources)}, append(n.reserved, rn)
		}
	}
	if b == withEstimates {
		r.window = s.estimatedWindow(j, start.at, r.jobsOnNodes())
	}
	s.reservations = append(s.reservations, r)
	return r
}

// ruledOutByPods reports whether the pods that are there now would keep the job out even if they took no room.
func (s *Scheduler) ruledOutByPods(j *job) bool {
	return s.constraintsOf(j) != nil && s.findRoom(search{job: j, future: (*node).roomWhenEmpty}) == nil
}

// planReservation lets an overdue job trade its nodes only for ones that are free, or sure to be sooner.
func (s *Scheduler) planReservation(j *job) (plannedStart, bool) {
	b := s.blockedStateOf(j)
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

// blockingReservation returns another job's reservation on nodes that this one could use, or among pods that bear on it.
func (s *Scheduler) blockingReservation(j *job) *reservation {
	wanted := func(rn *reservedNode) bool {
		return (rn.set.GPUs > 0 || j.class.totalGPUs() == 0) && j.class.competesFor(rn.node)
	}
	for _, r := range s.reservations {
		if r.job != j && slices.ContainsFunc(r.nodes, wanted) && (r.keepsRoom || s.bearsOn(r.pods, j)) {
			return r
		}
	}
	return nil
}

// reservationInTheWay is for a job that is held back. Beside its blockingReservation, that may be by rules
// between pods that share no node, or by room that it or the job ahead wants for pods without GPUs.
func (s *Scheduler) reservationInTheWay(j *job) *reservation {
	if r := s.blockingReservation(j); r != nil {
		return r
	}
	usable := func(rn *reservedNode) bool {
		return slices.ContainsFunc(j.class.sets, func(set *setClass) bool { return set.mayUse(rn.node) })
	}
	for _, r := range s.reservations {
		if r.job != j && (s.bearsOn(r.pods, j) || r.keepsRoom && slices.ContainsFunc(r.nodes, usable)) {
			return r
		}
	}
	return nil
}

func (s *Scheduler) bearsOn(reserved []podGroup, j *job) bool {
	all := s.constraintsOf(j)
	return all != nil && slices.ContainsFunc(all.sets, func(c *constraints) bool {
		return slices.ContainsFunc(reserved, func(pods podGroup) bool { return s.relateToReserved(c, pods).matters() })
	})
}

// relateToReserved is relate for pods that may never come, so that nothing can rely on them. Their anti-affinity
// keeps other namespaces off their own nodes only. Otherwise one waiting job could empty a whole zone.
func (s *Scheduler) relateToReserved(c *constraints, reserved podGroup) relation {
	r := s.relate(c, reserved)
	if r.attracts = false; reserved.namespace != c.pods.namespace {
		r.avoidedBy = slices.DeleteFunc(r.avoidedBy, func(key string) bool { return key != corev1.LabelHostname })
	}
	return r
}

// reservedNeighbours are the workers of the jobs ahead that this one would still be there for.
func (s *Scheduler) reservedNeighbours(j *job, c *constraints) (neighbours []neighbour) {
	for _, r := range s.reservations {
		if r.job == j || !s.binds(r, j) {
			continue
		}
		for i, pods := range r.pods {
			relation := s.relateToReserved(c, pods)
			relation.spread = nil
			for _, rn := range r.nodes {
				if relation.matters() && rn.set.index == i && rn.node.object != nil {
					neighbours = append(neighbours, neighbour{relation: relation, job: r.job, node: rn.node, count: rn.workers})
				}
			}
		}
	}
	return neighbours
}

func (r *reservation) keepsGPUsIdle() bool {
	return r.keepsRoom && slices.ContainsFunc(r.nodes, func(rn *reservedNode) bool { return rn.node.free.gpus&^rn.spare.gpus != 0 })
}

func (r *reservation) jobsOnNodes() (jobs []*job) {
	for _, rn := range r.nodes {
		for _, on := range rn.node.jobs {
			jobs = append(jobs, on.job)
		}
	}
	return jobs
}

// reservedNodes names the nodes on which room is kept for the job.
func (s *Scheduler) reservedNodes(j *job) (names []string) {
	for _, r := range s.reservations {
		if r.job == j && r.keepsRoom {
			for _, rn := range r.nodes {
				names = append(names, rn.node.name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// clearReservations ends the last pass's reservations, and returns the jobs that had nodes.
func (s *Scheduler) clearReservations() (jobs []*job) {
	for _, r := range s.reservations {
		for _, rn := range r.nodes {
			rn.node.reserved = nil
		}
		jobs = append(jobs, r.job)
	}
	for _, ns := range s.reservingNamespaces {
		ns.reservations = nil
	}
	s.reservations, s.reservingNamespaces = nil, nil
	clear(s.reservingJobs)
	return slices.Compact(jobs)
}

// protectFromSmallerJobs is for jobs whose reservation has kept no GPU idle yet. They give
// way to fair share, but not to smaller jobs, which could take each GPU that comes free for ever.
func (s *Scheduler) protectFromSmallerJobs(jobs []*job) {
	for _, j := range jobs {
		passes := func(q *subQueue) bool {
			return q.key.priority == j.spec.Priority && q.class.totalGPUs() < j.class.totalGPUs() && compareInQueue(q.first, j) < 0
		}
		if j.waiting() && j.turn.IsZero() && slices.ContainsFunc(s.subQueues, passes) {
			s.keepTurn(j)
		}
	}
}
