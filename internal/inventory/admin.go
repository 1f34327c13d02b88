package inventory

import (
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// Ready reports whether the node exists and its kubelet says that it is ready.
func Ready(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// Drained reports whether an admin has asked for all jobs to leave the node.
func Drained(node *corev1.Node) bool {
	value := strings.TrimSpace(node.Annotations[v1alpha1.AnnotationDrain])
	return value != "" && !strings.EqualFold(value, "false")
}

// Cordoned returns the device names of the GPUs that an admin has taken out of service.
func Cordoned(node *corev1.Node) []string {
	return strings.FieldsFunc(DeviceName(node.Annotations[v1alpha1.AnnotationCordonGPUs]),
		func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// WithCordons marks the cordoned ones among a node's GPUs, in place, so that a
// cordon works while the agent is down too.
func WithCordons(node *corev1.Node, gpus []gpu.Device) []gpu.Device {
	cordoned := Cordoned(node)
	for i := range gpus {
		if gpus[i].Fault == "" && slices.Contains(cordoned, DeviceName(gpus[i].UUID)) {
			gpus[i].Fault = FaultCordoned
		}
	}
	return gpus
}
