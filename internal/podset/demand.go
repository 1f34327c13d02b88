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
func Demand(job *v1alpha1.GPUJob) (demand scheduler.Demand) {
	drafts := Drafts(job)
	for i, set := range Sets(job) {
		demand = append(demand, DemandOf(job, set, drafts[i]))
	}
	return demand
}

// Drafts returns a pod like the workers of each set, for sizing and dry runs. No worker has their names.
func Drafts(job *v1alpha1.GPUJob) []*corev1.Pod { return DraftsOn(inventory.Exclusive, job) }

func DraftsOn(kind inventory.Kind, job *v1alpha1.GPUJob) (pods []*corev1.Pod) {
	for _, set := range Sets(job) {
		pods = append(pods, withDefaultRequests(PodOn(kind, job, 0, set.FirstRank)))
	}
	return pods
}

func withDefaultRequests(pod *corev1.Pod) *corev1.Pod {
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

// DemandOf is the room that a set needs if its workers are like this pod, on any kind of node.
func DemandOf(job *v1alpha1.GPUJob, set Set, pod *corev1.Pod) scheduler.PodSet {
	d := scheduler.PodSet{
		Workers:      int(set.Workers),
		GPUs:         int(set.GPUs),
		Requests:     scheduler.RequestsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})),
		NodeSelector: pod.Spec.NodeSelector,
		Affinity:     withoutPin(pod),
		Tolerations:  slices.DeleteFunc(slices.Clone(pod.Spec.Tolerations), func(t corev1.Toleration) bool { return t == reservedToleration }),
		Pod:          RulesOf(pod),
		PodAffinity:  requiredAffinity(pod),
		Spread:       requiredSpread(set, pod),
	}
	delete(d.Requests, inventory.NVIDIAResource)
	if len(job.Spec.Roles) > 0 {
		d.Role = set.Name()
	}
	if t := job.Spec.Topology; t != nil {
		d.Within = t.Within
	}
	if s := set.GPUSelector; s != nil && set.GPUs > 0 {
		d.Selector = gpu.Selector{Models: s.Models, NVLink: s.NVLink}
		if s.MinMemory != nil {
			d.Selector.MinMemory = s.MinMemory.Value()
		}
	}
	return d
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
