// Package usage counts the GPUs that a job holds and the GPU time that it has used.
// It reads the job's status alone, so the controller and the CLI give the same figures.
// meter.go sums that into accounts which outlive the jobs, and month.go is how they are stored.
package usage

import (
	"slices"
	"strings"
	"time"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// maxUserLength bounds what a name can add to the accounts.
const maxUserLength = 253

// UserOf is empty for a job that names no submitter.
func UserOf(job *v1alpha1.GPUJob) string {
	user := job.Annotations[v1alpha1.AnnotationUser]
	return strings.ToValidUTF8(user[:min(len(user), maxUserLength)], "")
}

func ActiveWorkers(status *v1alpha1.GPUJobStatus) []v1alpha1.WorkerStatus {
	if status.AttemptStartTime == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(status.Workers), func(w v1alpha1.WorkerStatus) bool { return w.EndTime != nil })
}

func HeldGPUs(status *v1alpha1.GPUJobStatus) int32 { return status.GPUs * status.ActiveWorkers }

// HeldTime is how long the job has held GPUs, over all attempts. The time limit counts this.
func HeldTime(status *v1alpha1.GPUJobStatus, now time.Time) time.Duration {
	return time.Duration(status.HeldSeconds)*time.Second + sinceAttemptStart(status, now)
}

// GPUSeconds is GPUs times seconds, over all attempts. A worker counts until its pod ends.
func GPUSeconds(status *v1alpha1.GPUJobStatus, now time.Time) float64 {
	total := float64(status.GPUSeconds)
	for _, w := range status.Workers {
		end := now
		if w.EndTime != nil {
			end = w.EndTime.Time
		}
		total += float64(status.GPUs) * sinceAttemptStart(status, end).Seconds()
	}
	return total
}

func sinceAttemptStart(status *v1alpha1.GPUJobStatus, t time.Time) time.Duration {
	if status.AttemptStartTime == nil {
		return 0
	}
	return max(t.Sub(status.AttemptStartTime.Time), 0)
}
