package controller

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// dependencies is how the jobs of spec.after stand.
type dependencies struct {
	succeeded []string
	obstacle  *obstacle
}

// waitsFor lists the jobs of spec.after whose success the job has yet to note.
// They only hold back its first start.
func waitsFor(job *v1alpha1.GPUJob) []string {
	if job.Status.StartTime != nil || job.Status.Phase.Finished() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(job.Spec.After), func(name string) bool { return slices.Contains(job.Status.AfterSucceeded, name) })
}

func (c *controller) dependencies(job *v1alpha1.GPUJob) dependencies {
	d := dependencies{succeeded: slices.Clip(job.Status.AfterSucceeded)}
	var missing, failed, unfinished []string
	for _, name := range waitsFor(job) {
		switch other := orNil(c.cache.jobs.GPUJobs(job.Namespace).Get(name)); {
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
		d.obstacle = &obstacle{reasonDependencyFailed, fmt.Sprintf("waits for %s, which failed: submit that again, or take it out of spec.after", display.Some(failed, 3))}
	case len(missing) > 0:
		d.obstacle = &obstacle{reasonDependencyMissing, fmt.Sprintf("waits for %s: no such job is in this namespace", display.Some(missing, 3))}
	case len(unfinished) > 0:
		d.obstacle = &obstacle{reasonDependency, fmt.Sprintf("waits for %s to succeed", display.Some(unfinished, 3))}
		if path := c.pathTo(job, job, sets.New[string]()); path != nil {
			d.obstacle = &obstacle{reasonDependencyCycle, "spec.after forms a cycle: " + strings.Join(append(path, job.Name), " -> ")}
		}
	}
	return d
}

// pathTo follows spec.after from one job, and returns the names on a way that leads to the goal.
func (c *controller) pathTo(goal, from *v1alpha1.GPUJob, visited sets.Set[string]) []string {
	visited.Insert(from.Name)
	for _, name := range waitsFor(from) {
		if name == goal.Name {
			return []string{from.Name}
		}
		if next := stored[v1alpha1.GPUJob](c.cache.indexers.jobs, goal.Namespace, name); next != nil && !visited.Has(name) {
			if path := c.pathTo(goal, next, visited); path != nil {
				return append([]string{from.Name}, path...)
			}
		}
	}
	return nil
}

// awaited keeps a job that has succeeded from expiring before those that wait for it have noted that.
func (c *controller) awaited(job *v1alpha1.GPUJob) bool {
	return job.Status.Phase == v1alpha1.PhaseSucceeded && job.Spec.TTLSecondsAfterFinished != nil &&
		slices.ContainsFunc(c.cache.jobsNeeding(needJob(job.Namespace, job.Name)), func(other *v1alpha1.GPUJob) bool {
			return !deleting(other) && slices.Contains(waitsFor(other), job.Name)
		})
}
