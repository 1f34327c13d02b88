package lifecycle

import (
	"cmp"
	"time"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// cancelTime is when the job is cancelled unless its client moves that on, or zero.
func cancelTime(job *v1alpha1.GPUJob) time.Time {
	at, _ := time.Parse(time.RFC3339, job.Annotations[v1alpha1.AnnotationCancelTime])
	return at
}

// ApplyCancelTime returns a copy that is cancelled once that time has passed, and else the job itself.
// A renewal that comes after the stop has begun is too late.
func ApplyCancelTime(job *v1alpha1.GPUJob, timer *Timer) *v1alpha1.GPUJob {
	at, last := cancelTime(job), cmp.Or(job.Status.Stopping, LastEnded(&job.Status))
	if job.Spec.Cancel || at.IsZero() || job.Status.Phase.Finished() || timer.WaitsFor(at) && (last == nil || last.Reason != v1alpha1.ReasonCancelled) {
		return job
	}
	copied := *job
	copied.Spec.Cancel = true
	return &copied
}

func cancelled(job *v1alpha1.GPUJob, now time.Time) *v1alpha1.AttemptRecord {
	if at := cancelTime(job); !at.IsZero() && !now.Before(at) {
		return &v1alpha1.AttemptRecord{Reason: v1alpha1.ReasonCancelled, Message: "the job was cancelled, because the client that was attached to it went away"}
	}
	return &v1alpha1.AttemptRecord{Reason: v1alpha1.ReasonCancelled, Message: "the job was cancelled"}
}
