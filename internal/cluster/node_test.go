package cluster

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestANodeIsClosedForTheFirstReasonThatHolds(t *testing.T) {
	node, c := newNode(), NewSnapshot(newSlice(inventory.Driver))
	worker, _ := newWorker()
	// Each cause is added to those before it, and outranks them.
	for _, step := range []struct {
		cause        func()
		want         string
		otherManager bool
	}{
		{cause: func() { c.Add(worker, ended(newPod("old", inventory.NVIDIAResource, "1"))) }},
		{cause: func() { node.Status.Allocatable[inventory.NVIDIAResource] = resource.MustParse("0") }},
		{cause: func() { node.Annotations = map[string]string{v1alpha1.AnnotationDrain: "false"} }},
		{cause: func() { node.Status.Conditions[0].Status = corev1.ConditionUnknown }, want: "is not ready"},
		{cause: func() { node.Spec.Unschedulable = true }, want: ClosedCordoned},
		{cause: func() { node.DeletionTimestamp = &metav1.Time{} }, want: "is being deleted"},
		{cause: func() { c.Add(abandoned(worker)) }, want: "still has a pod from when it was lost"},
		{cause: func() { node.Annotations[v1alpha1.AnnotationDrain] = "upgrade" }, want: ClosedDrained},
		{func() { c.Add(newPod("legacy", inventory.NVIDIAResource, "1")) }, "runs a pod that requests nvidia.com/gpu", true},
		{func() { c.Add(newSlice(inventory.NVIDIADriver)) }, "also offers GPUs through the DRA driver gpu.nvidia.com", true},
		{func() { node.Status.Allocatable[inventory.NVIDIAResource] = resource.MustParse("4") }, "also offers nvidia.com/gpu", true},
	} {
		step.cause()
		if got := c.ClosedReason(node); got != step.want {
			t.Errorf("the reason is %q, want %q", got, step.want)
		}
		if got := c.OtherGPUManager(node); (got != "") != step.otherManager {
			t.Errorf("where the reason is %q, the other manager is %q", step.want, got)
		}
	}
	if pods := c.DevicePluginPodsOn(node); len(pods) != 1 || pods[0].Name != "legacy" {
		t.Errorf("the device plugin's pods are %v", pods)
	}
}

func TestACordonShowsAsAFaultOfThatGPUAlone(t *testing.T) {
	node := newNode()
	node.Annotations = map[string]string{v1alpha1.AnnotationCordonGPUs: "gpu-2"}
	var faults []string
	for _, d := range NewSnapshot(newSlice(inventory.Driver)).GPUs(node) {
		faults = append(faults, d.Fault)
	}
	if want := []string{"", "", inventory.FaultCordoned, ""}; !slices.Equal(faults, want) {
		t.Errorf("the faults are %q, want %q", faults, want)
	}
}
