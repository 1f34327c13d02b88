package usage

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestUsageCountsEachWorkerUntilItsPodEnds(t *testing.T) {
	now := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	ago := func(seconds int) *metav1.Time {
		return &metav1.Time{Time: now.Add(-time.Duration(seconds) * time.Second)}
	}
	both := []v1alpha1.WorkerStatus{{Rank: 0}, {Rank: 1}}
	for _, c := range []struct {
		name       string
		status     v1alpha1.GPUJobStatus
		ranks      []int32
		gpus       int32
		held       time.Duration
		gpuSeconds float64
	}{
		{name: "never started"},
		{
			name:   "running",
			status: v1alpha1.GPUJobStatus{GPUs: 8, ActiveWorkers: 2, AttemptStartTime: ago(100), Workers: both},
			ranks:  []int32{0, 1}, gpus: 16, held: 100 * time.Second, gpuSeconds: 1600,
		},
		{
			name: "rank 0 has ended",
			status: v1alpha1.GPUJobStatus{GPUs: 8, ActiveWorkers: 1, AttemptStartTime: ago(100),
				Workers: []v1alpha1.WorkerStatus{{Rank: 0, EndTime: ago(90)}, {Rank: 1}}},
			ranks: []int32{1}, gpus: 8, held: 100 * time.Second, gpuSeconds: 880,
		},
		{
			name: "a container has exited, and its pod has not",
			status: v1alpha1.GPUJobStatus{GPUs: 8, ActiveWorkers: 1, AttemptStartTime: ago(100),
				Workers: []v1alpha1.WorkerStatus{{Phase: "Succeeded"}}},
			ranks: []int32{0}, gpus: 8, held: 100 * time.Second, gpuSeconds: 800,
		},
		{
			name:   "a second attempt adds to the first",
			status: v1alpha1.GPUJobStatus{GPUs: 1, ActiveWorkers: 2, AttemptStartTime: ago(10), Workers: both, HeldSeconds: 50, GPUSeconds: 400},
			ranks:  []int32{0, 1}, gpus: 2, held: time.Minute, gpuSeconds: 420,
		},
		{
			name:   "the workers of an ended attempt are only a record",
			status: v1alpha1.GPUJobStatus{Workers: both, HeldSeconds: 50, GPUSeconds: 400},
			held:   50 * time.Second, gpuSeconds: 400,
		},
		{
			name:   "the reader's clock is behind",
			status: v1alpha1.GPUJobStatus{GPUs: 8, ActiveWorkers: 2, AttemptStartTime: ago(-5), Workers: both},
			ranks:  []int32{0, 1}, gpus: 16,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			before := slices.Clone(c.status.Workers)
			var ranks []int32
			for _, w := range ActiveWorkers(&c.status) {
				ranks = append(ranks, w.Rank)
			}
			gpus, held, gpuSeconds := HeldGPUs(&c.status), HeldTime(&c.status, now), GPUSeconds(&c.status, now)
			if !slices.Equal(ranks, c.ranks) || gpus != c.gpus || held != c.held || gpuSeconds != c.gpuSeconds {
				t.Errorf("got ranks %v, %d GPUs, %v and %v GPU-seconds; want %v, %d, %v and %v", ranks, gpus, held, gpuSeconds, c.ranks, c.gpus, c.held, c.gpuSeconds)
			}
			if !slices.EqualFunc(before, c.status.Workers, func(a, b v1alpha1.WorkerStatus) bool { return a.Rank == b.Rank }) {
				t.Errorf("the status now has the workers %v", c.status.Workers)
			}
		})
	}
}
