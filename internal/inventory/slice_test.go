package inventory

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/pkg/gpu"
)

func TestDecodeSliceKeepsOnlyWhatIsRead(t *testing.T) {
	card := gpu.Device{UUID: "GPU-A", Index: 1, Model: "H100", Memory: 80 << 30, NUMA: 1, Links: []gpu.Link{3, 0}, Fault: "XID 79"}
	mode, pool := Mode{Shared: true, Change: "word"}, resourcev1.ResourcePool{Name: "a", Generation: 2, ResourceSliceCount: 1}
	devices := []resourcev1.Device{WithWarnings(mode.Mark(Encode(card)), []string{WarningXIDs}), {Name: "no-gpu"}}
	for driver, want := range map[string]Slice{
		Driver:            {GPUs: []gpu.Device{card}, Mode: &mode, Warnings: []string{WarningXIDs}},
		"nic.example.com": {},
	} {
		want.ObjectMeta, want.Driver, want.Node, want.Pool = metav1.ObjectMeta{Name: "s", UID: "u", ResourceVersion: "7"}, driver, "a", pool
		in := &resourcev1.ResourceSlice{ObjectMeta: want.ObjectMeta, Spec: resourcev1.ResourceSliceSpec{Driver: driver, NodeName: new("a"), Pool: pool, Devices: devices}}
		in.Labels = map[string]string{"not": "read"}
		if diff := cmp.Diff(&want, DecodeSlice(in).DeepCopyObject()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", driver, diff)
		}
	}
}

func TestGPUsOfReadsTheNewestGenerationOnceItIsWhole(t *testing.T) {
	first, second := gpu.Device{UUID: "GPU-A"}, gpu.Device{UUID: "GPU-B", Index: 1}
	slice := func(generation, count int64, gpus ...gpu.Device) *Slice {
		return &Slice{Driver: Driver, Node: "a", Pool: resourcev1.ResourcePool{Name: "a", Generation: generation, ResourceSliceCount: count}, GPUs: gpus}
	}
	fromAnotherNode := slice(9, 1, second)
	fromAnotherNode.Node = "b"
	for name, c := range map[string]struct {
		published []*Slice
		want      []gpu.Device
	}{
		"an old generation":     {[]*Slice{slice(2, 1, second), slice(1, 1, first)}, []gpu.Device{second}},
		"half a generation":     {[]*Slice{slice(1, 1, first), slice(2, 2, second)}, nil},
		"a GPU in two slices":   {[]*Slice{slice(1, 2, second), slice(1, 2, second, first)}, []gpu.Device{first, second}},
		"another node's forged": {[]*Slice{slice(1, 1, first), fromAnotherNode}, []gpu.Device{first}},
	} {
		if diff := cmp.Diff(c.want, GPUsOf("a", Exclusive, c.published)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
