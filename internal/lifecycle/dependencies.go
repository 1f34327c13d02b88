package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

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

const maxCycleNames = 10

// vertex is a job in Tarjan's algorithm for strongly connected components.
type vertex struct {
	name     string
	waitsFor []string
	// index counts from 1 in the order of visits, and lowLink is the least index that the job leads back to.
	index, lowLink int
	// done is set once the job's component is complete.
	done bool
	// next is a job of the same component that this one waits for, or nil.
	next *vertex
}

// FindCycles takes the jobs of one namespace, and returns by name those whose spec.after leads back
// to them. For each it gives a path from the job round a cycle. Its time is linear in the jobs and their entries.
func FindCycles(jobs []*v1alpha1.GPUJob) map[string][]string {
	vertices := map[string]*vertex{}
	for _, job := range jobs {
		if waitsFor := podset.WaitsFor(job); len(waitsFor) > 0 {
			vertices[job.Name] = &vertex{name: job.Name, waitsFor: waitsFor}
		}
	}
	var stack []*vertex
	visited := 0
	var visit func(v *vertex)
	visit = func(v *vertex) {
		visited++
		v.index, v.lowLink = visited, visited
		depth := len(stack)
		stack = append(stack, v)
		for _, name := range v.waitsFor {
			w := vertices[name]
			if w != nil && w.index == 0 {
				visit(w)
			}
			if w != nil && !w.done {
				v.lowLink, v.next = min(v.lowLink, w.lowLink), cmp.Or(v.next, w)
			}
		}
		if v.lowLink == v.index {
			for _, member := range stack[depth:] {
				member.done = true
			}
			stack = stack[:depth]
		}
	}
	cycles := map[string][]string{}
	for name, v := range vertices {
		if v.index == 0 {
			visit(v)
		}
		if v.next != nil {
			cycles[name] = v.pathToRepeat()
		}
	}
	return cycles
}

func (v *vertex) pathToRepeat() (path []string) {
	for ; !slices.Contains(path, v.name); v = v.next {
		if len(path) == maxCycleNames {
			return append(path, "...")
		}
		path = append(path, v.name)
	}
	return append(path, v.name)
}
