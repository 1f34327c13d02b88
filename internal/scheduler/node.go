package scheduler

import (
	"maps"
	"math/bits"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// maxGPUs is how many of a node's GPUs a gpu.Set can name.
const maxGPUs = 64

// node is a GPU node, or just the holds on a node that is not known as one.
type node struct {
	name    string
	tenants []*tenant
	// machine is nil unless SetNode has described the node.
	*machine
}

type machine struct {
	id      int
	version uint64
	// object has only what selectors and tolerations read.
	object *corev1.Node
	zone   string
	// closed is why nothing new may go here.
	closed      string
	allocatable load
	gpus        []gpu.Device
	positions   map[string]int
	allocator   *gpu.Allocator
	kinds       []kind
	all, usable gpu.Set

	// taken is what is held or granted, and free is the room that that leaves.
	taken gpu.Set
	free  room
	// reserved is the part that the current pass keeps for a blocked job.
	reserved      *share
	gained, stale bool
}

// kind is a node's cards of one model and size.
type kind struct {
	sample gpu.Device
	gpus   gpu.Set
}

// room is GPUs and other resources on one node.
type room struct {
	gpus gpu.Set
	load load
}

// SetNode adds or updates a GPU node.
func (s *Scheduler) SetNode(in Node) {
	n := s.node(in.Object.Name)
	gpus := in.GPUs[:min(len(in.GPUs), maxGPUs)]
	closed, allocatable := whyClosed(in), loadOf(amountsOf(in.Object.Status.Allocatable))
	if n.machine != nil && n.closed == closed && n.allocatable.equal(allocatable) && maps.Equal(n.object.Labels, in.Object.Labels) &&
		slices.EqualFunc(n.object.Spec.Taints, in.Object.Spec.Taints, sameTaint) && slices.EqualFunc(n.gpus, gpus, sameDevice) {
		return
	}
	s.retire(n)
	n.machine = &machine{
		id:      s.nodeIDs.take(),
		version: s.nextSerial(),
		object: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: n.name, Labels: maps.Clone(in.Object.Labels)},
			Spec:       corev1.NodeSpec{Taints: slices.Clone(in.Object.Spec.Taints)},
		},
		zone:        in.Object.Labels[corev1.LabelTopologyZone],
		closed:      closed,
		allocatable: allocatable,
	}
	n.install(slices.Clone(gpus))
	s.byName.ReplaceOrInsert(n)
	if closed != "" {
		s.closed.ReplaceOrInsert(n)
	}
	s.tally(n, 1)
	s.redescribed(n)
	s.gain(n)
}

// RemoveNode forgets a GPU node. Holds on it stay, and grants on it break.
func (s *Scheduler) RemoveNode(name string) {
	if n := s.nodes[name]; n != nil && n.machine != nil {
		s.retire(n)
		s.redescribed(n)
	}
}

func (s *Scheduler) node(name string) *node {
	n := s.nodes[name]
	if n == nil {
		n = &node{name: name}
		s.nodes[name] = n
	}
	return n
}

// retire takes the node's description out of every index.
func (s *Scheduler) retire(n *node) {
	if n.machine == nil {
		return
	}
	s.tally(n, -1)
	s.byName.Delete(n)
	s.closed.Delete(n)
	s.outlook.forget(n)
	s.nodeIDs.put(n.id)
	n.machine = nil
}

// redescribed finds every tenant's GPUs again, since a reboot may have reordered them.
func (s *Scheduler) redescribed(n *node) {
	for _, t := range n.tenants {
		t.held.gpus, t.granted.gpus = n.locate(t.heldNames), n.locate(t.grantedNames)
	}
	s.grown++
	s.shrunk++
	s.wake()
	s.refresh(n)
}

func (m *machine) install(gpus []gpu.Device) {
	m.gpus, m.allocator, m.positions = gpus, gpu.NewAllocator(gpus), make(map[string]int, len(gpus))
	for i, d := range gpus {
		if _, twice := m.positions[deviceName(d)]; twice {
			continue
		}
		m.positions[deviceName(d)] = i
		m.all |= 1 << i
		if d.Fault == "" {
			m.usable |= 1 << i
		}
		k := slices.IndexFunc(m.kinds, func(k kind) bool { return k.sample.Model == d.Model && k.sample.Memory == d.Memory })
		if k < 0 {
			k, m.kinds = len(m.kinds), append(m.kinds, kind{sample: d})
		}
		m.kinds[k].gpus |= 1 << i
	}
}

func deviceName(d gpu.Device) string { return strings.ToLower(d.UUID) }

// locate returns those of the named GPUs that the node has.
func (n *node) locate(names []string) (set gpu.Set) {
	if n.machine == nil {
		return 0
	}
	for _, name := range names {
		if i, ok := n.positions[name]; ok {
			set |= 1 << i
		}
	}
	return set
}

func (m *machine) devices(set gpu.Set) []gpu.Device {
	out := make([]gpu.Device, 0, set.Len())
	for ; set != 0; set &= set - 1 {
		out = append(out, m.gpus[bits.TrailingZeros64(uint64(set))])
	}
	return out
}

func (n *node) open() bool { return n.machine != nil && n.closed == "" }

func whyClosed(in Node) string {
	switch {
	case in.Closed != "":
		return in.Closed
	case in.Object.DeletionTimestamp != nil:
		return "is being deleted"
	case in.Object.Spec.Unschedulable:
		return "is cordoned"
	case !inventory.Ready(in.Object):
		return "is not ready"
	case len(in.GPUs) == 0:
		return "lists no GPUs"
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

// refresh brings all that derives from a node's tenants up to date.
func (s *Scheduler) refresh(n *node) {
	if n.machine != nil {
		before := n.free
		s.tally(n, -1)
		n.taken, n.free.load = 0, n.allocatable
		for _, t := range n.tenants {
			use := t.use()
			n.taken |= use.gpus
			n.free.load = n.free.load.minus(use.load)
		}
		n.free.gpus = n.usable &^ n.taken
		s.tally(n, 1)
		s.outlook.touch(n)
		if n.free.gpus&^before.gpus != 0 || n.free.load.exceeds(before.load) {
			s.gain(n)
		}
	}
	for _, t := range n.tenants {
		if t.workers > 0 {
			s.review(t)
		}
	}
	if n.machine == nil && len(n.tenants) == 0 {
		delete(s.nodes, n.name)
	}
}

// tally adds the node to the counts and to byFree, or with -1 takes it out.
func (s *Scheduler) tally(n *node, sign int) {
	s.held += sign * (n.taken & n.usable).Len()
	s.unhealthy += sign * (n.all &^ n.usable).Len()
	if !n.open() || n.free.gpus == 0 {
		return
	}
	s.free += sign * n.free.gpus.Len()
	if entry := (ranked{int64(n.free.gpus.Len()), n.name, n}); sign > 0 {
		s.byFree.ReplaceOrInsert(entry)
	} else {
		s.byFree.Delete(entry)
	}
}

// gain notes that a job which did not fit may now fit here.
func (s *Scheduler) gain(n *node) {
	if !n.open() || len(s.lines) == 0 {
		return
	}
	s.dirty = true
	if !n.gained {
		n.gained = true
		s.gained = append(s.gained, n)
	}
}
