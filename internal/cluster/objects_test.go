package cluster

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// resources takes names and amounts in turn.
func resources(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for pair := range slices.Chunk(pairs, 2) {
		list[corev1.ResourceName(pair[0])] = resource.MustParse(pair[1])
	}
	return list
}

// newNode is the ready node "a", with 8 CPUs.
func newNode() *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Status: corev1.NodeStatus{
		Allocatable: resources("cpu", "8", "pods", "100"),
		Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}}
}

// newSlice gives that node 4 GPUs.
func newSlice(driver string) *resourcev1.ResourceSlice {
	slice := &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: driver}, Spec: resourcev1.ResourceSliceSpec{
		Driver: driver, NodeName: new("a"), Pool: resourcev1.ResourcePool{Name: "a", ResourceSliceCount: 1},
	}}
	for i := range 4 {
		slice.Spec.Devices = append(slice.Spec.Devices, inventory.Encode(gpu.Device{UUID: fmt.Sprint("GPU-", i), Index: i, Model: "H100"}))
	}
	return slice
}

func newJob(name string, gpus int32) *v1alpha1.GPUJob {
	job := &v1alpha1.GPUJob{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name, UID: types.UID(name)}}
	job.Spec.GPUs, job.Spec.Template.Spec.Containers = gpus, []corev1.Container{{Name: "main"}}
	return job
}

// newPod runs on the node and belongs to no job.
func newPod(name string, requests ...string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name, UID: types.UID(name)},
		Spec:       corev1.PodSpec{NodeName: "a", Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: resources(requests...)}}}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	}
}

// newWorker runs on the node with GPUs 0 and 1, and 6 CPUs.
func newWorker() (*corev1.Pod, *resourcev1.ResourceClaim) {
	job := newJob("train", 2)
	job.Spec.Template.Spec.Containers[0].Resources.Requests = resources("cpu", "6")
	pod := podset.Pod(job, 1, 0)
	pod.UID, pod.Spec.NodeName, pod.Status.Phase = "worker", "a", corev1.PodRunning
	claim := podset.Claim(job, pod, 1, 0)
	claim.UID, claim.Status = "claim", podset.Allocation(pod, "a", []v1alpha1.Device{{UUID: "GPU-0"}, {UUID: "GPU-1"}})
	return pod, claim
}

func ended(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Status.Phase = corev1.PodSucceeded
	return pod
}

func abandoned(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Status.Conditions = []corev1.PodCondition{{Type: podset.ConditionAbandoned, Status: corev1.ConditionTrue}}
	return pod
}

func newQuota(name string, hard ...string) *corev1.ResourceQuota {
	return &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name}, Spec: corev1.ResourceQuotaSpec{Hard: resources(hard...)}}
}
