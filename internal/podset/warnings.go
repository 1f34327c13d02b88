package podset

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Warnings lists the parts of a template that do not have the effect that they would in a Job.
func Warnings(job *v1alpha1.GPUJob) []string {
	var warnings []string
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }

	spec := &job.Spec.Template.Spec
	for _, c := range Containers(spec) {
		if asked := askedGPUs(c); asked > 0 && asked != int64(job.Spec.GPUs) {
			warn("container %.63q asks for %d %s, but spec.gpus decides: it gets %d", c.Name, asked, inventory.NVIDIAResource, job.Spec.GPUs)
		}
		if c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false) {
			warn("container %.63q is privileged, so it can open every GPU of its node, other jobs' too", c.Name)
		}
	}
	if name := spec.SchedulerName; name != "" && name != corev1.DefaultSchedulerName && name != SchedulerName {
		warn("schedulerName %.63q is ignored: gpujob places its own workers", name)
	}
	if policy := spec.RestartPolicy; policy != "" && policy != corev1.RestartPolicyNever && job.Spec.BackoffLimit == 0 {
		warn("restartPolicy %.63q is ignored: set spec.backoffLimit to have the whole job retried", policy)
	}
	if namesSystemClass(job) {
		warn("the PriorityClass %.63q is ignored: the system classes are for the cluster's own pods", namedClass(job))
	}
	if Count(job) > 1 && (spec.Hostname != "" || spec.Subdomain != "") {
		warn("hostname and subdomain are ignored: each worker has a name of its own under the job's Service")
	}
	return warnings
}
