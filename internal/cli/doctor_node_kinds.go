package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// acceleratorLabels tell cluster-autoscaler that a node is not ready until it has an allocatable GPU.
var acceleratorLabels = []string{"cloud.google.com/gke-accelerator", "k8s.amazonaws.com/accelerator", "kubernetes.azure.com/accelerator", "accelerator"}

func namesOf(nodes []view.Node, keep func(view.Node) bool) (names []string) {
	for _, n := range nodes {
		if keep(n) {
			names = append(names, n.Name)
		}
	}
	return names
}

// checkNodeLabels finds a value such as "yes", which leaves the node out with no other sign.
func (d *doctor) checkNodeLabels(nodes []*corev1.Node) {
	for _, key := range []string{v1alpha1.LabelEnabled, v1alpha1.LabelShared} {
		var names []string
		for _, n := range nodes {
			if value, ok := n.Labels[key]; ok && value != "true" && value != "false" {
				names = append(names, n.Name)
			}
		}
		if slices.Sort(names); len(names) > 0 {
			d.addFinding("Nodes", resultWarning, "kubectl label node "+names[0]+" --overwrite "+key+"=true; or, to leave the node out, "+key+"-",
				"the label %s counts only with the value true, and has another on %s", key, display.Some(names, 5))
		}
	}
}

func (d *doctor) checkKinds(nodes []view.Node) {
	var counts []string
	for kind := range inventory.NumKinds {
		if n := len(namesOf(nodes, func(n view.Node) bool { return n.Kind == kind })); n > 0 {
			d.kinds, counts = d.kinds|kind.Set(), append(counts, fmt.Sprintf("%d %s", n, kind))
		}
	}
	detail := strings.Join(counts, ", ")
	if d.kinds.Has(inventory.Counted) {
		detail += "; exact GPUs, nvlink and moving off one bad card need the agent, which counted nodes lack"
	}
	d.addFinding("Nodes", resultOK, "", "%s", detail)

	if tainted := namesOf(nodes, func(n view.Node) bool { return slices.ContainsFunc(n.Spec.Taints, inventory.IsReservedTaint) }); len(tainted) > 0 {
		result, fix := resultOK, ""
		if d.hasProblem("Controller") {
			result, fix = resultWarning, "start the controller, or: kubectl taint nodes -l "+v1alpha1.LabelShared+" "+v1alpha1.TaintReserved+"-"
		}
		d.addFinding("Nodes", result, fix, "reserved for a job, and tainted against other pods: %s", display.Some(tainted, 5))
	}

	if unready := namesOf(nodes, func(n view.Node) bool {
		return runsAgent(n) && slices.ContainsFunc(acceleratorLabels, func(key string) bool { return n.Labels[key] != "" })
	}); len(unready) > 0 {
		d.addFinding("Autoscaler", resultWarning, "keep the agent out of pools that it manages, and use counted nodes there",
			"cluster-autoscaler takes a node with the cloud's GPU label and no %s as unready, and may delete it: %s", inventory.NVIDIAResource, display.Some(unready, 5))
	}
}

func runsAgent(n view.Node) bool { return n.Kind.Driver() == inventory.Driver }

func (d *doctor) checkDeviceClasses(ctx context.Context, nodes []view.Node) {
	const check = "DeviceClasses"
	if d.kinds == inventory.Counted.Set() {
		return
	}
	list, err := d.s.kube.ResourceV1().DeviceClasses().List(ctx, metav1.ListOptions{})
	if d.readFailed(check, "DeviceClasses", err) {
		return
	}
	classes, before := map[string]resourcev1.DeviceClassSpec{}, len(d.findings)
	var extended []string
	for _, class := range list.Items {
		if classes[class.Name] = class.Spec; ptr.Deref(class.Spec.ExtendedResourceName, "") == inventory.NVIDIAResource {
			extended = append(extended, class.Name)
		}
	}
	ours, exists := classes[inventory.Driver]
	if exists && !slices.ContainsFunc(ours.Selectors, func(s resourcev1.DeviceSelector) bool {
		return s.CEL != nil && strings.Contains(s.CEL.Expression, "shared")
	}) {
		d.addFinding(check, resultProblem, installFix, "the DeviceClass %s lets kube-scheduler hand out the GPUs of exclusive nodes too", inventory.Driver)
	}
	if _, has := classes[inventory.NVIDIADriver]; !has && d.kinds.Has(inventory.SharedNVIDIA) {
		d.addFinding(check, resultProblem, "install NVIDIA's DRA driver with its GPU resources on", "there is no DeviceClass %s, so no worker gets that driver's GPUs", inventory.NVIDIADriver)
	}
	if !d.kinds.Has(inventory.SharedAgent) {
		if len(d.findings) == before {
			d.addFinding(check, resultOK, "", "they suit the kinds of node")
		}
		return
	}

	leftover := namesOf(nodes, func(n view.Node) bool {
		_, listed := n.Status.Allocatable[inventory.NVIDIAResource]
		return listed && n.Kind == inventory.SharedAgent && inventory.AllocatableGPUs(n.Node) == 0
	})
	switch {
	case !exists:
		d.addFinding(check, resultProblem, installFix, "there is no DeviceClass %s, so nothing gets the GPUs of the agent's shared nodes", inventory.Driver)
	case !slices.Contains(extended, inventory.Driver):
		d.addFinding(check, resultOK, "", "on the agent's shared nodes other pods need a claim of the class %s; it has no extendedResourceName, which needs the gate DRAExtendedResource", inventory.Driver)
	case len(extended) > 1:
		d.addFinding(check, resultWarning, "take extendedResourceName out of all but one", "only the newest of %s serves %s", strings.Join(extended, ", "), inventory.NVIDIAResource)
	case len(leftover) > 0:
		d.addFinding(check, resultWarning, "remove it from the status: kubectl edit node "+leftover[0]+" --subresource=status",
			"a leftover %s of 0 keeps pods that ask for it off %s", inventory.NVIDIAResource, display.Some(leftover, 5))
	default:
		d.addFinding(check, resultOK, "", "on the agent's shared nodes other pods get GPUs by a claim or by %s", inventory.NVIDIAResource)
	}
}
