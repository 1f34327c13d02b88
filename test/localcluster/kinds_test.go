package localcluster

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/gpu"
)

func asksFor(gpus int64) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{nvidiaResource: *resource.NewQuantity(gpus, resource.DecimalSI)}
	}
}

func sliceOf(t *testing.T, node *Node) *resourcev1.ResourceSlice {
	t.Helper()
	slice, err := shared.Kube.ResourceV1().ResourceSlices().Get(t.Context(), node.sliceName(), metav1.GetOptions{})
	must(t, err)
	return slice
}

func TestACountedNodeOffersItsHealthyGPUsAndRejectsAPodBeyondThem(t *testing.T) {
	node := placeKind(t, "counted", inventory.Counted)
	awaitPhase(t, createPod(t, node, "first", Behaviour{}, asksFor(1)), corev1.PodRunning)
	must(t, node.SetFault(t.Context(), 1, "XID 79"))
	object, err := shared.Kube.CoreV1().Nodes().Get(t.Context(), node.Name, metav1.GetOptions{})
	must(t, err)
	got, want := inventory.CountedGPUs(object), node.Devices()[0]
	if len(got) != 2 || inventory.AllocatableGPUs(object) != 1 || got[0].Model != want.Model || got[0].Memory != want.Memory ||
		!inventory.LabelledShared(object) || inventory.Enabled(object) || inventory.SharingStrategy(object) != "" {
		t.Errorf("the node has the labels %v and the GPUs %+v", object.Labels, got)
	}
	second := createPod(t, node, "second", Behaviour{}, func(pod *corev1.Pod) { asksFor(1)(pod); pod.Spec.NodeName = node.Name })
	if reason := awaitPhase(t, second, corev1.PodFailed).Status.Reason; reason != "UnexpectedAdmissionError" {
		t.Errorf("reason %q", reason)
	}
}

func TestNVIDIAsSlicesServeKubeSchedulerAndAreReadWithoutTheMIGDevice(t *testing.T) {
	node := placeKind(t, "nvidia", inventory.SharedNVIDIA)
	published := sliceOf(t, node)
	same := func(a, b gpu.Device) bool {
		return a.UUID == b.UUID && a.Index == b.Index && a.Model == b.Model && a.Memory == b.Memory
	}
	if got := inventory.GPUsOf(node.Name, inventory.SharedNVIDIA, []*inventory.Slice{inventory.DecodeSlice(published)}); len(published.Spec.Devices) != 3 || !slices.EqualFunc(got, node.Devices(), same) {
		t.Errorf("read %+v from %+v", got, published.Spec.Devices)
	}
	for kind, want := range map[string][]string{"gpu": {"gpu-0", "gpu-1"}, "mig": {"gpu-2-mig-19-0-1"}} {
		_, err := shared.Kube.ResourceV1().ResourceClaims(node.Name).Create(t.Context(), &resourcev1.ResourceClaim{
			ObjectMeta: metav1.ObjectMeta{Name: kind},
			Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{
				{Name: "all", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: kind + ".nvidia.com", AllocationMode: resourcev1.DeviceAllocationModeAll}},
			}}},
		}, metav1.CreateOptions{})
		must(t, err)
		awaitPhase(t, createPod(t, node, kind, Behaviour{}, func(pod *corev1.Pod) {
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &kind}}
		}), corev1.PodRunning)
		if got := slices.Sorted(slices.Values(shared.Kubelet.Devices(node.Name, kind))); !slices.Equal(got, want) {
			t.Errorf("the class of %s gave %v", kind, got)
		}
	}
}

func TestTheAgentChangesItsModeOnlyOnTheControllersAnswer(t *testing.T) {
	node, ctx := place(t, "mode"), t.Context()
	must(t, shared.CreateNamespace(ctx, inventory.SystemNamespace, nil))
	label := func(value string) {
		_, err := shared.Kube.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{"gpujob.dev/shared":%q}}}`, value), metav1.PatchOptions{})
		must(t, err)
	}
	await := func(isShared, changing bool) (mode inventory.Mode) {
		t.Helper()
		eventually(t, fmt.Sprintf("shared is %v and changing is %v", isShared, changing), func() bool {
			mode, _ = inventory.ModeOf(node.Name, []*inventory.Slice{inventory.DecodeSlice(sliceOf(t, node))})
			return mode.Shared == isShared && (mode.Change != "") == changing
		})
		return mode
	}
	label("true")
	abandoned := await(false, true)
	label("false")
	await(false, false)
	label("true")
	mode := await(false, true)
	if mode == abandoned {
		t.Errorf("two changes are both %q", mode.Change)
	}
	_, err := shared.Kube.CoreV1().ConfigMaps(inventory.SystemNamespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name: inventory.OccupancyName, Annotations: map[string]string{inventory.AnnotationEmptied: "other," + mode.Change},
	}}, metav1.CreateOptions{})
	must(t, err)
	await(true, false)
}

func TestTheAutoscalerAddsJustTheNodesThatPodsNeedAndRemovesThemAgain(t *testing.T) {
	node := place(t, "scale")
	pool := map[string]string{"pool": node.Name}
	autoscaler, err := shared.StartAutoscaler(t.Context(), AutoscalerOptions{
		Template: NodeSpec{Name: "scaled", Machine: "dgx-h100:2", Kind: inventory.Counted, Labels: pool}, MaxNodes: 5, BootTime: 300 * time.Millisecond, IdleTime: 2 * time.Second,
	})
	must(t, err)
	defer autoscaler.Stop()
	var pods []*corev1.Pod
	for i, gpus := range []int64{3, 2, 2} {
		pods = append(pods, createPod(t, node, fmt.Sprint("p", i), Behaviour{}, func(pod *corev1.Pod) { asksFor(gpus)(pod); pod.Spec.NodeSelector = pool }))
	}
	for _, pod := range pods[1:] {
		awaitPhase(t, pod, corev1.PodRunning)
	}
	must(t, shared.Kubelet.Exit(node.Name, pods[1].Name, Exit{}))
	eventually(t, "the idle node is gone", func() bool { return len(autoscaler.Nodes()) == 1 })
	if busy := awaitPhase(t, pods[2], corev1.PodRunning).Spec.NodeName; autoscaler.Asked() != 2 || autoscaler.Nodes()[0].Name != busy {
		t.Errorf("it added %d nodes, and kept %s and not %s", autoscaler.Asked(), autoscaler.Nodes()[0].Name, busy)
	}
}
