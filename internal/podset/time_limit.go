package podset

import (
	"time"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// TimeLeft is what the ended attempts in status have left of the job's time limit, if it has one.
func TimeLeft(job *v1alpha1.GPUJob, status *v1alpha1.GPUJobStatus) (left time.Duration, limited bool) {
	if job.Spec.TimeLimitSeconds == nil {
		return 0, false
	}
	return time.Duration(int64(*job.Spec.TimeLimitSeconds)-status.HeldSeconds) * time.Second, true
}

// Deadline is when the time limit ends the attempt that began at started, or zero.
func Deadline(job *v1alpha1.GPUJob, started time.Time) time.Time {
	if left, limited := TimeLeft(job, &job.Status); limited {
		return started.Add(left)
	}
	return time.Time{}
}
