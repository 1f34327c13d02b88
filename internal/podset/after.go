package podset

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// WaitsFor lists the jobs of spec.after whose success the job has yet to record. They hold back only its first start.
func WaitsFor(job *v1alpha1.GPUJob) []string {
	switch {
	case job.Status.StartTime != nil || job.Status.Phase.Finished():
		return nil
	case len(job.Status.AfterSucceeded) == 0:
		return job.Spec.After
	}
	return slices.DeleteFunc(slices.Clone(job.Spec.After), sets.New(job.Status.AfterSucceeded...).Has)
}
