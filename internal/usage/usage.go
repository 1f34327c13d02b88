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

// RoleOf returns the GPUs and the model of each worker of a role, or with "" of each top-level worker, in the running attempt.
func RoleOf(status *v1alpha1.GPUJobStatus, role string) v1alpha1.RoleStatus {
	if i := slices.IndexFunc(status.Roles, func(r v1alpha1.RoleStatus) bool { return r.Name == role }); i >= 0 {
		return status.Roles[i]
	}
	return v1alpha1.RoleStatus{GPUs: status.GPUs, Model: status.Model}
}

// GPUsOf takes a worker of the running attempt.
func GPUsOf(status *v1alpha1.GPUJobStatus, w v1alpha1.WorkerStatus) int32 {
	return RoleOf(status, w.Role).GPUs
}

func HeldGPUs(status *v1alpha1.GPUJobStatus) (gpus int32) {
	if len(status.Roles) == 0 {
		return status.GPUs * status.ActiveWorkers
	}
	for _, w := range ActiveWorkers(status) {
		gpus += GPUsOf(status, w)
	}
	return gpus
}

// GPUsByModel sums the GPUs of some workers of the running attempt.
func GPUsByModel(status *v1alpha1.GPUJobStatus, workers []v1alpha1.WorkerStatus) map[string]int32 {
	byModel := map[string]int32{}
	for _, w := range workers {
		if role := RoleOf(status, w.Role); role.GPUs > 0 {
			byModel[role.Model] += role.GPUs
		}
	}
	return byModel
}

// AttemptGPUs returns those of all workers of the running attempt, and either their one model or each model's part.
func AttemptGPUs(status *v1alpha1.GPUJobStatus) (gpus int32, model string, byModel map[string]int32) {
	byModel = GPUsByModel(status, status.Workers)
	for name, part := range byModel {
		gpus, model = gpus+part, name
	}
	if len(byModel) > 1 {
		return gpus, "", byModel
	}
	return gpus, model, nil
}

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
		total += float64(GPUsOf(status, w)) * sinceAttemptStart(status, end).Seconds()
	}
	return total
}

func sinceAttemptStart(status *v1alpha1.GPUJobStatus, t time.Time) time.Duration {
	if status.AttemptStartTime == nil {
		return 0
	}
	return max(t.Sub(status.AttemptStartTime.Time), 0)
}
