package main

import (
	"slices"
	"testing"
)

func TestEachStageWaitsForAllOfTheOneBefore(t *testing.T) {
	jobs, objects := pipeline(3, 2)
	if len(jobs) != 6 || len(objects) != 6 {
		t.Fatalf("got %d jobs and %d objects, want 6 of each", len(jobs), len(objects))
	}
	after := [][]string{nil, {jobs[0].name, jobs[1].name}, {jobs[2].name, jobs[3].name}}
	for n, object := range objects {
		if object.Name != jobs[n].name || !slices.Equal(object.Spec.After, after[n/2]) || object.Spec.Suspend != (n < 2) {
			t.Errorf("job %d is %s, after %v, with suspend %v", n, object.Name, object.Spec.After, object.Spec.Suspend)
		}
	}
}
