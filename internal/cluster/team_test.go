package cluster

import (
	"strings"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestGuaranteesThatTheClusterCannotKeepAreNamed(t *testing.T) {
	type entries = []v1alpha1.Guarantee
	gpus := map[string]int{"NVIDIA H100 80GB HBM3": 16, "NVIDIA A100-SXM4-40GB": 8}
	for _, c := range []struct {
		own, others entries
		want        string
	}{
		{entries{{GPUs: 16, Model: "H100"}}, entries{{GPUs: 8}}, ""},
		{entries{{GPUs: 8, Model: "H100"}}, entries{{GPUs: 9, Model: "h100 80gb"}}, "the guarantees of all teams add up to 17 H100, and the cluster has 16"},
		{entries{{GPUs: 8, Model: "A100"}}, entries{{GPUs: 17}}, "the guarantees of all teams add up to 25 GPUs, and the cluster has 24"},
		{entries{{GPUs: 20}, {GPUs: 20}}, nil, "the guarantees of all teams add up to 40 GPUs, and the cluster has 24"},
		{entries{{GPUs: 99, Model: "A10"}}, nil, `the guarantee names the model "A10", which no GPU matches; the cluster has NVIDIA A100-SXM4-40GB, NVIDIA H100 80GB HBM3`},
		{entries{{GPUs: 8}}, entries{{GPUs: 99, Model: "A10"}}, ""},
		{nil, entries{{GPUs: 99}}, ""},
	} {
		all := []*v1alpha1.GPUQuota{{Spec: v1alpha1.GPUQuotaSpec{Guaranteed: c.own}}, {Spec: v1alpha1.GPUQuotaSpec{Guaranteed: c.others}}}
		if got := strings.Join(GuaranteeWarnings(all[0], all, gpus), "\n"); got != c.want {
			t.Errorf("%v beside %v: got %q, want %q", c.own, c.others, got, c.want)
		}
	}
}

func TestAGuaranteeAboveItsOwnCapIsNamed(t *testing.T) {
	quota := &v1alpha1.GPUQuota{Spec: v1alpha1.GPUQuotaSpec{Guaranteed: []v1alpha1.Guarantee{{GPUs: 4}}, MaxGPUs: new(int32(2))}}
	if got := GuaranteeWarnings(quota, []*v1alpha1.GPUQuota{quota}, map[string]int{"H100": 8}); len(got) != 1 || !strings.Contains(got[0], "own maxGPUs of 2") {
		t.Errorf("got %q", got)
	}
}
