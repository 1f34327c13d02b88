package view

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// UsageReport has the largest use first.
type UsageReport struct {
	Jobs       []JobUsage       `json:"jobs"`
	Namespaces []NamespaceUsage `json:"namespaces"`
	GPUHours   float64          `json:"gpuHours"`
}

// JobUsage is one job's use over all attempts. GPUs is what it asks for.
type JobUsage struct {
	Namespace   string  `json:"namespace"`
	Name        string  `json:"name"`
	State       string  `json:"state"`
	GPUs        int32   `json:"gpus"`
	HeldSeconds int64   `json:"heldSeconds"`
	GPUHours    float64 `json:"gpuHours"`
}

// NamespaceUsage sums a namespace's jobs.
type NamespaceUsage struct {
	Namespace string  `json:"namespace"`
	Jobs      int     `json:"jobs"`
	GPUsHeld  int32   `json:"gpusHeld"`
	GPUHours  float64 `json:"gpuHours"`
}

// Usage sums the GPU time of jobs, running attempts included.
func Usage(jobs []*v1alpha1.GPUJob, now time.Time) UsageReport {
	report := UsageReport{Jobs: []JobUsage{}, Namespaces: []NamespaceUsage{}}
	place := map[string]int{}
	for _, job := range jobs {
		hours := usage.GPUSeconds(&job.Status, now) / time.Hour.Seconds()
		report.GPUHours += hours
		report.Jobs = append(report.Jobs, JobUsage{
			Namespace: job.Namespace, Name: job.Name, State: State(job), GPUs: podset.TotalGPUs(job),
			HeldSeconds: int64(usage.HeldTime(&job.Status, now) / time.Second), GPUHours: hours,
		})
		if _, ok := place[job.Namespace]; !ok {
			place[job.Namespace] = len(report.Namespaces)
			report.Namespaces = append(report.Namespaces, NamespaceUsage{Namespace: job.Namespace})
		}
		sum := &report.Namespaces[place[job.Namespace]]
		sum.Jobs++
		sum.GPUsHeld += usage.HeldGPUs(&job.Status)
		sum.GPUHours += hours
	}
	slices.SortStableFunc(report.Jobs, func(a, b JobUsage) int { return cmp.Compare(b.GPUHours, a.GPUHours) })
	slices.SortStableFunc(report.Namespaces, func(a, b NamespaceUsage) int { return cmp.Compare(b.GPUHours, a.GPUHours) })
	return report
}
