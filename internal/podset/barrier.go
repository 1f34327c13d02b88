package podset

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// The barrier keeps a gang from starting in part when kube-scheduler refuses one of its pods. Each pod
// mounts a ConfigMap that is made only once all have a node. The kubelet starts no container before that.

const (
	// BarrierVolume is the volume of a pod that waits for its peers.
	BarrierVolume = "gpujob-barrier"
	barrierPath   = "/run/gpujob/barrier"
)

// AddBarrier is for a worker that has peers, and that kube-scheduler will bind.
func AddBarrier(pod *corev1.Pod, job *v1alpha1.GPUJob, attempt int32) {
	spec := &pod.Spec
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: BarrierVolume, VolumeSource: corev1.VolumeSource{
		ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: BarrierName(job, attempt)}},
	}})
	for i := range spec.Containers {
		if c := &spec.Containers[i]; c.Name == GPUContainerOf(pod) {
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: BarrierVolume, MountPath: barrierPath, ReadOnly: true})
		}
	}
}

func HasBarrier(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == BarrierVolume })
}

// Barrier returns the ConfigMap that lets an attempt's containers start. It goes with the attempt, or else with the last of these pods.
func Barrier(job *v1alpha1.GPUJob, attempt int32, pods []*corev1.Pod) *corev1.ConfigMap {
	barrier := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: BarrierName(job, attempt), Namespace: job.Namespace, Labels: jobLabels(job)},
		Immutable:  new(true), // The kubelets then stop watching it.
	}
	for _, pod := range pods {
		barrier.OwnerReferences = append(barrier.OwnerReferences, metav1.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID})
	}
	return barrier
}

func BarrierName(job *v1alpha1.GPUJob, attempt int32) string {
	return fmt.Sprintf("%s-%d-start", ServiceName(job), attempt)
}
