package usage

import (
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// ReasonDeleted ends an attempt whose job was deleted, and so has no status to say why.
const ReasonDeleted = "Deleted"

// Attempt is the GPU time of one attempt. As JSON it is a line of the controller's output.
type Attempt struct {
	Key
	Job    string `json:"job"`
	UID    string `json:"uid"`
	Number int32  `json:"attempt"`
	// Reason is empty while it runs, and End is then the present.
	Reason     string    `json:"reason"`
	Start      time.Time `json:"startTime"`
	End        time.Time `json:"endTime"`
	GPUs       int32     `json:"gpus"`
	GPUSeconds int64     `json:"gpuSeconds"`
	// GPUsByModel takes the place of the model, if the job's roles had several.
	GPUsByModel map[string]int32 `json:"gpusByModel,omitempty"`
}

// attemptsOf returns those that the job's status still tells of, oldest first. Attempts
// that have left the history, or that a release without accounts ended, are summed as one.
func attemptsOf(job *v1alpha1.GPUJob, now time.Time) (attempts []Attempt) {
	status := &job.Status
	if status.StartTime == nil {
		return nil
	}
	common := Attempt{Key: Key{Namespace: job.Namespace, User: UserOf(job)}, Job: job.Name, UID: string(job.UID)}
	rest := common
	rest.Reason, rest.Start, rest.End, rest.GPUSeconds = "Unknown", status.StartTime.Time, status.StartTime.Time, status.GPUSeconds
	for _, r := range status.History {
		if r.StartTime == nil || r.EndTime == nil {
			continue
		}
		if r.GPUs == 0 {
			rest.Number, rest.End = r.Attempt, r.EndTime.Time
			continue
		}
		if len(attempts) == 0 && rest.Number == 0 {
			rest.Number, rest.End = r.Attempt-1, r.StartTime.Time
		}
		a := common
		a.Number, a.Reason, a.Start, a.End = r.Attempt, r.Reason, r.StartTime.Time, r.EndTime.Time
		a.Model, a.GPUs, a.GPUsByModel, a.GPUSeconds = r.Model, r.GPUs, ptr.Deref(r.GPUsByModel, nil), r.GPUSeconds
		attempts, rest.GPUSeconds = append(attempts, a), rest.GPUSeconds-r.GPUSeconds
	}
	if rest.GPUSeconds > 0 {
		attempts = append([]Attempt{rest}, attempts...)
	}
	if start := status.AttemptStartTime; start != nil {
		a := common
		a.Number, a.Start, a.End, a.GPUSeconds = status.Attempt, start.Time, now, attemptGPUSeconds(status, now)
		if a.GPUs, a.Model, a.GPUsByModel = AttemptGPUs(status); a.GPUs > 0 {
			attempts = append(attempts, a)
		}
	}
	return attempts
}

// attemptGPUSeconds is what the running attempt had used at a time.
func attemptGPUSeconds(status *v1alpha1.GPUJobStatus, at time.Time) (total int64) {
	for _, w := range status.Workers {
		end := at
		if w.EndTime != nil && w.EndTime.Time.Before(at) {
			end = w.EndTime.Time
		}
		total += int64(GPUsOf(status, w)) * int64(sinceAttemptStart(status, end)/time.Second)
	}
	return total
}

// before returns how much of an attempt of this job was used before a time. Where the status no longer
// says when each worker ended, it returns the most that can have been, so that nothing is counted twice.
func (a Attempt) before(job *v1alpha1.GPUJob, at time.Time) int64 {
	switch {
	case !a.Start.Before(at):
		return 0
	case a.Reason == "":
		return min(attemptGPUSeconds(&job.Status, at), a.GPUSeconds)
	case a.GPUs == 0:
		return a.GPUSeconds
	}
	return min(int64(a.GPUs)*int64(at.Sub(a.Start)/time.Second), a.GPUSeconds)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
