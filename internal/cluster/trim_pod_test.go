package cluster

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestTrimPodIgnoresAnEditedGPUContainerAnnotation(t *testing.T) {
	job := newJob("train", 1)
	job.Spec.Template.Spec.Containers = []corev1.Container{
		{Name: "sidecar"}, {Name: "main", Resources: corev1.ResourceRequirements{Limits: resources(inventory.NVIDIAResource, "1")}},
	}
	for _, edited := range []string{"sidecar", "no-such-container", ""} {
		pod := podset.Pod(job, 1, 0)
		pod.Annotations[v1alpha1.AnnotationGPUContainer] = edited
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{
			{Name: "sidecar", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}},
			{Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
		}
		if state := podset.GPUContainerState(TrimPod(TrimPod(pod))); state.Running == nil {
			t.Errorf("with the annotation %q, the GPU container is %+v", edited, state)
		}
	}
}

func TestTrimPodSumsRequestsAndDropsTheRest(t *testing.T) {
	pod := newPod("web", "cpu", "2")
	pod.Labels, pod.Annotations = map[string]string{"app": "web"}, map[string]string{"note": "long"}
	pod.Spec.Containers, pod.Spec.Overhead = append(pod.Spec.Containers, pod.Spec.Containers[0]), resources("cpu", "1")
	want := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "web", UID: "web", Labels: pod.Labels},
		Spec:       corev1.PodSpec{NodeName: "a", Resources: &corev1.ResourceRequirements{Requests: resources("cpu", "5"), Limits: resources()}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	}
	if diff := cmp.Diff(want, TrimPod(TrimPod(pod))); diff != "" {
		t.Error(diff)
	}
}
