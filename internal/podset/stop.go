package podset

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Deleting a pod loses its log. So a worker is stopped by an activeDeadlineSeconds that has already
// passed. The kubelet then sends SIGTERM, waits for the grace period, and keeps the pod as Failed.

const (
	// StopDeadlineSeconds is the least activeDeadlineSeconds that the API server takes.
	StopDeadlineSeconds = 1
	// AnnotationStopTime is set with that deadline, and tells it from the template's own.
	AnnotationStopTime = "gpujob.dev/stop-time"
)

// StopTime is when the pod was given the deadline, or zero. The annotation alone stops nothing, so it does not count.
func StopTime(pod *corev1.Pod) time.Time {
	if ptr.Deref(pod.Spec.ActiveDeadlineSeconds, 0) != StopDeadlineSeconds {
		return time.Time{}
	}
	at, _ := time.Parse(time.RFC3339, pod.Annotations[AnnotationStopTime])
	return at
}

// Stopped reports whether the pod has been told to stop, by the deadline or by its deletion.
func Stopped(pod *corev1.Pod) bool { return Deleting(pod) || !StopTime(pod).IsZero() }

func GraceSeconds(spec *corev1.PodSpec) int64 {
	return ptr.Deref(spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
}

// HasEphemeralVolume reports whether the pod holds a PersistentVolume for as long as it exists.
func HasEphemeralVolume(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil })
}
