package controller

import (
	"slices"
	"sync"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// dependencyCycles has the result of lifecycle.FindCycles for each namespace that has any.
// A search from each job would take quadratic time.
type dependencyCycles struct{ byNamespace sync.Map }

func (d *dependencyCycles) in(namespace string) map[string][]string {
	stored, _ := d.byNamespace.Load(namespace)
	cycles, _ := stored.(map[string][]string)
	return cycles
}

func (d *dependencyCycles) of(job *v1alpha1.GPUJob) []string { return d.in(job.Namespace)[job.Name] }

func (d *dependencyCycles) update(cache *cluster.Cache, namespace string) []*v1alpha1.GPUJob {
	jobs := cache.JobsIn(namespace)
	before, after := d.in(namespace), lifecycle.FindCycles(jobs)
	if len(after) == 0 {
		d.byNamespace.Delete(namespace)
	} else {
		d.byNamespace.Store(namespace, after)
	}
	return slices.DeleteFunc(jobs, func(job *v1alpha1.GPUJob) bool { return slices.Equal(before[job.Name], after[job.Name]) })
}
