package view

import (
	"slices"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestUsageAddsTheRunningAttemptToThoseThatEnded(t *testing.T) {
	earlier := func(seconds int64) jobOption { return func(j *v1alpha1.GPUJob) { j.Status.GPUSeconds = seconds } }
	report := Usage([]*v1alpha1.GPUJob{
		newJob("b/ended", inPhase(v1alpha1.PhaseSucceeded), earlier(1800)),
		newJob("c/half-done", runningOn("n", "m"), rankZeroEnded),
		newJob("a/x", gpus(4), runningOn("n", "m"), earlier(8*3600)),
		newJob("a/y", gpus(4), runningOn("n", "m"), earlier(8*3600)),
	}, noon)
	want := []NamespaceUsage{{"a", 2, 16, 24}, {"c", 1, 8, 6}, {"b", 1, 0, 0.5}}
	if report.GPUHours != 30.5 || !slices.Equal(report.Namespaces, want) || report.Jobs[0].Name != "x" {
		t.Errorf("got %+v", report)
	}
}
