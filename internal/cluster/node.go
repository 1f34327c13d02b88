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
)

// GPUs returns the GPUs that the agent publishes for a node, with an admin's cordons marked as faults.
func (c *Cache) GPUs(node *corev1.Node) []gpu.Device {
	return inventory.WithCordons(node, inventory.Decode(node.Name, c.slicesOn(node.Name)))
}

func (c *Cache) slicesOn(node string) []*resourcev1.ResourceSlice {
	return byIndex[*resourcev1.ResourceSlice](c, byNode, node)
}

// ClosedReason says why no new job may go to a node, worded to follow its name. It is empty for an open node.
func (c *Cache) ClosedReason(node *corev1.Node) string {
	switch other := c.OtherGPUManager(node); {
	case other != "":
		return other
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

// OtherGPUManager says how something other than gpujob hands out the node's GPUs,
// worded to follow its name. It is empty if nothing does.
func (c *Cache) OtherGPUManager(node *corev1.Node) string {
	switch offered := node.Status.Allocatable[inventory.NVIDIAResource]; {
	case offered.Sign() > 0:
		return "also offers " + inventory.NVIDIAResource
	case slices.ContainsFunc(c.slicesOn(node.Name), func(s *resourcev1.ResourceSlice) bool { return s.Spec.Driver == inventory.NVIDIADriver }):
		return "also offers GPUs through the DRA driver " + inventory.NVIDIADriver
	case slices.ContainsFunc(c.podsClosing(node), requestsNVIDIAResource):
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
	requested := requestsOf(pod)[inventory.NVIDIAResource]
	return requested.Sign() > 0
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
