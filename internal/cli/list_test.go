package cli

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func jobWith(title string, age time.Duration, status v1alpha1.GPUJobStatus) *v1alpha1.GPUJob {
	namespace, name, _ := strings.Cut(title, "/")
	return &v1alpha1.GPUJob{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, CreationTimestamp: metav1.NewTime(noon.Add(-age))},
		Spec:       v1alpha1.GPUJobSpec{GPUs: 4, Workers: 2}, Status: status,
	}
}

// secondAttempt held 8 GPUs for an hour, and has held them again for half an hour.
func secondAttempt(title string) *v1alpha1.GPUJob {
	return jobWith(title, 9*time.Hour, v1alpha1.GPUJobStatus{
		Phase: v1alpha1.PhaseRunning, GPUs: 4, ActiveWorkers: 2, Attempt: 2, Nodes: "a,b", HeldSeconds: 3600, GPUSeconds: 8 * 3600,
		AttemptStartTime: &metav1.Time{Time: noon.Add(-30 * time.Minute)},
	})
}

func TestARowCountsTheRunningAttemptAndTellsTheStart(t *testing.T) {
	running := secondAttempt("a/train")
	running.Spec.TimeLimitSeconds = ptr.To[int32](4 * 3600)
	waiting := jobWith("a/next", 0, v1alpha1.GPUJobStatus{
		Phase: v1alpha1.PhaseQueued, Reason: "Reserved", EstimatedStartTime: &metav1.Time{Time: noon.Add(150 * time.Minute)},
	})
	for job, want := range map[*v1alpha1.GPUJob]string{running: "train|Running|8/8|1h30m/4h|-|1|a,b", waiting: "next|Queued|0/8|0s|in 2h30m|0|Reserved"} {
		var got []string
		for _, cell := range (&listOptions{}).row(listEntry{job}, false, noon) {
			got = append(got, cell.Text)
		}
		if strings.Join(got, "|") != want {
			t.Errorf("got %q, want %s", got, want)
		}
	}
}
