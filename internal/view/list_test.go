package view

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestARowSaysWhatAJobHoldsAndWhereOrWhy(t *testing.T) {
	reserved := func(j *v1alpha1.GPUJob) {
		j.Status.Message, j.Status.ReservedNodes = "none is free", []string{"n", "m"}
	}
	for want, job := range map[string]*v1alpha1.GPUJob{
		"Running|16/16|n,m|":                    newJob("a/x", runningOn("n", "m")),
		"Running|8/16|n,m|":                     newJob("a/x", runningOn("n", "m"), rankZeroEnded),
		"Running|8/4|n (edit waits: Reserved)|": newJob("a/x", runningOn("n"), gpus(4), editWaits(scheduler.ReasonReserved)),
		"Cancelled|0/8|Cancelled|":              newJob("a/x", inPhase(v1alpha1.PhaseFailed), reason(v1alpha1.ReasonCancelled)),
		"Queued|0/8||":                          newJob("a/x", inPhase("")),

		"Queued|0/8|InsufficientGPUs|none is free; reserved for it: n, m": newJob("a/x", reserved),
	} {
		r := RowOf(job, noon)
		if got := fmt.Sprintf("%s|%d/%d|%s|%s", r.State, r.HeldGPUs, r.WantedGPUs, r.NodesOrReason, r.Message); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestTheEndOfABackoffIsAStartOnlyDuringTheBackoff(t *testing.T) {
	for why, want := range map[string]string{lifecycle.ReasonBackoff: "soon", scheduler.ReasonInsufficientGPUs: ""} {
		job := newJob("a/x", reason(why))
		job.Status.RetryTime = &metav1.Time{Time: noon}
		if got := ExpectedStart(job, noon); got != want {
			t.Errorf("%s: the start is %q, want %q", why, got, want)
		}
	}
}
