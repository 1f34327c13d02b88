package inventory

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/pkg/gpu"
)

// This file reads what NVIDIA's device plugin and DRA driver publish.

const (
	// NVIDIADriver and NVIDIAResource are how NVIDIA's own plugins offer GPUs.
	NVIDIADriver   = "gpu.nvidia.com"
	NVIDIAResource = "nvidia.com/gpu"

	CountedQuotaKey = corev1.DefaultResourceRequestsPrefix + NVIDIAResource
	NVIDIAQuotaKey  = NVIDIADriver + deviceClassQuotaSuffix

	// MaxCounted is as many GPUs as a gpu.Set can name.
	MaxCounted = 64
)

const productLabel = "nvidia.com/gpu.product"

// modelLabels and memoryLabels are NVIDIA's, and then those of clouds that lack them. Memory is in MiB.
var (
	cloudModelLabels = []string{
		"cloud.google.com/gke-accelerator", "k8s.amazonaws.com/accelerator", "karpenter.k8s.aws/instance-gpu-name", "eks.amazonaws.com/instance-gpu-name",
	}
	modelLabels  = slices.Concat([]string{productLabel}, cloudModelLabels)
	memoryLabels = []string{"nvidia.com/gpu.memory", "karpenter.k8s.aws/instance-gpu-memory", "eks.amazonaws.com/instance-gpu-memory"}
)

// PoolLabel returns a label that only nodes with the same GPUs have, or nothing. NVIDIA's
// comes last, because it is set after the boot and an autoscaler may not know of it.
func PoolLabel(node *corev1.Node) (key, value string) {
	return firstLabel(node, slices.Concat(cloudModelLabels, []string{corev1.LabelInstanceTypeStable, productLabel}))
}

func firstLabel(node *corev1.Node, keys []string) (key, value string) {
	for _, key := range keys {
		if value := node.Labels[key]; value != "" {
			return key, value
		}
	}
	return "", ""
}

// AllocatableGPUs is how many healthy GPUs the device plugin reports.
func AllocatableGPUs(node *corev1.Node) int { return countOf(node.Status.Allocatable) }

func countOf(list corev1.ResourceList) int {
	amount := list[NVIDIAResource]
	return int(min(max(amount.Value(), 0), MaxCounted))
}

// CountedGPUs returns a device with no UUID for each GPU of the device plugin's. The unhealthy ones come last.
func CountedGPUs(node *corev1.Node) []gpu.Device {
	_, model := firstLabel(node, modelLabels)
	_, memory := firstLabel(node, memoryLabels)
	mebibytes, _ := strconv.ParseUint(memory, 10, 31) // 0 is for unknown.
	healthy := AllocatableGPUs(node)
	devices := make([]gpu.Device, max(countOf(node.Status.Capacity), healthy))
	for i := range devices {
		// A label cannot hold the spaces of the model's name.
		devices[i] = gpu.Device{Index: i, Model: strings.ReplaceAll(model, "-", " "), Memory: int64(mebibytes) << 20, NUMA: -1}
		if i >= healthy {
			devices[i].Fault = "the device plugin does not offer it"
		}
	}
	return devices
}

// SharingStrategy says how the device plugin offers parts of GPUs as whole ones, or is empty.
func SharingStrategy(node *corev1.Node) string {
	_, model := firstLabel(node, modelLabels)
	replicas, _ := strconv.Atoi(node.Labels["nvidia.com/gpu.replicas"])
	switch {
	case replicas > 1 || strings.HasSuffix(model, "-SHARED") || node.Labels["cloud.google.com/gke-gpu-sharing-strategy"] != "":
		return "time-sliced"
	case strings.Contains(model, "-MIG-") || node.Labels["cloud.google.com/gke-gpu-partition-size"] != "":
		return "divided by MIG"
	}
	return ""
}

// decodeNVIDIADevice accepts whole GPUs only. The driver publishes no links, and the index is the number in the device's name.
func decodeNVIDIADevice(in *resourcev1.Device) (gpu.Device, bool) {
	number, named := strings.CutPrefix(in.Name, "gpu-")
	index, err := strconv.ParseUint(number, 10, 16)
	uuid, memory := ptr.Deref(in.Attributes["uuid"].StringValue, ""), in.Capacity["memory"].Value
	d := gpu.Device{UUID: uuid, Index: int(index), Model: ptr.Deref(in.Attributes["productName"].StringValue, ""), Memory: memory.Value(), NUMA: -1}
	if i := slices.IndexFunc(in.Taints, func(t resourcev1.DeviceTaint) bool { return t.Effect != resourcev1.DeviceTaintEffectNone }); i >= 0 {
		d.Fault = "has the device taint " + cmp.Or(in.Taints[i].Key, "with no key")
	}
	return d, named && err == nil && uuid != "" && ptr.Deref(in.Attributes["type"].StringValue, "") == "gpu"
}

// NameOn is the name of a GPU in the slices and claims of a node of this kind. It is empty for Counted.
func NameOn(kind Kind, uuid string, index int) string {
	if kind == SharedNVIDIA {
		return "gpu-" + strconv.Itoa(index)
	}
	return DeviceName(uuid)
}
