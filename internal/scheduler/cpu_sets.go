package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/google/btree"
	corev1 "k8s.io/api/core/v1"
)

// A set without GPUs may go to any node, and kube-scheduler binds it beside other pods. It evicts nobody.
// Nodes without GPUs cost a pass nothing while no such set waits.

// nodesFor returns the nodes that a set could ever use.
func (s *Scheduler) nodesFor(set *setClass) *btree.BTreeG[*node] {
	if set.GPUs == 0 {
		return s.allNodes
	}
	return s.byName
}

func (s *Scheduler) cpuSetsWait() bool { return s.cpuSubQueues > 0 }

// capacityVersionFor changes whenever the room for the class on an empty cluster may have.
func (s *Scheduler) capacityVersionFor(class *requestClass) uint64 {
	if class.hasCPUSet {
		return s.capacityVersion + s.cpuCapacityVersion
	}
	return s.capacityVersion
}

// cpuRank is a node's entry in the index forCPUSets. First come nodes without GPUs, and then those with the fewest free, since
// these would be left without CPU. Among equals the emptiest is first, where a race with kube-scheduler is least likely to be lost.
type cpuRank struct {
	hasGPUs           bool
	freeGPUs          int
	freeCPU, freePods int64
	node              *node
}

func (n *node) cpuRank() cpuRank {
	return cpuRank{n.hasGPUs, n.free.gpus.Len(), n.free.resources.of(corev1.ResourceCPU), n.free.resources.of(corev1.ResourcePods), n}
}

func (a cpuRank) Compare(b cpuRank) int {
	order := cmp.Or(falseFirst(a.hasGPUs, b.hasGPUs), cmp.Compare(a.freeGPUs, b.freeGPUs), cmp.Compare(b.freeCPU, a.freeCPU), cmp.Compare(b.freePods, a.freePods))
	if order != 0 {
		return order
	}
	return cmp.Compare(a.node.name, b.node.name)
}

// cpuOffers is offersFor a set without GPUs.
func (s *Scheduler) cpuOffers(q search, untilEnough bool) (offers []offer) {
	counted, workers := 0, 0
	nodes := func(yield func(*node) bool) { s.forCPUSets.Ascend(func(e cpuRank) bool { return yield(e.node) }) }
	if q.ignoresPacking {
		nodes = func(yield func(*node) bool) { s.allNodes.Ascend(yield) }
	}
	for n := range nodes {
		for offers = s.appendOffers(offers, q, n); counted < len(offers); counted++ {
			if offers[counted].isFirstChoice() {
				workers += offers[counted].workers
			}
		}
		if untilEnough && workers >= q.set.Workers {
			break
		}
	}
	slices.SortStableFunc(offers, comparePreference)
	return offers
}

// cpuSetsHaveRoom reports whether each has it with no further eviction.
func (s *Scheduler) cpuSetsHaveRoom(j *job) bool {
	return !slices.ContainsFunc(j.class.sets, func(set *setClass) bool {
		q := search{job: j, set: set, reservations: honourReservations, gone: func(v *job) bool { return v == j && j.run != nil || v.leaving() }}
		return set.GPUs == 0 && workersOf(s.cpuOffers(q, true)) < set.Workers
	})
}

// describeCPUShortfall is for a set without GPUs that has too little of this room. It names the node that comes nearest to one more worker.
func (s *Scheduler) describeCPUShortfall(set *setClass, roomOn func(*node) room) string {
	var roomiest *node
	var wanted, has amount
	workers := 0
	for n := range s.allNodes.Ascend {
		if !set.mayUse(n) {
			continue
		}
		r := roomOn(n)
		fit := set.workersIn(n, r, 0)
		workers += fit
		if w, h := r.resources.minus(set.requests.times(fit)).firstShortfall(set.requests); roomiest == nil || w == wanted && h.value > has.value {
			roomiest, wanted, has = n, w, h
		}
	}
	if roomiest == nil {
		return "no node accepts it"
	}
	cause := fmt.Sprintf("a worker requests %s, and the most left is %s, on %s", wanted, has.quantity(), roomiest.name)
	if set.Workers > 1 {
		return fmt.Sprintf("there is room for %d of the %d; %s", workers, set.Workers, cause)
	}
	return cause
}

// whyCPUSetIsTooLarge is for a set that some open nodes accept, and that does not fit them with no GPUJob there.
func (s *Scheduler) whyCPUSetIsTooLarge(set *setClass) *fitError {
	reason, brief, roomOn := ReasonTooLarge, "even the empty cluster has too little room", (*node).roomWithNoPods
	if s.capacity(set, set.mayUse, roomOn) >= set.Workers {
		reason, brief, roomOn = ReasonInsufficientResources, "pods that are not GPUJobs leave too little room", (*node).roomWhenEmpty
	}
	return &fitError{reason: reason, brief: brief, detailed: brief + ": " + s.describeCPUShortfall(set, roomOn)}
}
