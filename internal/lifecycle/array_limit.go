package lifecycle

import (
	"fmt"
	"slices"

	"github.com/gpujob/gpujob/internal/array"
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// With a limit of N, only the first N unfinished members of an array join the queue. A job never
// becomes unfinished again, so a stale cache can hold a member back and never let one too many in.

// arrayLimit is set while the job's array has no place for it.
func arrayLimit(job *v1alpha1.GPUJob, cache *cluster.Cache) *Reason {
	if !waitsForArray(job) {
		return nil
	}
	limit, ahead := array.MaxRunning(job), 0
	for _, other := range cache.MembersOf(job.Namespace, array.NameOf(job)) {
		if other.UID == job.UID || leftArray(other) || other.Status.StartTime == nil && array.ByCreation(other, job) > 0 {
			continue
		}
		if ahead++; ahead == limit {
			return &Reason{ReasonArrayLimit, fmt.Sprintf("the array %s runs at most %s at a time", array.NameOf(job), display.Count(limit, "job"))}
		}
	}
	return nil
}

func waitsForArray(job *v1alpha1.GPUJob) bool {
	return job.Status.StartTime == nil && array.MaxRunning(job) > 0 && array.NameOf(job) != ""
}

func leftArray(job *v1alpha1.GPUJob) bool { return job.Status.Phase.Finished() || podset.Deleting(job) }

// NextInArray returns the members that the limit may just have let in.
func NextInArray(members []*v1alpha1.GPUJob) (next []*v1alpha1.GPUJob) {
	if !slices.ContainsFunc(members, waitsForArray) {
		return nil
	}
	for place, job := range slices.SortedFunc(slices.Values(slices.DeleteFunc(slices.Clone(members), leftArray)), array.ByCreation) {
		if waitsForArray(job) && place < array.MaxRunning(job) {
			next = append(next, job)
		}
	}
	return next
}
