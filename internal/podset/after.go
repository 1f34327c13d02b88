package podset

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// WaitsFor lists the jobs and arrays of spec.after and spec.afterAny that still hold the job back. They do so only before its first start.
func WaitsFor(job *v1alpha1.GPUJob) []string {
	return slices.Concat(WaitsForSuccess(job), WaitsForEnd(job))
}

// WaitsForSuccess lists those of spec.after whose success the job has yet to record.
func WaitsForSuccess(job *v1alpha1.GPUJob) []string {
	return unrecorded(job, job.Spec.After, job.Status.AfterSucceeded)
}

// WaitsForEnd lists those of spec.afterAny whose end the job has yet to record.
func WaitsForEnd(job *v1alpha1.GPUJob) []string {
	return unrecorded(job, job.Spec.AfterAny, job.Status.AfterEnded)
}

func unrecorded(job *v1alpha1.GPUJob, names, recorded []string) []string {
	switch {
	case job.Status.StartTime != nil || job.Status.Phase.Finished():
		return nil
	case len(recorded) == 0:
		return names
	}
	return slices.DeleteFunc(slices.Clone(names), sets.New(recorded...).Has)
}
