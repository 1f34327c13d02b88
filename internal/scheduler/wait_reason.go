package scheduler

import (
	"fmt"
	"strings"

	"github.com/gpujob/gpujob/internal/display"
)

// The reasons of a Wait. docs/scheduling.md says what each means.
const (
	ReasonInsufficientGPUs      = "InsufficientGPUs"
	ReasonFragmented            = "Fragmented"
	ReasonInsufficientResources = "InsufficientResources"
	ReasonPodConflict           = "PodConflict"
	ReasonReserved              = "Reserved"
	ReasonInQueue               = "InQueue"
	ReasonQuotaExceeded         = "QuotaExceeded"
	ReasonNoMatchingNode        = "NoMatchingNode"
	ReasonNodesUnavailable      = "NodesUnavailable"
	ReasonTooLarge              = "TooLarge"
	ReasonHeldByOtherPods       = "HeldByOtherPods"
)

// briefWait is for the jobs behind the front. It has no figure that changes as jobs and nodes come and go.
func (s *Scheduler) briefWait(q *subQueue) Wait {
	state, j, ns := s.stateOf(q), q.first, q.ns
	switch {
	case state == unfit:
		return Wait{Reason: q.fitError.reason, Message: q.class.needs(q.fitError.brief)}
	case state == overQuota:
		i := j.shortOf(ns.leftWhenEmpty())
		if j.need[i] > ns.limits[i].Hard {
			return j.quotaWait(i, ", more than %s whole %s")
		}
		if ns.limits[i].Used > 0 {
			return j.quotaWait(i, "; the objects that exist leave too little of %s %s")
		}
		return j.quotaWait(i, "; what is not a running GPUJob leaves too little of %s %s")
	case state == waitsForQuota || q.wait.Reason == ReasonQuotaExceeded && q.key.only == nil:
		// A namespace at its quota dips under it each time that a job ends. That must not rewrite every status.
		for i, left := range ns.left(j) {
			if j.growth(i) > 0 && max(ns.wanted[i], j.need[i]) > left {
				return j.quotaWait(i, "; %s running and waiting jobs need more than its %s")
			}
		}
	}
	if q.wait.Reason == ReasonInQueue {
		return q.wait
	}
	return Wait{Reason: ReasonInQueue, Message: q.class.needs("waiting behind other jobs")}
}

// ExceedsWholeQuota reads the message of a ReasonQuotaExceeded. It reports whether no other job's end would help.
func ExceedsWholeQuota(message string) bool { return strings.Contains(message, " whole ") }

// quotaWait takes a format for whose the limit is, and the limit.
func (j *job) quotaWait(i int, format string) Wait {
	limit := j.subQueue.ns.limits[i]
	message := "needs " + limit.describe(j.need[i]) + fmt.Sprintf(format, limit.whose(), limit)
	if limit.isUserCap() && j.user == "" {
		message += "; all jobs that name no user count as one user's"
	}
	return Wait{Reason: ReasonQuotaExceeded, Message: message}
}

// detailedWait is for a job at the front, and has today's figures.
func (s *Scheduler) detailedWait(j *job) Wait {
	q, state := j.subQueue, s.stateOf(j.subQueue)
	switch s.selectKinds(j); state {
	case unfit:
		return Wait{Reason: q.fitError.reason, Message: j.class.needs(q.fitError.detailed)}
	case overQuota:
		return s.briefWait(q)
	case waitsForQuota:
		left := q.ns.left(j)
		i := j.shortOf(left)
		limit, holders := q.ns.limits[i], "jobs"
		if limit.Used+q.ns.byOthers[i] > 0 {
			holders = "jobs and pods"
		}
		return j.quotaWait(i, "; %s other "+holders+" hold "+limit.quantity(limit.Hard-left[i])+" of its %s")
	}
	reason, cause := s.whyNoRoom(j)
	if reason == ReasonInsufficientGPUs || reason == ReasonFragmented {
		if others := s.otherPodsOn(j.class.competesFor); others.Held > 0 {
			cause += "; " + describeOtherPods(others.Held)
		}
	}
	for kind := range j.closedByQuota().All() {
		cause += "; the namespace's quota keeps it off " + kind.String() + " nodes"
	}
	if closed := s.describeClosedNodes(s.setToExplain(j), namedNodes); closed != "" {
		cause += "; " + closed
	}
	return Wait{Reason: reason, Message: j.class.needs(cause + s.describeGuarantee(j)), ReservedNodes: s.reservedNodes(j)}
}

// describeGuarantee ends a message. It is empty for a team with no guarantee.
func (s *Scheduler) describeGuarantee(j *job) string {
	ns := j.subQueue.ns
	if !ns.guarantee.exists() || j.class.totalGPUs() == 0 {
		return ""
	}
	models := s.guaranteedModels(j)
	if models == nil {
		return fmt.Sprintf("; it does not fit what is left of its team's guarantee of %d, so it waits for spare GPUs", ns.team.GuaranteedGPUs())
	}
	const fits = "; it fits its team's guarantee"
	if !j.spec.SureToStart {
		return fits
	}
	q := search{job: j, future: func(n *node) room {
		return n.roomFor(j, func(v *job) bool { return v == j || v.leaving() || j.mayReclaim(v) })
	}}
	q.gone = j.mayReclaim
	j.class = j.class.onGuarantee(models)
	defer func() { j.class = j.class.onGuarantee(nil) }()
	if s.findRoom(q) == nil {
		return fits + ", but reclaiming other teams' borrowers would not make room"
	}
	return fits + ", and reclaims from borrowers once they have run for " + display.Duration(s.sharing.ReclaimAfter)
}

type freeRoom struct {
	// best is the node with the most free GPUs of one model.
	best *node
	most int
	// gpus and workers are of the model and kind of node that have most. Counting stops at what the job needs.
	gpus, workers int
	// anyWorkers is on all models and kinds together.
	anyWorkers int
	// noResources has the GPUs for one more worker, but only resourcesLeft of the rest.
	noResources   *node
	resourcesLeft resourceVector
	// noNVLink has the GPUs for one more worker, but not the links.
	noNVLink *node
}

func (s *Scheduler) freeRoomFor(q search) (sum freeRoom) {
	class := q.set
	gpusByPool, workersByPool := map[pool]int{}, map[pool]int{}
	add := func(n *node) {
		if !class.mayUse(n) {
			return
		}
		r := s.roomOn(q, n)
		for model, gpus := range class.models(n) {
			free, workers := (r.gpus & gpus).Len(), class.workersIn(n, r, gpus)
			p := pool{model: model, kind: n.kind}
			gpusByPool[p] += free
			workersByPool[p] += workers
			sum.anyWorkers += workers
			sum.gpus, sum.workers = max(sum.gpus, gpusByPool[p]), max(sum.workers, workersByPool[p])
			if free > sum.most || free == sum.most && free > 0 && n.name < sum.best.name {
				sum.best, sum.most = n, free
			}
			switch {
			case workers >= min(free/class.GPUs, class.Workers):
			case r.resources.fits(class.requests) > workers:
				sum.noNVLink = n
			case sum.noResources == nil:
				sum.noResources, sum.resourcesLeft = n, r.resources.minus(class.requests.times(workers))
			}
		}
	}
	for _, n := range q.extra {
		add(n)
	}
	s.byFree.Descend(func(e freeGPUs) bool {
		if _, own := q.preferred[e.node]; !own {
			add(e.node)
		}
		return sum.workers < class.Workers && (e.count >= class.GPUs || e.count > sum.most || sum.gpus < class.totalGPUs())
	})
	return sum
}

func (s *Scheduler) whyNoRoom(j *job) (reason, cause string) {
	q := searchFor(j, ignoreReservations)
	if len(j.class.sets) == 1 {
		return s.whyNoRoomForSet(q.forSet(j.class.sets[0]))
	}
	if s.findRoom(q) != nil {
		return s.whyHeldBack(j)
	}
	if set := s.blockedSet(q); set != nil {
		reason, cause = s.whyNoRoomForSet(q.forSet(set))
		return reason, set.about(cause)
	}
	if reason = ReasonInsufficientGPUs; len(j.class.gpuSets()) < 2 {
		reason = ReasonInsufficientResources
	}
	return reason, "there is room for " + s.describeRolesApart(j)
}

func (s *Scheduler) whyNoRoomForSet(q search) (reason, cause string) {
	class := q.set
	if class.GPUs == 0 {
		if workersOf(s.cpuOffers(q, true)) >= class.Workers {
			return s.whyRoomWillNotDo(q)
		}
		return ReasonInsufficientResources, s.describeCPUShortfall(class, func(n *node) room { return s.roomOn(q, n) })
	}
	free := s.freeRoomFor(q)
	partly := ""
	if class.Workers > 1 {
		partly = fmt.Sprintf("there is room for %d of the %d, and ", free.workers, class.Workers)
	}
	switch {
	case free.workers >= class.Workers:
		return s.whyRoomWillNotDo(q)
	case free.anyWorkers >= class.Workers && free.gpus < class.totalGPUs():
		return ReasonInsufficientGPUs, partly + "enough GPUs are free in total, but not " + s.describePool(class)
	case free.noResources != nil:
		wanted, has := free.resourcesLeft.firstShortfall(class.requests)
		return ReasonInsufficientResources, fmt.Sprintf("%s%s has the GPUs free but only %s of the %s that a worker requests", partly, free.noResources.name, has.quantity(), wanted)
	case free.noNVLink != nil:
		return ReasonFragmented, fmt.Sprintf("%s%s has the GPUs free, but NVLink does not join them all%s", partly, free.noNVLink.name, free.noNVLink.whyNoNVLink())
	case free.gpus == 0:
		return ReasonInsufficientGPUs, "none is free"
	case class.Workers > 1 && free.gpus >= class.totalGPUs():
		return ReasonFragmented, partly + "enough GPUs are free in total, but too few together on single nodes"
	case class.Workers > 1:
		return ReasonInsufficientGPUs, fmt.Sprintf("%sonly %d of %d GPUs are free", partly, free.gpus, class.totalGPUs())
	case free.gpus >= class.totalGPUs():
		return ReasonFragmented, fmt.Sprintf("enough are free in total, but on no single node: the most free is %d, on %s", free.most, free.best.name)
	}
	return ReasonInsufficientGPUs, fmt.Sprintf("the most free is %d, on %s", free.most, free.best.name)
}

// whyRoomWillNotDo is for a set that has enough free room, if any would do.
func (s *Scheduler) whyRoomWillNotDo(q search) (reason, cause string) {
	j, class := q.job, q.set
	if class.Within == "" && s.constraintsOf(j) == nil || s.findRoomForSet(q) != nil {
		return s.whyHeldBack(j)
	}
	offers, most := s.offersFor(q, false), 0
	for _, inPool := range class.pools(nil, offers) {
		most = max(most, workersOf(inPool))
	}
	if most < class.Workers {
		return ReasonFragmented, fmt.Sprintf("enough GPUs are free in total, but no %s has room for more than %d", class.Within, most)
	}
	most, broken := s.rulesFor(q).explain(offers)
	if class.GPUs == 0 {
		return ReasonPodConflict, "there is room, but " + broken.String()
	}
	if class.Workers > 1 {
		return ReasonPodConflict, fmt.Sprintf("there is room for %d of the %d; the GPUs for more are free, but %s", most, class.Workers, broken)
	}
	return ReasonPodConflict, "the GPUs are free, but " + broken.String()
}

func (s *Scheduler) whyHeldBack(j *job) (reason, cause string) {
	r := s.reservationInTheWay(j)
	switch held, i := s.quotaHeldFrom(j); {
	case held != nil:
		return ReasonReserved, fmt.Sprintf("what is left of %s %s is held for a job ahead of it", j.subQueue.ns.limits[i].whose(), j.subQueue.ns.limits[i])
	case s.owesQuota(j):
		return ReasonReserved, "the quota that it frees goes first to a job ahead of it"
	case r == nil || r.job.queued == nil:
		return ReasonInQueue, "there is room, and it is about to be tried"
	}
	ahead := "a job of another namespace"
	if r.job.spec.Namespace == j.spec.Namespace {
		ahead = "job " + r.job.spec.Name
	}
	cause = fmt.Sprintf("the free GPUs are held for %s, which is ahead of it and needs %d", ahead, r.job.class.totalGPUs())
	if s.blockingReservation(j) != r || j.class.totalGPUs() == 0 {
		cause = fmt.Sprintf("the free room is held for %s, which is ahead of it", ahead)
	}
	if s.bearsOn(r.pods, j) {
		cause = fmt.Sprintf("its pods would be in the way of %s, which is ahead of it", ahead)
	}
	if j.spec.Limit == 0 {
		cause += "; a short timeLimitSeconds may let this job start first"
	}
	return ReasonReserved, cause
}
