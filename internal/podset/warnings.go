package podset

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Warnings lists the parts of the templates that do not have the effect that they would in a Job.
func Warnings(job *v1alpha1.GPUJob) (warnings []string) {
	for _, set := range Sets(job) {
		for _, warning := range warningsOf(job, set) {
			if set.Role == "" {
				warnings = append(warnings, warning)
			} else if set.Template != &job.Spec.Template {
				warnings = append(warnings, "role "+set.Role+": "+warning)
			}
		}
	}
	if namesSystemClass(job) {
		warnings = append(warnings, fmt.Sprintf("the PriorityClass %.63q is ignored: the system classes are for the cluster's own pods", namedClass(job)))
	}
	return warnings
}

func warningsOf(job *v1alpha1.GPUJob, set Set) (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }

	spec, gpusField := &set.Template.Spec, "spec.gpus"
	if set.Role != "" {
		gpusField = "the role's gpus"
	}
	for _, c := range Containers(spec) {
		if asked := askedGPUs(c); asked > 0 && asked != int64(set.GPUs) {
			warn("container %.63q asks for %d %s, but %s decides: it gets %d", c.Name, asked, inventory.NVIDIAResource, gpusField, set.GPUs)
		}
		if c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false) {
			warn("container %.63q is privileged, so it can open every GPU of its node, other jobs' too", c.Name)
		}
	}
	if s := set.GPUSelector; set.GPUs == 0 && s != nil && (len(s.Models) > 0 || s.MinMemory != nil || s.NVLink) {
		warn("gpuSelector is ignored where gpus is 0; each role has a selector of its own")
	}
	if len(spec.Containers) > 0 && mayBeOverridden(GPUContainer(spec).EnvFrom) {
		warn("envFrom cannot replace the variables that gpujob sets, such as MASTER_PORT and WORLD_SIZE; to set one of those, name it under env")
	}
	warnings = append(warnings, remoteShellWarnings(job, set)...)
	if name := spec.SchedulerName; name != "" && name != corev1.DefaultSchedulerName && name != SchedulerName {
		warn("schedulerName %.63q is ignored: gpujob places its own workers", name)
	}
	if policy := spec.RestartPolicy; policy != "" && policy != corev1.RestartPolicyNever && job.Spec.BackoffLimit == 0 {
		warn("restartPolicy %.63q is ignored: set spec.backoffLimit to have the whole job retried", policy)
	}
	if class := spec.PriorityClassName; set.Role != "" && class != "" && class != namedClass(job) {
		warn("priorityClassName %.63q is ignored: all pods of a job have the job's", class)
	}
	if Count(job) > 1 && (spec.Hostname != "" || spec.Subdomain != "") {
		warn("hostname and subdomain are ignored: each worker has a name of its own under the job's Service")
	}
	return warnings
}

// mayBeOverridden goes by the prefixes alone, since the controller cannot read ConfigMaps and Secrets.
func mayBeOverridden(sources []corev1.EnvFromSource) bool {
	ours := []string{"GPUJOB_", "PET_", "TORCH_", "MASTER_", "RANK", "WORLD_", "JAX_"}
	return slices.ContainsFunc(sources, func(source corev1.EnvFromSource) bool {
		return slices.ContainsFunc(ours, func(start string) bool {
			return strings.HasPrefix(start, source.Prefix) || strings.HasPrefix(source.Prefix, start)
		})
	})
}
