package inventory

import (
	"slices"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpujob/gpujob/pkg/gpu"
)

func TestAllWarningsFitASlice(t *testing.T) {
	slice := &resourcev1.ResourceSlice{Spec: resourcev1.ResourceSliceSpec{
		Driver: Driver, NodeName: new("a"), Pool: resourcev1.ResourcePool{Name: "a"},
		Devices: []resourcev1.Device{WithWarnings(Encode(gpu.Device{UUID: "GPU-1"}), AllWarnings)},
	}}
	if got := WarningsOf("a", []*Slice{DecodeSlice(slice)}); !slices.Equal(got, AllWarnings) {
		t.Errorf("got %q", got)
	}
}
