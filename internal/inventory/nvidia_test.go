package inventory

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpujob/gpujob/pkg/gpu"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	var object T
	if err := yaml.UnmarshalStrict([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return &object
}

func TestCountedGPUsComeFromTheNodesCountsAndLabels(t *testing.T) {
	node := parse[corev1.Node](t, `
metadata: {labels: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB, nvidia.com/gpu.memory: "40960"}}
status: {capacity: {nvidia.com/gpu: 3}, allocatable: {nvidia.com/gpu: 2}}`)
	gpus := CountedGPUs(node)
	if len(gpus) != 3 || gpus[1].Fault != "" || gpus[2].Fault == "" || !(gpu.Selector{Models: []string{"a100-sxm4"}, MinMemory: 40 << 30}).Matches(gpus[0]) {
		t.Errorf("got %+v", gpus)
	}
	node = parse[corev1.Node](t, `
metadata: {labels: {cloud.google.com/gke-accelerator: nvidia-l4, nvidia.com/gpu.memory: "-1"}}
status: {allocatable: {nvidia.com/gpu: 1e18}}`)
	if gpus = CountedGPUs(node); len(gpus) != MaxCounted || gpus[0].Memory != 0 || !(gpu.Selector{Models: []string{"L4"}}).Matches(gpus[0]) {
		t.Errorf("got %d like %+v", len(gpus), gpus[0])
	}
	node = parse[corev1.Node](t, `
metadata: {labels: {eks.amazonaws.com/instance-gpu-name: t4, eks.amazonaws.com/instance-gpu-memory: "16384"}}
status: {allocatable: {nvidia.com/gpu: 1}}`)
	if gpus = CountedGPUs(node); !(gpu.Selector{Models: []string{"T4"}, MinMemory: 16 << 30}).Matches(gpus[0]) {
		t.Errorf("got %+v", gpus)
	}
}

func TestDividedGPUsAreRecognised(t *testing.T) {
	for labels, want := range map[string]string{
		`{nvidia.com/gpu.replicas: "1", nvidia.com/gpu.product: Tesla-T4}`: "",
		`{nvidia.com/gpu.replicas: "4"}`:                                   "time-sliced",
		`{nvidia.com/gpu.product: Tesla-T4-SHARED}`:                        "time-sliced",
		`{cloud.google.com/gke-gpu-sharing-strategy: time-sharing}`:        "time-sliced",
		`{nvidia.com/gpu.product: A100-SXM4-40GB-MIG-1g.5gb}`:              "divided by MIG",
	} {
		if got := SharingStrategy(parse[corev1.Node](t, "metadata: {labels: "+labels+"}")); got != want {
			t.Errorf("%s: got %q, want %q", labels, got, want)
		}
	}
}

func TestOnlyWholeGPUsOfNVIDIAsDriverAreRead(t *testing.T) {
	slice := parse[resourcev1.ResourceSlice](t, `
spec:
  driver: gpu.nvidia.com
  nodeName: a
  pool: {name: a, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-3
    attributes: {type: {string: gpu}, uuid: {string: GPU-3}, productName: {string: NVIDIA H100 80GB HBM3}}
    capacity: {memory: {value: 81559Mi}}
  - name: gpu-0-mig-19-0-1
    attributes: {type: {string: mig}, uuid: {string: MIG-1}}
  - name: gpu-1
    attributes: {type: {string: vfio}, uuid: {string: GPU-1}}
  - name: gpu-2
    attributes: {type: {string: gpu}}`)
	want := []gpu.Device{{UUID: "GPU-3", Index: 3, Model: "NVIDIA H100 80GB HBM3", Memory: 81559 << 20, NUMA: -1}}
	if got := GPUsOf("a", SharedNVIDIA, []*Slice{DecodeSlice(slice)}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
