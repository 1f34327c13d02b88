package main

import (
	"reflect"
	"strings"
	"testing"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/test/localcluster"
)

func TestNodesAreReadWithTheirKinds(t *testing.T) {
	got, _, err := parseNodes("dgx-h100,dgx-a100:4@counted,pcie-8@shared,pcie-8@nvidia-dra")
	want := []localcluster.NodeSpec{
		{Name: "gpu-1", Machine: "dgx-h100"},
		{Name: "gpu-2", Machine: "dgx-a100:4", Kind: inventory.Counted},
		{Name: "gpu-3", Machine: "pcie-8", Kind: inventory.SharedAgent},
		{Name: "gpu-4", Machine: "pcie-8", Kind: inventory.SharedNVIDIA},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for list, want := range map[string]string{"dgx-h100@": "unknown kind", "dgx-h100@counted:4": "unknown kind", "@counted": "unknown machine"} {
		if _, _, err := parseNodes(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", list, err, want)
		}
	}
}

func TestTheStandInAutoscalerFollowsTheControllersFlag(t *testing.T) {
	for flags, want := range map[string]bool{"": false, "-v=2 --autoscale": true, "-autoscale=true": true, "--autoscale=false": false, "--autoscale-timeout=1m": false} {
		if got := autoscales(strings.Fields(flags)); got != want {
			t.Errorf("%q: got %v", flags, got)
		}
	}
}
