package topology

import (
	"strings"
	"testing"
)

func TestLabelsGiveANodesLevels(t *testing.T) {
	custom := NetworkLabels{"row", "rack"}
	for name, c := range map[string]struct {
		labels map[string]string
		want   string
	}{
		"none": {nil, ""},
		"AWS": {map[string]string{
			"topology.kubernetes.io/zone": "z", "topology.k8s.aws/network-node-layer-1": "1",
			"topology.k8s.aws/network-node-layer-2": "2", "topology.k8s.aws/network-node-layer-3": "3",
		}, "zone=z core=1 spine=2 leaf=3"},
		"Google, with NVLink between nodes": {map[string]string{
			"cloud.google.com/gce-topology-block": "b", "cloud.google.com/gce-topology-subblock": "s", "nvidia.com/gpu.clique": "c",
		}, "spine=b leaf=s nvlink=c"},
		"the flag comes first":   {map[string]string{"rack": "r", "network.topology.nvidia.com/leaf": "l", "network.topology.nvidia.com/spine": "s"}, "leaf=r"},
		"an empty value is none": {map[string]string{"rack": "", "network.topology.nvidia.com/leaf": "l"}, "leaf=l"},
	} {
		var got []string
		for level, label := range PathOf(c.labels, custom) {
			if label.Key != "" {
				got = append(got, Level(level).String()+"="+label.Value)
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestALeafsNameMayRepeatUnderAnotherSpine(t *testing.T) {
	in := func(row string) Path {
		return PathOf(map[string]string{"row": row, "rack": "1", "nvidia.com/gpu.clique": "c"}, NetworkLabels{"row", "rack"})
	}
	if a, b := in("a"), in("b"); a.Domain(Leaf) == b.Domain(Leaf) || a.Domain(NVLink) != b.Domain(NVLink) {
		t.Errorf("the paths are %v and %v", a, b)
	}
}

func TestTheFlagTakesOnlyAFewLabelKeys(t *testing.T) {
	for text, valid := range map[string]bool{"": true, "example.com/row, rack": true, "a,b,c,d": true, "a,b,c,d,e": false, "rack=1": false} {
		if err := new(NetworkLabels).Set(text); (err == nil) != valid {
			t.Errorf("%q: %v", text, err)
		}
	}
}
