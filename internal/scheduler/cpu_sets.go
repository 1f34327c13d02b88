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

// compareCPUOffers keeps off nodes with GPUs, and then off those with free ones, which would be left without CPU.
// It then takes the emptiest node, where it is least likely to lose a race with kube-scheduler.
func compareCPUOffers(a, b offer) int {
	x, y := a.node, b.node
	return cmp.Or(
		comparePreference(a, b), falseFirst(x.hasGPUs, y.hasGPUs), cmp.Compare(x.free.gpus.Len(), y.free.gpus.Len()),
		cmp.Compare(y.free.resources.of(corev1.ResourceCPU), x.free.resources.of(corev1.ResourceCPU)),
		cmp.Compare(y.free.resources.of(corev1.ResourcePods), x.free.resources.of(corev1.ResourcePods)),
		cmp.Compare(x.name, y.name),
	)
}

// cpuSetsHaveRoom reports whether each has it with no further eviction.
func (s *Scheduler) cpuSetsHaveRoom(j *job) bool {
	return !slices.ContainsFunc(j.class.sets, func(set *setClass) bool {
		q := search{job: j, set: set, reservations: honourReservations, gone: func(v *job) bool { return v == j && j.run != nil || v.leaving() }}
		return set.GPUs == 0 && workersOf(s.offersFor(q, false)) < set.Workers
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
