package cluster

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// The reasons for a closed node that callers tell apart.
const (
	ClosedByDevicePluginPod = "runs a pod that requests " + inventory.NVIDIAResource
	ClosedDrained           = "is drained"
	ClosedCordoned          = "is cordoned"
	ClosedTurningShared     = "is turning from exclusive to shared, and waits until no pod has a GPU there"
	ClosedTurningExclusive  = "is turning from shared to exclusive, and waits until no pod has a GPU there"
)

// KindOf goes by the labels, except that an agent's node is of the kind that the agent says.
func (c *Cache) KindOf(node *corev1.Node) inventory.Kind {
	published := c.slicesOn(node.Name)
	if inventory.LabelledShared(node) && !inventory.Enabled(node) {
		if hasDriver(published, inventory.NVIDIADriver) {
			return inventory.SharedNVIDIA
		}
		return inventory.Counted
	}
	if mode, known := inventory.ModeOf(node.Name, published); mode.Shared || !known && inventory.LabelledShared(node) {
		return inventory.SharedAgent
	}
	return inventory.Exclusive
}

func hasDriver(published []*inventory.Slice, driver string) bool {
	return slices.ContainsFunc(published, func(s *inventory.Slice) bool { return s.Driver == driver })
}

// GPUs returns the GPUs that a node offers to gpujob, with an admin's cordons marked as faults.
func (c *Cache) GPUs(node *corev1.Node) []gpu.Device {
	kind := c.KindOf(node)
	if kind == inventory.Counted {
		return inventory.CountedGPUs(node)
	}
	return inventory.WithCordons(node, inventory.GPUsOf(node.Name, kind, c.slicesOn(node.Name)))
}

// ModeOf is the zero value for a node with no agent.
func (c *Cache) ModeOf(node string) inventory.Mode {
	mode, _ := inventory.ModeOf(node, c.slicesOn(node))
	return mode
}

// ChangingNodes lists the nodes whose agent waits for them to be empty.
func (c *Cache) ChangingNodes() (nodes []*corev1.Node) {
	for _, name := range slices.Sorted(slices.Values(c.indexers[Slices].ListIndexFuncValues(byChangingNode))) {
		if node := c.Node(name); node != nil && c.ModeOf(name).Change != "" {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func nodeChangedBy(slice *inventory.Slice) string {
	if slice.Mode != nil && slice.Mode.Change != "" {
		return slice.Pool.Name
	}
	return ""
}

// TaintedNodes names the nodes that have the taint of a reservation.
func (c *Cache) TaintedNodes() []string { return c.indexers[Nodes].ListIndexFuncValues(byTaintedNode) }

func nameIfTainted(node *corev1.Node) string {
	if slices.ContainsFunc(node.Spec.Taints, inventory.IsReservedTaint) {
		return node.Name
	}
	return ""
}

// slicesOn cannot use byIndex, which finds the indexer by the type that it holds.
func (c *Cache) slicesOn(node string) []*inventory.Slice {
	found, _ := c.indexers[Slices].ByIndex(byNode, node) // The index exists.
	return sorted[*inventory.Slice](found)
}

// ClosedReason says why no new worker with GPUs may go to a node, worded to follow its name. It is empty for an open node.
func (c *Cache) ClosedReason(node *corev1.Node) string {
	kind := c.KindOf(node)
	changing := kind.Driver() == inventory.Driver && (kind.Shared() != inventory.LabelledShared(node) || c.ModeOf(node.Name).Change != "")
	switch other := c.OtherGPUManager(node); {
	case other != "":
		return other
	case changing && kind.Shared():
		return ClosedTurningExclusive
	case changing:
		return ClosedTurningShared
	case kind == inventory.Counted && inventory.SharingStrategy(node) != "":
		return "has GPUs that are " + inventory.SharingStrategy(node) + ", and a worker needs whole ones"
	}
	return c.UnavailableReason(node)
}

// UnavailableReason is ClosedReason for a worker without GPUs.
func (c *Cache) UnavailableReason(node *corev1.Node) string {
	switch {
	case inventory.Drained(node):
		return ClosedDrained
	case slices.ContainsFunc(c.podsClosing(node), podset.Abandoned):
		return "still has a pod from when it was lost"
	case podset.Deleting(node):
		return "is being deleted"
	case node.Spec.Unschedulable:
		return ClosedCordoned
	case !inventory.Ready(node):
		return "is not ready"
	}
	return ""
}

// OtherGPUManager says how something other than the allocator of the node's kind hands
// out its GPUs, or still has some. It is worded to follow the node's name, and is empty if nothing does.
func (c *Cache) OtherGPUManager(node *corev1.Node) string {
	kind, published := c.KindOf(node), c.slicesOn(node.Name)
	if kind != inventory.Counted && inventory.AllocatableGPUs(node) > 0 {
		return "also offers " + inventory.NVIDIAResource
	}
	for _, driver := range []string{inventory.NVIDIADriver, inventory.Driver} {
		switch {
		case driver == kind.Driver():
		case hasDriver(published, driver):
			return "also offers GPUs through the DRA driver " + driver
		case slices.ContainsFunc(c.ClaimsOn(node.Name), func(claim *resourcev1.ResourceClaim) bool { return inventory.ClaimedFrom(claim) == driver }):
			return "still has claims on GPUs of the DRA driver " + driver
		}
	}
	if kind != inventory.Counted && slices.ContainsFunc(c.podsClosing(node), requestsNVIDIAResource) {
		return ClosedByDevicePluginPod
	}
	return ""
}

func (c *Cache) podsClosing(node *corev1.Node) []*corev1.Pod {
	return byIndex[*corev1.Pod](c, byClosedNode, node.Name)
}

// nodeClosedBy returns the pod's node if the pod may be using GPUs that no claim records.
func nodeClosedBy(pod *corev1.Pod) string {
	if podset.Live(pod) && (podset.Abandoned(pod) || requestsNVIDIAResource(pod)) {
		return pod.Spec.NodeName
	}
	return ""
}

func requestsNVIDIAResource(pod *corev1.Pod) bool {
	return CountedGPUsOf(pod) > 0
}

// ReadinessChanged is since when the node has been ready, or not ready.
func ReadinessChanged(node *corev1.Node) time.Time {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && !condition.LastTransitionTime.IsZero() {
			return condition.LastTransitionTime.Time
		}
	}
	return node.CreationTimestamp.Time
}

func (c *Cache) AllNodes() []*corev1.Node { return list[*corev1.Node](c) }

func (c *Cache) DevicePluginPodsOn(node *corev1.Node) []*corev1.Pod {
	return slices.DeleteFunc(c.podsClosing(node), func(pod *corev1.Pod) bool { return !requestsNVIDIAResource(pod) })
}
