package podset

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Set is the like pods of a job: its top-level workers, or those of one role.
type Set struct {
	// Role is empty for the top-level workers.
	Role string
	// FirstRank is that of its first worker. Ranks run on across sets.
	FirstRank, Workers, GPUs int32
	GPUSelector              *v1alpha1.GPUSelector
	// Template points into the job.
	Template *corev1.PodTemplateSpec
}

// Sets returns the top-level workers, and then each role.
func Sets(job *v1alpha1.GPUJob) []Set {
	spec := &job.Spec
	sets := []Set{{Workers: max(spec.Workers, 1), GPUs: spec.GPUs, GPUSelector: spec.GPUSelector, Template: &spec.Template}}
	for _, role := range spec.Roles {
		last := sets[len(sets)-1]
		set := Set{
			Role: role.Name, FirstRank: last.FirstRank + last.Workers, Workers: max(role.Workers, 1),
			GPUs: role.GPUs, GPUSelector: role.GPUSelector, Template: &spec.Template,
		}
		if hasOwnTemplate(role) {
			set.Template = role.Template
		}
		sets = append(sets, set)
	}
	return sets
}

func hasOwnTemplate(role v1alpha1.Role) bool {
	return role.Template != nil && len(role.Template.Spec.Containers) > 0
}

// SetOf returns the set of a rank. A rank past the end counts as the last set's.
func SetOf(job *v1alpha1.GPUJob, rank int32) Set {
	sets := Sets(job)
	for _, set := range sets {
		if rank < set.FirstRank+set.Workers {
			return set
		}
	}
	return sets[len(sets)-1]
}

// Name is the role as labels, variables and commands spell it.
func (s Set) Name() string { return RoleName(s.Role) }

// RoleName takes the role of a Set or of a worker's status.
func RoleName(role string) string {
	if role == "" {
		return v1alpha1.RoleMain
	}
	return role
}

// Count is the number of the job's pods, over all roles.
func Count(job *v1alpha1.GPUJob) int32 {
	count := max(job.Spec.Workers, 1)
	for _, role := range job.Spec.Roles {
		count += max(role.Workers, 1)
	}
	return count
}

// TotalGPUs is what the job asks for, over all roles.
func TotalGPUs(job *v1alpha1.GPUJob) int32 {
	gpus := max(job.Spec.Workers, 1) * job.Spec.GPUs
	for _, role := range job.Spec.Roles {
		gpus += max(role.Workers, 1) * role.GPUs
	}
	return gpus
}

// HasCPUWorkers reports whether any of the job's pods has no GPUs.
func HasCPUWorkers(job *v1alpha1.GPUJob) bool {
	return job.Spec.GPUs == 0 || slices.ContainsFunc(job.Spec.Roles, func(role v1alpha1.Role) bool { return role.GPUs == 0 })
}

// EditTemplates returns a copy of the job in which edit has changed each distinct template. The job is left alone.
func EditTemplates(job *v1alpha1.GPUJob, edit func(*corev1.PodTemplateSpec)) *v1alpha1.GPUJob {
	copied := *job
	copied.Spec = *job.Spec.DeepCopy()
	edit(&copied.Spec.Template)
	for _, role := range copied.Spec.Roles {
		if hasOwnTemplate(role) {
			edit(role.Template)
		}
	}
	return &copied
}
