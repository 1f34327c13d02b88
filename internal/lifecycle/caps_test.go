package lifecycle

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestTheTimeLimitInForce(t *testing.T) {
	// 0 is none. had is what the status of a job that has started says.
	for name, c := range map[string]struct {
		asked, byDefault, most, had, want int32
		started, edited, tooLong, warns   bool
	}{
		"no limit gets the default":              {byDefault: 10, most: 50, want: 10},
		"or else the maximum":                    {most: 50, want: 50},
		"a default is no maximum":                {asked: 99, byDefault: 10, want: 99},
		"at the maximum":                         {asked: 50, most: 50, want: 50},
		"above it":                               {asked: 51, most: 50, want: 50, tooLong: true},
		"a new cap spares a job with no limit":   {started: true, most: 50},
		"and one with a longer limit":            {started: true, asked: 99, most: 50, want: 99},
		"which cannot be raised":                 {started: true, asked: 200, had: 99, most: 50, want: 99, warns: true},
		"nor removed":                            {started: true, had: 99, byDefault: 10, most: 50, want: 99},
		"but lowered":                            {started: true, asked: 70, had: 99, most: 50, want: 70},
		"a running job is raised to the maximum": {started: true, asked: 99, had: 10, most: 50, want: 50, warns: true},
		"an edit has the maximum from now on":    {started: true, edited: true, most: 50, want: 57},
		"and no more by editing again":           {started: true, edited: true, had: 55, most: 50, want: 55},
		"a lowered default spares a running job": {started: true, had: 10, byDefault: 5, want: 10},
	} {
		optional := func(n int32) *int32 { return map[bool]*int32{true: &n}[n != 0] }
		job := &v1alpha1.GPUJob{Spec: v1alpha1.GPUJobSpec{TimeLimitSeconds: optional(c.asked)}}
		if c.started {
			job.Status = v1alpha1.GPUJobStatus{StartTime: &metav1.Time{}, TimeLimitSeconds: optional(c.had), HeldSeconds: 7}
		}
		quota := &v1alpha1.GPUQuota{Spec: v1alpha1.GPUQuotaSpec{DefaultTimeSeconds: optional(c.byDefault), MaxTimeSeconds: optional(c.most)}}
		capped, caps := ApplyCaps(job, map[bool]string{true: "new"}[c.edited], quota, time.Time{})
		got := ptr.Deref(capped.Spec.TimeLimitSeconds, 0)
		if got != c.want || ptr.Deref(caps.TimeLimit, 0) != got || (caps.TooLong != nil) != c.tooLong || (caps.Warnings != nil) != c.warns {
			t.Errorf("%s: got %d and %+v", name, got, caps)
		}
		if ptr.Deref(job.Spec.TimeLimitSeconds, 0) != c.asked {
			t.Errorf("%s: the job itself was changed", name)
		}
	}
}

func TestGraceIsCutDownButNeverToAForcedDeletion(t *testing.T) {
	for _, c := range []struct {
		asked *int64
		most  int32
		want  int64
		warns bool
	}{{new(int64(900)), 600, 600, true}, {new(int64(5)), 600, 5, false}, {nil, 10, 10, false}, {nil, 600, 30, false}, {new(int64(5)), 0, 1, true}} {
		job := &v1alpha1.GPUJob{}
		job.Spec.Template.Spec.TerminationGracePeriodSeconds = c.asked
		capped, caps := ApplyCaps(job, "", &v1alpha1.GPUQuota{Spec: v1alpha1.GPUQuotaSpec{MaxGraceSeconds: &c.most}}, time.Time{})
		if got := ptr.Deref(capped.Spec.Template.Spec.TerminationGracePeriodSeconds, 30); got != c.want || (caps.Warnings != nil) != c.warns {
			t.Errorf("under a cap of %d: got %d and %q, want %d", c.most, got, caps.Warnings, c.want)
		}
	}
}
