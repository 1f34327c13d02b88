package scheduler

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// On a shared node kube-scheduler places other pods too, and knows nothing of grants and reservations.

// HasSharedNodes reports whether any node with GPUs is shared.
func (s *Scheduler) HasSharedNodes() bool { return s.kindsPresent()&^inventory.Exclusive.Set() != 0 }

// NodesToTaint returns the shared nodes that other pods must be kept off. These are reserved,
// or granted to a job that waits for pods to stop there or has just lost a race.
func (s *Scheduler) NodesToTaint() sets.Set[string] {
	names := sets.New(s.reservedShared...)
	for j := range s.granted.Ascend {
		if !j.grant.kind.Shared() {
			continue
		}
		if state := j.grantStatus().State; state == Pending || state == Ready && j.spec.LostRace {
			for _, slot := range j.grant.slots {
				names.Insert(slot.Node)
			}
		}
	}
	return names
}

// WorkersAreComing reports whether a shared node has room that is given to workers which are not yet bound.
// A taint that is there must stay until they are, or the pods that it held back would get in first.
func (s *Scheduler) WorkersAreComing(node string) bool {
	n := s.nodes[node]
	return n != nil && n.kind.Shared() && slices.ContainsFunc(n.jobs, func(on *jobOnNode) bool { return on.hasGrant() || on.hasUnboundPods() })
}

func (on *jobOnNode) hasUnboundPods() bool {
	for _, h := range on.holds {
		if h.unbound {
			return true
		}
	}
	return false
}

// recordReservedShared ends a pass. The reservations themselves are missing while the next one is paused.
func (s *Scheduler) recordReservedShared() {
	s.reservedShared = nil
	for _, r := range s.reservations {
		for _, rn := range r.nodes {
			if r.keepsRoom && rn.node.kind.Shared() {
				s.reservedShared = append(s.reservedShared, rn.node.name)
			}
		}
	}
}

// LostNodes names the shared nodes on which other pods have the room of the job's unbound workers.
func (s *Scheduler) LostNodes(id JobID) (names []string) {
	if j := s.jobs[jobKey{id: id}]; j != nil {
		for _, on := range j.nodes {
			if on.lostRace() {
				names = append(names, on.node.name)
			}
		}
	}
	return names
}

func (on *jobOnNode) lostRace() bool {
	if !on.node.kind.Shared() || !on.hasUnboundPods() {
		return false
	}
	fitsBeside := func(otherPods bool) bool {
		left := on.node.roomWithNoPods()
		for _, other := range on.node.jobs {
			if other != on && (otherPods || other.job.key.id != "") {
				left.subtract(other.held)
			}
		}
		return on.held.gpus&on.node.usable&^left.gpus == 0 && left.resources.fits(on.held.resources) > 0
	}
	// If the node itself has shrunk, no pod is to blame.
	return !fitsBeside(true) && fitsBeside(false)
}

func (s *Scheduler) notifyOfLostRaces(n *node) {
	for _, on := range n.jobs {
		if on.lostRace() {
			s.notify(on.job)
		}
	}
}

// InUse reports whether any GPU of the node is held or granted.
func (s *Scheduler) InUse(node string) bool {
	n := s.nodes[node]
	return n != nil && slices.ContainsFunc(n.jobs, func(on *jobOnNode) bool { return on.heldCount > 0 || on.hasGrant() })
}

// OtherPods counts, by shared node, the GPUs that belong to no GPUJob.
func (s *Scheduler) OtherPods() map[string]inventory.OtherPods {
	all := map[string]inventory.OtherPods{}
	for n := range s.byName.Ascend {
		if others := n.otherPods(); others.Held > 0 {
			all[n.name] = others
		}
	}
	return all
}

func (n *node) otherPods() inventory.OtherPods {
	var held, staying gpu.Set
	for _, on := range n.jobs {
		if on.job.key.id != "" || !n.kind.Shared() {
			continue
		}
		if held |= on.held.gpus; on.job.key.stays {
			staying |= on.held.gpus
		}
	}
	return inventory.OtherPods{Held: held.Len(), Staying: staying.Len()}
}

// otherPodsOn sums over the nodes that the class may use.
func (s *Scheduler) otherPodsOn(class *requestClass) (sum inventory.OtherPods) {
	if !s.HasSharedNodes() {
		return sum
	}
	for n := range s.byName.Ascend {
		if others := n.otherPods(); others.Held > 0 && class.mayUse(n) {
			sum.Held, sum.Staying = sum.Held+others.Held, sum.Staying+others.Staying
		}
	}
	return sum
}

func describeOtherPods(gpus int) string {
	if gpus == 1 {
		return "1 is held by a pod that is not a GPUJob"
	}
	return fmt.Sprintf("%d are held by pods that are not GPUJobs", gpus)
}

// roomWithoutGPUPods is roomWhenEmpty if the pods with GPUs that always restart were gone too.
func (n *node) roomWithoutGPUPods() room {
	r := n.roomWithNoPods()
	for _, on := range n.jobs {
		if on.job.isOtherPods() && !on.job.key.hasGPUs {
			r.subtract(on.held)
		}
	}
	return r
}
