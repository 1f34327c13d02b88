package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestRolesAndRanksAreThoseOfTheAttemptOrOfTheEditThatWaits(t *testing.T) {
	job := decode[v1alpha1.GPUJob](t, `
metadata: {name: j}
spec: {workers: 2, roles: [{name: new}, {name: rollout, workers: 2}]}
status: {workers: [{rank: 0}, {rank: 1, role: old}, {rank: 2, role: rollout}, {rank: 3, role: rollout}]}`)
	rank := func(n int32) *int32 { return &n }
	for _, c := range []struct {
		workers workerSelector
		want    string
	}{
		{workerSelector{}, "first 0"},
		{workerSelector{role: "main"}, "first 0"},
		{workerSelector{role: "old"}, "first 1"},
		{workerSelector{role: "rollout"}, "first 2"},
		{workerSelector{role: "rollout", rank: rank(4)}, "first 4"},
		{workerSelector{role: "rollout", rank: rank(0)}, "which has 2-3"},
		{workerSelector{role: "nope"}, "only main, new, old, rollout"},
		{workerSelector{rank: rank(5)}, "has 5 workers"},
	} {
		err := c.workers.check(&job)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint("first ", *c.workers.first(&job).rank)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
	if one, two := (workerSelector{role: "old"}).label(&job, "old", 1, false), (workerSelector{role: "rollout"}).label(&job, "rollout", 2, true); one != "" || two != "j rollout rank 2" {
		t.Errorf("the labels are %q and %q", one, two)
	}
}
