package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/internal/array"
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

type dependencies struct {
	succeeded, ended []string
	blocked          *Reason
}

// observeDependencies reads only the jobs and arrays that the spec names. Cycles are found for a whole namespace at once.
func observeDependencies(job *v1alpha1.GPUJob, cache *cluster.Cache, cycle []string) dependencies {
	d := dependencies{succeeded: slices.Clip(job.Status.AfterSucceeded), ended: slices.Clip(job.Status.AfterEnded)}
	var missing, failed, toSucceed, toEnd []string
	for _, name := range podset.WaitsForSuccess(job) {
		switch outcome := cache.OutcomeOf(job.Namespace, name); {
		case outcome.Failed != "":
			failed = append(failed, outcome.Failed)
		case outcome.Unknown || outcome.Missing != "": // A member that has expired may have failed.
			missing = append(missing, cmp.Or(outcome.Missing, name))
		case outcome.Unfinished:
			toSucceed = append(toSucceed, name)
		default:
			d.succeeded = append(d.succeeded, name)
		}
	}
	for _, name := range podset.WaitsForEnd(job) {
		switch outcome := cache.OutcomeOf(job.Namespace, name); {
		case outcome.Unknown:
			missing = append(missing, name)
		case outcome.Unfinished:
			toEnd = append(toEnd, name)
		default:
			d.ended = append(d.ended, name)
		}
	}

	switch {
	case len(failed) > 0:
		d.blocked = &Reason{ReasonDependencyFailed, fmt.Sprintf("waits for %s, which failed: run that again, or take it out of spec.after", display.Some(failed, 3))}
	case len(missing) > 0:
		d.blocked = &Reason{ReasonDependencyMissing, fmt.Sprintf("waits for %s: no such job is in this namespace", display.Some(missing, 3))}
	case len(toSucceed)+len(toEnd) > 0 && cycle != nil:
		d.blocked = &Reason{ReasonDependencyCycle, "spec.after forms a cycle: " + strings.Join(cycle, " -> ")}
	case len(toSucceed) > 0:
		d.blocked = &Reason{ReasonWaitingForJobs, fmt.Sprintf("waits for %s to succeed", display.Some(toSucceed, 3))}
	case len(toEnd) > 0:
		d.blocked = &Reason{ReasonWaitingForJobs, fmt.Sprintf("waits for %s to end", display.Some(toEnd, 3))}
	}
	return d
}

// isAwaited keeps a finished job from expiring before those that can use its outcome have recorded it.
// A failed member of an array is kept too, since the rest might otherwise pass for the whole.
func isAwaited(job *v1alpha1.GPUJob, cache *cluster.Cache) bool {
	for _, name := range []string{job.Name, array.NameOf(job)} {
		ref := cluster.JobReference(job.Namespace, name)
		meansIt := func(name string) bool { return cluster.JobReference(job.Namespace, name) == ref }
		if slices.ContainsFunc(cache.JobsReferringTo(ref), func(other *v1alpha1.GPUJob) bool {
			return !podset.Deleting(other) && (job.Status.Phase == v1alpha1.PhaseSucceeded || name != job.Name || slices.ContainsFunc(podset.WaitsForEnd(other), meansIt))
		}) {
			return true
		}
	}
	return false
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
	vertices, names := map[string]*vertex{}, sets.New[string]()
	for _, job := range jobs {
		if waitsFor := podset.WaitsFor(job); len(waitsFor) > 0 {
			vertices[job.Name] = &vertex{name: job.Name, waitsFor: waitsFor}
		}
		names.Insert(job.Name)
	}
	// An array waits for its members, unless a job has its name.
	for _, job := range jobs {
		if name := array.NameOf(job); name != "" && !names.Has(name) && vertices[job.Name] != nil {
			vertices[name] = cmp.Or(vertices[name], &vertex{name: name})
			vertices[name].waitsFor = append(vertices[name].waitsFor, job.Name)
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
