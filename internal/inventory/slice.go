package inventory

import (
	"cmp"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/pkg/gpu"
)

// Slice is what gpujob reads of a ResourceSlice. Caches hold it in that one's place,
// because the attributes of a device take ten times the memory of a gpu.Device.
type Slice struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	Driver, Node string
	Pool         resourcev1.ResourcePool
	// GPUs are empty for a driver other than the agent and NVIDIA's.
	GPUs []gpu.Device
	// Mode and Warnings are the agent's. Mode is nil if it publishes no device.
	Mode     *Mode
	Warnings []string
}

// DeepCopyObject makes it a runtime.Object, so that an informer can decode each page of a list as it comes.
func (s *Slice) DeepCopyObject() runtime.Object {
	out := *s
	out.ObjectMeta, out.GPUs, out.Warnings = *s.DeepCopy(), slices.Clone(s.GPUs), slices.Clone(s.Warnings)
	for i := range out.GPUs {
		out.GPUs[i].Links = slices.Clone(s.GPUs[i].Links)
	}
	if s.Mode != nil {
		out.Mode = new(*s.Mode)
	}
	return &out
}

func DecodeSlice(in *resourcev1.ResourceSlice) *Slice {
	out := &Slice{
		ObjectMeta: metav1.ObjectMeta{Name: in.Name, UID: in.UID, ResourceVersion: in.ResourceVersion},
		Driver:     in.Spec.Driver, Node: ptr.Deref(in.Spec.NodeName, ""), Pool: in.Spec.Pool,
	}
	switch devices := in.Spec.Devices; {
	case out.Driver == NVIDIADriver:
		out.GPUs = decodeDevices(devices, decodeNVIDIADevice)
	case out.Driver == Driver && len(devices) > 0:
		out.GPUs, out.Mode, out.Warnings = decodeDevices(devices, decodeDevice), new(decodeMode(&devices[0])), decodeWarnings(&devices[0])
	}
	return out
}

func DecodeSlices(list *resourcev1.ResourceSliceList) (all []*Slice) {
	for i := range list.Items {
		all = append(all, DecodeSlice(&list.Items[i]))
	}
	return all
}

func decodeDevices(devices []resourcev1.Device, decode func(*resourcev1.Device) (gpu.Device, bool)) (gpus []gpu.Device) {
	for i := range devices {
		if d, ok := decode(&devices[i]); ok {
			gpus = append(gpus, d)
		}
	}
	return gpus
}

// GPUsOf returns what the driver of a kind of node publishes for it, in index order. It reads the highest
// generation of the node's own pool, and returns nothing while that generation is incomplete.
func GPUsOf(node string, kind Kind, all []*Slice) (gpus []gpu.Device) {
	seen := map[string]bool{}
	for _, slice := range currentPool(kind.Driver(), node, all) {
		for _, d := range slice.GPUs {
			if name := NameOn(kind, d.UUID, d.Index); !seen[name] {
				seen[name], gpus = true, append(gpus, d)
			}
		}
	}
	slices.SortFunc(gpus, func(a, b gpu.Device) int {
		return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.UUID, b.UUID))
	})
	return gpus
}

func currentPool(driver, node string, all []*Slice) (newest []*Slice) {
	for _, slice := range all {
		switch pool := slice.Pool; {
		case slice.Driver != driver || pool.Name != node || slice.Node != node:
		case len(newest) == 0 || pool.Generation > newest[0].Pool.Generation:
			newest = []*Slice{slice}
		case pool.Generation == newest[0].Pool.Generation:
			newest = append(newest, slice)
		}
	}
	if len(newest) == 0 || int64(len(newest)) < newest[0].Pool.ResourceSliceCount {
		return nil
	}
	return newest
}
