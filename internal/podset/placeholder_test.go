package podset

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestAPlaceholderNeedsASharedNodeThatSuitsTheJobAndItsVolumes(t *testing.T) {
	either := func(key string, values ...string) *corev1.NodeSelector {
		selector := &corev1.NodeSelector{}
		for _, value := range values {
			selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, corev1.NodeSelectorTerm{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}},
			})
		}
		return selector
	}
	pods := Placeholders(&v1alpha1.GPUJob{}, scheduler.ScaleUp{PodSet: scheduler.PodSet{
		Workers: 2, GPUs: 1, VolumeNodes: []*corev1.NodeSelector{either("zone", "a", "b"), nil},
		Affinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: either("pool", "x", "y")},
	}})
	for labels, want := range map[[3]string]bool{
		{"a", "y", "true"}: true, {"b", "x", "true"}: true, {"c", "x", "true"}: false, {"a", "z", "true"}: false, {"a", "x", "false"}: false,
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"zone": labels[0], "pool": labels[1], v1alpha1.LabelShared: labels[2]}}}
		if got, err := nodeaffinity.GetRequiredNodeAffinity(pods[1]).Match(node); got != want || err != nil {
			t.Errorf("%v: got %v, %v", labels, got, err)
		}
	}
}
