package lifecycle

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// dependencies is how the jobs of spec.after stand.
type dependencies struct {
	succeeded []string
	blocked   *Reason
}

// observeDependencies reads only the jobs that spec.after names. Cycles are found for a whole namespace at once.
func observeDependencies(job *v1alpha1.GPUJob, cache *cluster.Cache, cycle []string) dependencies {
	d := dependencies{succeeded: slices.Clip(job.Status.AfterSucceeded)}
	var missing, failed, unfinished []string
	for _, name := range podset.WaitsFor(job) {
		switch other := cache.JobNamed(job.Namespace, name); {
		case other == nil:
			missing = append(missing, name)
		case other.Status.Phase == v1alpha1.PhaseSucceeded:
			d.succeeded = append(d.succeeded, name)
		case other.Status.Phase == v1alpha1.PhaseFailed:
			failed = append(failed, name)
		default:
			unfinished = append(unfinished, name)
		}
	}

	switch {
	case len(failed) > 0:
		d.blocked = &Reason{ReasonDependencyFailed, fmt.Sprintf("waits for %s, which failed: submit that again, or take it out of spec.after", display.Some(failed, 3))}
	case len(missing) > 0:
		d.blocked = &Reason{ReasonDependencyMissing, fmt.Sprintf("waits for %s: no such job is in this namespace", display.Some(missing, 3))}
	case len(unfinished) > 0 && cycle != nil:
		d.blocked = &Reason{ReasonDependencyCycle, "spec.after forms a cycle: " + strings.Join(cycle, " -> ")}
	case len(unfinished) > 0:
		d.blocked = &Reason{ReasonWaitingForJobs, fmt.Sprintf("waits for %s to succeed", display.Some(unfinished, 3))}
	}
	return d
}

// isAwaited keeps a job that has succeeded from expiring before those that wait for it have recorded that.
func isAwaited(job *v1alpha1.GPUJob, cache *cluster.Cache) bool {
	if job.Status.Phase != v1alpha1.PhaseSucceeded || job.Spec.TTLSecondsAfterFinished == nil {
		return false
	}
	waiting := cache.JobsReferringTo(cluster.Reference{Resource: cluster.Jobs, Namespace: job.Namespace, Name: job.Name})
	return slices.ContainsFunc(waiting, func(other *v1alpha1.GPUJob) bool { return !podset.Deleting(other) })
}
