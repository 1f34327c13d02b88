//go:build e2e

package e2e

// Changing a worker's kind for one test. Call these before newUser, so that its pods have gone when the node is changed back.

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// labelDevicePlugin runs the device plugin of simulated GPUs on a node.
const labelDevicePlugin = "nvidia.com/gpu.deploy.device-plugin"

// setLabel sets a node's label to "true", or removes it.
func setLabel(node, key string, set bool) error {
	value := "null"
	if set {
		value = `"true"`
	}
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: %s}}}`, key, value)
	_, err := kube.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func getNode(t *testing.T, name string) *corev1.Node {
	t.Helper()
	node, err := kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	must(t, err)
	return node
}

func awaitOffered(t *testing.T, node string, want int) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s to offer %d %s", node, want, inventory.NVIDIAResource), func() error {
		if got := inventory.AllocatableGPUs(getNode(t, node)); got != want {
			return fmt.Errorf("it offers %d", got)
		}
		return nil
	})
}

func awaitMode(t *testing.T, node string, shared, changing bool) {
	t.Helper()
	eventually(t, fmt.Sprintf("the agent on %s to publish shared %t and changing %t", node, shared, changing), func() error {
		if mode, ok := inventory.ModeOf(node, allSlices(t)); !ok || mode.Shared != shared || (mode.Change != "") != changing {
			return fmt.Errorf("its mode is %+v (published: %t)", mode, ok)
		}
		return nil
	})
}

func awaitNoReservedTaint(t *testing.T, nodes ...string) {
	t.Helper()
	eventually(t, "the reserved taint to go", func() error {
		for _, node := range nodes {
			if slices.ContainsFunc(getNode(t, node).Spec.Taints, inventory.IsReservedTaint) {
				return fmt.Errorf("%s has it", node)
			}
		}
		return nil
	})
}

// useCounted makes these nodes counted. On any but nodeC, the device plugin takes the agent's place.
func useCounted(t *testing.T, nodes ...string) {
	t.Helper()
	t.Cleanup(func() { awaitWholeCluster(t) })
	for _, node := range nodes {
		t.Cleanup(func() {
			must(t, setLabel(node, v1alpha1.LabelShared, false))
			if node != nodeC {
				must(t, setLabel(node, labelDevicePlugin, false))
				must(t, setLabel(node, v1alpha1.LabelEnabled, true))
				awaitOffered(t, node, 0)
			}
			awaitNoReservedTaint(t, node)
		})
		must(t, setLabel(node, v1alpha1.LabelEnabled, false))
		must(t, setLabel(node, labelDevicePlugin, true))
	}
	for _, node := range nodes {
		awaitOffered(t, node, gpusPerNode)
		must(t, setLabel(node, v1alpha1.LabelShared, true))
	}
}

// share asks for a node of the agent's to be shared. It does not wait for the change.
func share(t *testing.T, node string) {
	t.Helper()
	must(t, setLabel(node, v1alpha1.LabelShared, true))
}

// unshareAtEnd makes sure that the node is exclusive when the test is over.
func unshareAtEnd(t *testing.T, node string) {
	t.Cleanup(func() {
		must(t, setLabel(node, v1alpha1.LabelShared, false))
		awaitMode(t, node, false, false)
		awaitNoReservedTaint(t, node)
	})
}

func onShared(spec *v1alpha1.GPUJobSpec) {
	spec.Template.Spec.NodeSelector = map[string]string{v1alpha1.LabelShared: "true"}
}
