package array

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestIndicesFollowSlurm(t *testing.T) {
	for text, want := range map[string]string{
		"0-3": "[0 1 2 3] 0", "7": "[7] 0", "5, 1,3-5": "[1 3 4 5] 0", "0-15:4": "[0 4 8 12] 0", "0-2%2": "[0 1 2] 2", "1 % 99999999999999999999": "[1] 10000",
		"3-1": "backwards", "0-4:0": "step", "0-10000": "more than 10000", "1e9": "not a list", "1,": "not a list", "%4": "not a list",
		"0-9%0": "how many", "0-9%": "how many", "0-9%-1": "how many", "0-9%2%2": "how many", "99999999999999999999": "goes past",
	} {
		spec, err := Parse(text)
		got := fmt.Sprint(spec.Indices, " ", spec.MaxRunning)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestStringReversesParse(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		spec := Spec{Indices: []int{random.IntN(3)}, MaxRunning: random.IntN(3)}
		for step := 1; random.IntN(20) > 0; {
			if random.IntN(4) == 0 {
				step = 1 + random.IntN(3)
			}
			spec.Indices = append(spec.Indices, spec.Indices[len(spec.Indices)-1]+step)
		}
		if got, err := Parse(spec.String()); err != nil || !slices.Equal(got.Indices, spec.Indices) || got.MaxRunning != spec.MaxRunning {
			t.Fatalf("%v is written %s and read as %v, %v", spec.Indices, spec, got.Indices, err)
		}
	}
}

func TestAMemberIsMissedIfAnyOtherNamesIt(t *testing.T) {
	member := func(index int, spec string) *v1alpha1.GPUJob {
		job := &v1alpha1.GPUJob{Spec: v1alpha1.GPUJobSpec{Array: spec}}
		job.Labels = map[string]string{v1alpha1.LabelIndex: fmt.Sprint(index)}
		return job
	}
	if got := Missing([]*v1alpha1.GPUJob{member(1, "0-2%1"), member(2, ""), member(7, "7,9")}); !slices.Equal(got, []int{0, 9}) {
		t.Errorf("got %v", got)
	}
}
