//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/inventory"
)

const (
	controller = "gpujob-controller"
	agent      = "gpujob-agent"
)

// ctx is for single requests, which the client's own timeout bounds.
var ctx = context.Background()

func otherNode(node string) string {
	if node == nodeA {
		return nodeB
	}
	return nodeA
}

func systemPods(t *testing.T, name string) []corev1.Pod {
	t.Helper()
	list, err := kube.CoreV1().Pods(systemNamespace).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=" + name})
	must(t, err)
	return list.Items
}

func agentOn(t *testing.T, node string) corev1.Pod {
	t.Helper()
	for _, pod := range systemPods(t, agent) {
		if pod.Spec.NodeName == node && pod.DeletionTimestamp == nil {
			return pod
		}
	}
	t.Fatalf("%s has no agent", node)
	return corev1.Pod{}
}

// leader returns the holder of the controllers' lease.
func leader(t *testing.T) string {
	t.Helper()
	lease, err := kube.CoordinationV1().Leases(systemNamespace).Get(ctx, controller, metav1.GetOptions{})
	must(t, err)
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

// kill ends a pod's first container as a crash would, with no chance to tidy up.
func kill(t *testing.T, pod corev1.Pod) {
	t.Helper()
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	docker(t, "exec", pod.Spec.NodeName, "ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", id)
}

func allSlices(t *testing.T) []*inventory.Slice {
	t.Helper()
	list, err := kube.ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{})
	must(t, err)
	return inventory.DecodeSlices(list)
}

func awaitHealthyGPUs(t *testing.T, node string, want int) {
	t.Helper()
	eventually(t, fmt.Sprintf("%d healthy GPUs on %s", want, node), func() error {
		healthy, devices := 0, inventory.GPUsOf(node, inventory.Exclusive, allSlices(t))
		for _, device := range devices {
			if device.Fault == "" {
				healthy++
			}
		}
		if healthy != want {
			return fmt.Errorf("there are %d: %+v", healthy, devices)
		}
		return nil
	})
}

// awaitWholeCluster waits until nothing is left of a disturbance.
func awaitWholeCluster(t *testing.T) {
	t.Helper()
	timeout := "--timeout=" + patience.String()
	kubectl(t, "wait", "--for=condition=Ready", "nodes", "--all", timeout)
	kubectl(t, "-n", systemNamespace, "rollout", "status", "deployment/"+controller, "daemonset/"+agent, timeout)
	eventually(t, "two ready controllers and agents, and no old ones", func() error {
		pods := append(systemPods(t, controller), systemPods(t, agent)...)
		for _, pod := range pods {
			if statuses := pod.Status.ContainerStatuses; pod.DeletionTimestamp != nil || len(statuses) == 0 || !statuses[0].Ready {
				return fmt.Errorf("%s is ending or not ready", pod.Name)
			}
		}
		if len(pods) != 4 {
			return fmt.Errorf("there are %d pods", len(pods))
		}
		return nil
	})
	awaitHealthyGPUs(t, nodeA, gpusPerNode)
	awaitHealthyGPUs(t, nodeB, gpusPerNode)
}

// annotate sets a node's annotation, until the returned function is called or the test ends.
func annotate(t *testing.T, node, key, value string) (remove func()) {
	t.Helper()
	remove = func() { kubectl(t, "annotate", "node", node, key+"-") }
	t.Cleanup(remove)
	kubectl(t, "annotate", "node", node, "--overwrite", key+"="+value)
	return remove
}
