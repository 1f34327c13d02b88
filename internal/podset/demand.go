package podset

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// Demand is the room that the job needs, as far as its spec tells. Admission may add to it.
func Demand(job *v1alpha1.GPUJob) scheduler.Demand { return DemandOf(job, Draft(job)) }

// Draft returns a pod like the job's workers, for sizing and dry runs. No worker has its name.
func Draft(job *v1alpha1.GPUJob) *corev1.Pod { return DraftOn(inventory.Exclusive, job) }

func DraftOn(kind inventory.Kind, job *v1alpha1.GPUJob) *corev1.Pod {
	pod := PodOn(kind, job, 0, 0)
	// The API server does this to pods, but not to templates.
	for _, c := range Containers(&pod.Spec) {
		for name, limit := range c.Resources.Limits {
			if _, ok := c.Resources.Requests[name]; !ok {
				if c.Resources.Requests == nil {
					c.Resources.Requests = corev1.ResourceList{}
				}
				c.Resources.Requests[name] = limit
			}
		}
	}
	return pod
}

// DemandOf is the room that the job needs if its workers are like this pod, on any kind of node.
func DemandOf(job *v1alpha1.GPUJob, pod *corev1.Pod) scheduler.Demand {
	d := scheduler.PodSet{
		Workers:      int(Count(job)),
		GPUs:         int(job.Spec.GPUs),
		Requests:     scheduler.RequestsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})),
		NodeSelector: pod.Spec.NodeSelector,
		Affinity:     withoutPin(pod),
		Tolerations:  slices.DeleteFunc(slices.Clone(pod.Spec.Tolerations), func(t corev1.Toleration) bool { return t == reservedToleration }),
		Pod:          RulesOf(pod),
		PodAffinity:  requiredAffinity(pod),
		Spread:       requiredSpread(job, pod),
	}
	delete(d.Requests, inventory.NVIDIAResource)
	if t := job.Spec.Topology; t != nil {
		d.Within = t.Within
	}
	if s := job.Spec.GPUSelector; s != nil {
		d.Selector = gpu.Selector{Models: s.Models, NVLink: s.NVLink}
		if s.MinMemory != nil {
			d.Selector.MinMemory = s.MinMemory.Value()
		}
	}
	return scheduler.Demand{d}
}

// VolumeClaims names the PersistentVolumeClaims that a pod mounts.
func VolumeClaims(spec *corev1.PodSpec) []string {
	var names []string
	for i := range spec.Volumes {
		if claim := spec.Volumes[i].PersistentVolumeClaim; claim != nil {
			names = append(names, claim.ClaimName)
		}
	}
	return names
}
