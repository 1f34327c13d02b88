package lifecycle

import (
	"slices"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// maxCycleNames bounds the names that are kept for one job.
const maxCycleNames = 10

// vertex is a job in Tarjan's algorithm for strongly connected components.
type vertex struct {
	name     string
	waitsFor []string
	// index counts from 1 in the order of visits, and lowLink is the least index that the job leads back to.
	index, lowLink int
	// component is nil until the job's component is complete.
	component *vertex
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
	findComponents(vertices)
	for _, v := range vertices {
		if i := slices.IndexFunc(v.waitsFor, func(name string) bool { return vertices[name] != nil && vertices[name].component == v.component }); i >= 0 {
			v.next = vertices[v.waitsFor[i]]
		}
	}
	cycles := map[string][]string{}
	for name, v := range vertices {
		if v.next != nil {
			cycles[name] = v.pathToRepeat()
		}
	}
	return cycles
}

func findComponents(vertices map[string]*vertex) {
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
			if w != nil && w.component == nil {
				v.lowLink = min(v.lowLink, w.lowLink)
			}
		}
		if v.lowLink == v.index {
			for _, member := range stack[depth:] {
				member.component = v
			}
			stack = stack[:depth]
		}
	}
	for _, v := range vertices {
		if v.index == 0 {
			visit(v)
		}
	}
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
