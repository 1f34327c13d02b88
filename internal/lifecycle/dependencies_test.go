package lifecycle

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestFindCycles(t *testing.T) {
	for graph, want := range map[string]map[string]string{
		"a:b b:c c:":            {},
		"a:b,c b:d c:d d:e":     {},
		"a:a":                   {"a": "aa"},
		"a:b b:a c:a":           {"a": "aba", "b": "bab"},
		"a:x,b b:c c:b,a x:y":   {"a": "abcb", "b": "bcb", "c": "cbc"},
		"a:b b:a,c c:d d:e e:d": {"a": "aba", "b": "bab", "d": "ded", "e": "ede"},
	} {
		var jobs []*v1alpha1.GPUJob
		for entry := range strings.FieldsSeq(graph) {
			name, after, _ := strings.Cut(entry, ":")
			jobs = append(jobs, newJob(name, strings.FieldsFunc(after, func(r rune) bool { return r == ',' })...))
		}
		got := map[string]string{}
		for name, path := range FindCycles(jobs) {
			got[name] = strings.Join(path, "")
		}
		if !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", graph, got, want)
		}
	}
}

func TestALongCycleIsShortenedAndAFinishedJobBreaksIt(t *testing.T) {
	var jobs []*v1alpha1.GPUJob
	for i := range 1000 {
		jobs = append(jobs, newJob(fmt.Sprint(i), fmt.Sprint((i+1)%1000)))
	}
	if cycles := FindCycles(jobs); len(cycles) != 1000 || len(cycles["0"]) != maxCycleNames+1 {
		t.Errorf("%d jobs are in the cycle, and the first has the path %v", len(cycles), cycles["0"])
	}
	jobs[500].Status.Phase = v1alpha1.PhaseFailed
	if cycles := FindCycles(jobs); len(cycles) > 0 {
		t.Errorf("%d jobs are still in a cycle", len(cycles))
	}
}

func TestAFailedJobOutlivesItsTTLOnlyForThoseWhoWouldMisreadItsAbsence(t *testing.T) {
	for name, tc := range map[string]struct {
		spec v1alpha1.GPUJobSpec
		want bool
	}{
		"after the job":       {v1alpha1.GPUJobSpec{After: []string{"prep-0"}}, false},
		"after any end of it": {v1alpha1.GPUJobSpec{AfterAny: []string{"prep-0"}}, true},
		"after its array":     {v1alpha1.GPUJobSpec{After: []string{"prep"}}, true},
		"after another":       {v1alpha1.GPUJobSpec{After: []string{"other"}}, false},
	} {
		failed, waiting := &v1alpha1.GPUJob{Status: v1alpha1.GPUJobStatus{Phase: v1alpha1.PhaseFailed}}, &v1alpha1.GPUJob{Spec: tc.spec}
		failed.Name, failed.Labels, waiting.Name = "prep-0", map[string]string{v1alpha1.LabelArray: "prep"}, "report"
		if got := isAwaited(failed, cluster.NewSnapshot(failed, waiting)); got != tc.want {
			t.Errorf("%s: it is kept: %t", name, got)
		}
	}
}
