package scheduler

import (
	"maps"
	"math/bits"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/topology"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// maxGPUs is how many of a node's GPUs a gpu.Set can name.
const maxGPUs = 64

// node is a node, or only the holds on one that is not known.
type node struct {
	name string
	jobs []*jobOnNode
	nodeInfo

	// reserved has the parts that the latest pass keeps for blocked jobs.
	reserved    []*reservedNode
	freedInPass bool
}

// nodeInfo is zero unless SetNode has described the node. One without GPUs has no kind, path or domains.
type nodeInfo struct {
	// object has only what selectors and tolerations read.
	object  *corev1.Node
	hasGPUs bool
	kind    inventory.Kind
	path    topology.Path
	domains [topology.Levels]*domain
	// volumes are the free PersistentVolumes that it can use, by name.
	volumes []*corev1.PersistentVolume
	// closed and unavailable are as in Node.
	closed, unavailable string
	allocatable         resourceVector
	gpus                []gpu.Device
	// positions gives each device's bit in a gpu.Set, by name.
	positions   map[string]int
	allocator   *gpu.Allocator
	groups      []deviceGroup
	all, usable gpu.Set

	// taken is what is held or granted, and free is the room that is left.
	taken gpu.Set
	free  room
}

// deviceGroup is a node's GPUs of one model and memory size.
type deviceGroup struct {
	sample gpu.Device
	gpus   gpu.Set
}

// freeGPUs is a node's entry in the index byFree, which has the fullest nodes first.
type freeGPUs struct {
	count int
	name  string
	node  *node
}

func (a freeGPUs) less(b freeGPUs) bool {
	return a.count < b.count || a.count == b.count && a.name < b.name
}

// SetNode returns the node's former Closed.
func (s *Scheduler) SetNode(in Node) (wasClosed string) {
	n := s.node(in.Object.Name)
	wasClosed = n.closed
	info := nodeInfo{unavailable: in.Unavailable, allocatable: vectorOf(AmountsOf(in.Object.Status.Allocatable))}
	gpus := in.GPUs[:min(len(in.GPUs), maxGPUs)]
	if len(gpus) > 0 {
		info.hasGPUs, info.kind, info.closed = true, in.Kind, in.Closed
	}
	// The taint of a reservation is for other pods.
	taints := slices.DeleteFunc(slices.Clone(in.Object.Spec.Taints), inventory.IsReservedTaint)
	if n.object != nil && n.kind == info.kind && n.closed == info.closed && n.unavailable == info.unavailable &&
		slices.Equal(n.allocatable, info.allocatable) && maps.Equal(n.object.Labels, in.Object.Labels) &&
		slices.EqualFunc(n.object.Spec.Taints, taints, sameTaint) && slices.EqualFunc(n.gpus, gpus, sameDevice) {
		return wasClosed
	}
	info.object = &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.name, Labels: maps.Clone(in.Object.Labels)},
		Spec:       corev1.NodeSpec{Taints: taints},
	}
	if info.hasGPUs {
		info.path = topology.PathOf(in.Object.Labels, s.networkLabels)
		info.setGPUs(slices.Clone(gpus))
	}
	s.setNodeInfo(n, info)
	return wasClosed
}

// RemoveNode forgets a node. Holds on it stay, and grants on it break.
func (s *Scheduler) RemoveNode(name string) {
	if n := s.nodes[name]; n != nil && n.object != nil {
		s.setNodeInfo(n, nodeInfo{})
	}
}

func (s *Scheduler) node(name string) *node {
	if s.nodes[name] == nil {
		s.nodes[name] = &node{name: name}
	}
	return s.nodes[name]
}

func (s *Scheduler) setNodeInfo(n *node, info nodeInfo) {
	s.forCPUSets.Delete(n.cpuRank())
	if n.hasGPUs || info.hasGPUs {
		s.capacityVersion++
		s.nodesChangedAt = s.capacityVersion
		s.requestPass()
	} else if s.cpuCapacityVersion++; s.cpuSetsWait() {
		s.requestPass()
	}
	if n.hasGPUs {
		s.byFree.Delete(n.freeEntry())
		s.byName.Delete(n)
		s.closed.Delete(n)
		s.leaveDomains(n)
		s.countNode(n, -1)
	}
	if n.nodeInfo = info; n.hasGPUs {
		s.byName.ReplaceOrInsert(n)
		s.joinDomains(n)
		s.countNode(n, 1)
	}
	if s.allNodes.Delete(n); n.object != nil {
		s.allNodes.ReplaceOrInsert(n)
		for _, volume := range s.freeVolumes {
			n.offerVolume(volume)
		}
	}
	if n.closed != "" {
		s.closed.ReplaceOrInsert(n)
	}
	// Every job's GPUs are found again, since a reboot may have reordered them.
	for _, on := range n.jobs {
		on.sumHolds()
		s.releases.track(on.job) // Whether other pods are taken to end depends on the kind.
		if n.kind != inventory.Counted {
			on.granted.gpus = n.locate(on.grantedNames)
		}
	}
	s.forgetConstraints()
	s.updateNode(n)
	for _, on := range n.jobs {
		s.updateGuaranteeEntry(on.job) // Its model may be known only now.
	}
}

func (s *Scheduler) countNode(n *node, sign int) {
	s.nodesOfKind[n.kind] += sign
	for _, g := range n.groups {
		if s.gpusOfModel[g.sample.Model] += sign * g.gpus.Len(); s.gpusOfModel[g.sample.Model] == 0 {
			delete(s.gpusOfModel, g.sample.Model)
		}
	}
}

func (s *Scheduler) updateNode(n *node) {
	before := n.free
	s.forCPUSets.Delete(n.cpuRank())
	s.byFree.Delete(n.freeEntry())
	n.countInDomains(-1)
	if n.kind == inventory.Counted {
		n.assignPositions()
	}
	n.taken, n.free = 0, n.roomWithNoPods()
	for _, on := range n.jobs {
		used := on.used()
		n.taken |= used.gpus
		n.free.subtract(used)
		if on.hasGrant() {
			s.updateGrantState(on)
		}
	}
	if n.countInDomains(1); n.object != nil {
		s.forCPUSets.ReplaceOrInsert(n.cpuRank())
	}
	if n.open() && n.free.gpus != 0 {
		s.byFree.ReplaceOrInsert(n.freeEntry())
	}
	if (n.open() || s.cpuSetsWait()) && (n.free.gpus&^before.gpus != 0 || n.free.resources.exceeds(before.resources)) {
		s.roomFreed(n)
	}
	if n.object == nil && len(n.jobs) == 0 {
		delete(s.nodes, n.name)
	}
}

func (s *Scheduler) roomFreed(n *node) {
	if s.requestPass(); s.paused {
		s.leaveToNextPass(n)
	}
}

func (n *node) freeEntry() freeGPUs { return freeGPUs{n.free.gpus.Len(), n.name, n} }

func (n *node) open() bool { return n.hasGPUs && n.closed == "" }

func (n *nodeInfo) setGPUs(gpus []gpu.Device) {
	n.gpus, n.allocator, n.positions = gpus, gpu.NewAllocator(gpus), make(map[string]int, len(gpus))
	for i, d := range gpus {
		if _, twice := n.positions[n.nameOf(d)]; twice {
			continue
		}
		if n.kind != inventory.Counted {
			n.positions[n.nameOf(d)] = i
		}
		n.all |= 1 << i
		if d.Fault == "" {
			n.usable |= 1 << i
		}
		k := slices.IndexFunc(n.groups, func(g deviceGroup) bool { return g.sample.Model == d.Model && g.sample.Memory == d.Memory })
		if k < 0 {
			k, n.groups = len(n.groups), append(n.groups, deviceGroup{sample: d})
		}
		n.groups[k].gpus |= 1 << i
	}
}

func (n *nodeInfo) nameOf(d gpu.Device) string { return inventory.NameOn(n.kind, d.UUID, d.Index) }

func (n *node) locate(names []string) (set gpu.Set) {
	for _, name := range names {
		if i, ok := n.positions[name]; ok {
			set |= 1 << i
		}
	}
	return set
}

func (n *node) locateSlot(slot Slot) gpu.Set {
	set := slot.positions
	for _, d := range slot.GPUs {
		set |= n.locate([]string{n.nameOf(d)})
	}
	return set
}

func (n *nodeInfo) devices(set gpu.Set) []gpu.Device {
	out := make([]gpu.Device, 0, set.Len())
	for ; set != 0; set &= set - 1 {
		out = append(out, n.gpus[bits.TrailingZeros64(uint64(set))])
	}
	return out
}

// modelOf takes GPUs of one model. A counted node has only one, so there the set may be empty.
func (n *nodeInfo) modelOf(set gpu.Set) string {
	for _, g := range n.groups {
		if g.gpus&set != 0 || n.kind == inventory.Counted {
			return g.sample.Model
		}
	}
	return ""
}

func sameTaint(a, b corev1.Taint) bool {
	return a.Key == b.Key && a.Value == b.Value && a.Effect == b.Effect
}

func sameDevice(a, b gpu.Device) bool {
	return a.UUID == b.UUID && a.Index == b.Index && a.Model == b.Model && a.Memory == b.Memory &&
		a.NUMA == b.NUMA && a.Fault == b.Fault && slices.Equal(a.Links, b.Links)
}
