package podset

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// ConditionAbandoned marks a pod that was given up with its lost node. It is in
// the pod's status because users cannot write there.
const ConditionAbandoned corev1.PodConditionType = "gpujob.dev/Abandoned"

// Terminal reports whether the pod has ended. Only then are its GPUs free.
func Terminal(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Live reports whether the pod exists and may have, or yet get, a process.
func Live(pod *corev1.Pod) bool { return pod != nil && !Terminal(pod) }

func Active(pod *corev1.Pod) bool { return Live(pod) && !Abandoned(pod) }

func Deleting(o metav1.Object) bool { return o.GetDeletionTimestamp() != nil }

func Abandoned(pod *corev1.Pod) bool {
	return Condition(pod, ConditionAbandoned, corev1.ConditionTrue) != nil
}

func Condition(pod *corev1.Pod, kind corev1.PodConditionType, status corev1.ConditionStatus) *corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if c := &pod.Status.Conditions[i]; c.Type == kind && c.Status == status {
			return c
		}
	}
	return nil
}

// AllContainersExited reports whether the kubelet will end the pod unasked, once its GPUs are unprepared.
func AllContainersExited(pod *corev1.Pod) bool {
	statuses := pod.Status.ContainerStatuses
	return len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Terminated == nil })
}

// GPUContainerState reads a cached pod, whose annotation the cache has set from
// GPUContainerOf. It is empty until the kubelet has reported.
func GPUContainerState(pod *corev1.Pod) corev1.ContainerState {
	for _, s := range pod.Status.ContainerStatuses {
		if s.Name == pod.Annotations[v1alpha1.AnnotationGPUContainer] {
			return s.State
		}
	}
	return corev1.ContainerState{}
}

// Ran reports whether a container has ended after it was made. The kubelet also reports an end for one that it never made.
func Ran(exit *corev1.ContainerStateTerminated) bool {
	return exit != nil && exit.Reason != "ContainerStatusUnknown"
}

// Exited reports whether a worker's pod has an outcome. The GPU container's exit decides.
func Exited(pod *corev1.Pod) bool { return Terminal(pod) || GPUContainerState(pod).Terminated != nil }
