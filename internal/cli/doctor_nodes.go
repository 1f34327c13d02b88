package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
)

func (d *doctor) checkNodes(ctx context.Context) {
	cache, err := d.s.readNodes(ctx)
	if d.readFailed("Nodes", "nodes and their GPUs, which the ClusterRole "+view.InventoryRole+" allows", err) {
		return
	}
	podsErr := d.s.readPods(ctx, cache, metav1.NamespaceAll, "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")
	d.checkNodeLabels(cache.AllNodes())
	nodes, others := view.Nodes(cache)
	d.gpusByModel = map[string]int{}
	for _, n := range nodes {
		for _, device := range n.GPUs {
			d.gpusByModel[device.Model]++
		}
	}
	if len(nodes) == 0 {
		name, hint := "NODE", ""
		if len(others) > 0 {
			name, hint = others[0].Name, fmt.Sprintf(", though there are GPUs on %s", display.Count(len(others), "node"))
		}
		d.addFinding("Nodes", resultProblem, "kubectl label node "+name+" "+v1alpha1.LabelShared+"=true; or, to run the agent there, "+v1alpha1.LabelEnabled+"=true", "no node is enabled for gpujob%s", hint)
		return
	}
	d.checkKinds(nodes)
	if withAgent := slices.DeleteFunc(slices.Clone(nodes), func(n view.Node) bool { return !runsAgent(n) }); len(withAgent) > 0 {
		d.checkAgents(ctx, withAgent)
		d.checkAgentWarnings(ctx, withAgent)
	}
	d.checkGPUs(nodes)
	d.checkTopology(nodes, d.s.readTopologyLabels(ctx))
	d.checkGPUManagers(cache, nodes, podsErr)
	d.checkDeviceClasses(ctx, nodes)
}

func (d *doctor) checkGPUs(nodes []view.Node) {
	const check = "GPUs"
	var empty, noPlugin, noFabric, broken []string
	var repair string
	closed, paused, usable, total := byCause{}, byCause{}, 0, 0
	for _, n := range nodes {
		if n.Closed == cluster.ClosedDrained && !inventory.DrainedByAdmin(n.Node) {
			labels := display.Some(inventory.OperatorPauseLabels(n.Node), 3)
			paused[labels] = append(paused[labels], n.Name)
		} else if why := n.Closed; why != "" && why != n.OtherManager {
			closed[why] = append(closed[why], n.Name)
		} else if len(n.GPUs) == 0 && !runsAgent(n) {
			noPlugin = append(noPlugin, n.Name)
		} else if len(n.GPUs) == 0 {
			empty = append(empty, n.Name)
		}
		for _, card := range n.GPUs {
			switch total++; {
			case card.Fault == "" && n.Closed == "":
				usable++
			case card.Fault != "" && n.Kind == inventory.Counted:
				broken = append(broken, fmt.Sprintf("a GPU of %s (%s)", n.Name, card.Fault))
			case strings.HasPrefix(card.Fault, gpu.FaultNoFabric):
				noFabric = append(noFabric, n.Name)
			case card.Fault != "" && !strings.HasPrefix(card.Fault, inventory.FaultDrained):
				broken = append(broken, fmt.Sprintf("%s GPU %d (%s)", n.Name, card.Index, card.Fault))
				repair = cmp.Or(repair, repairOf(n, card))
			}
		}
	}
	result := resultOK
	if usable == 0 {
		result = resultProblem
	}
	d.addFinding(check, result, "", "%d of %d in service, on %s", usable, total, display.Count(len(nodes), "node"))
	if len(empty) > 0 {
		d.addFinding(check, resultProblem, "check that nvidia-smi works there, and read the events: kubectl describe node "+empty[0],
			"none are published on %s", display.Some(empty, 5))
	}
	if len(noPlugin) > 0 {
		d.addFinding(check, resultProblem, "check that NVIDIA's device plugin or DRA driver runs there: kubectl describe node "+noPlugin[0],
			"no whole GPU is offered on %s", display.Some(noPlugin, 5))
	}
	if len(noFabric) > 0 {
		d.addFinding(check, resultProblem, "start nvidia-fabricmanager there, in the driver's own version, and read its log; the cards return by themselves",
			"cards have not joined the NVSwitch fabric, so CUDA would fail with error 802, on %s", display.Some(slices.Compact(noFabric), 5))
	}
	paused.each(func(labels, first, all string) {
		d.addFinding(check, resultWarning, "it opens again by itself; if not, read the log of the container k8s-driver-manager in the Operator's driver pod on "+first+
			"; if no upgrade is under way, set the label back to its earlier value, or remove it",
			"no job goes to a node whose driver the GPU Operator is replacing: %s, by the label %s", all, labels)
	})
	if len(broken) > 0 {
		d.addFinding(check, resultWarning, repair, "out of service: %s", display.Some(broken, 5))
	}
	const moveJobs = "end the other pods that 'kubectl gpujob gpus' shows there; wait for its jobs, or move them off: kubectl annotate node "
	closed.each(func(cause, first, all string) {
		fix := map[string]string{
			cluster.ClosedDrained:          "when the work there is done: kubectl annotate node " + first + " " + v1alpha1.AnnotationDrain + "-",
			cluster.ClosedCordoned:         "when the work there is done: kubectl uncordon " + first,
			cluster.ClosedTurningShared:    moveJobs + first + " " + v1alpha1.AnnotationDrain + "=true",
			cluster.ClosedTurningExclusive: moveJobs + first + " " + v1alpha1.AnnotationDrain + "=true",
		}[cause]
		d.addFinding(check, resultWarning, cmp.Or(fix, "kubectl describe node "+first), "no job goes to a node that %s: %s", cause, all)
	})
}

func repairOf(n view.Node, card gpu.Device) string {
	command := func(verb string) string { return fmt.Sprintf("kubectl gpujob gpus %s %s %d", verb, n.Name, card.Index) }
	// A card's own fault hides the request for it. Asking again would part it from the cards that it is to be reset with.
	resetWaits := strings.Contains(inventory.DeviceName(n.Annotations[v1alpha1.AnnotationResetGPUs]), inventory.DeviceName(card.UUID)) &&
		slices.ContainsFunc(n.GPUs, func(d gpu.Device) bool { return d.Fault == inventory.FaultResetRequested })
	switch {
	case resetWaits:
		return "nothing: the reset has been asked for, and waits for the jobs on its cards to end; see them with: kubectl gpujob gpus " + n.Name
	case card.Fault == inventory.FaultNoUVM:
		return "run nvidia-modprobe -u -c 0 on " + n.Name + ", now and at every boot; the cards return by themselves"
	case strings.HasPrefix(card.Fault, "needs a reboot"):
		return "drain " + n.Name + " and reboot it"
	case strings.HasPrefix(card.Fault, inventory.FaultCordoned):
		return "once a card is reset or replaced: " + command("uncordon")
	case strings.Contains(card.Fault, "reset"):
		return command("reset")
	case strings.HasPrefix(card.Fault, "XID"):
		return command("reset") + "; or, after a repair: " + command("clear")
	}
	return "once a card is reset or replaced: " + command("clear")
}

// checkGPUManagers takes the error of reading the pods into the cache.
func (d *doctor) checkGPUManagers(cache *cluster.Cache, nodes []view.Node, podsErr error) {
	const check = "GPU managers"
	before := len(d.findings)
	managers := byCause{}
	var users []string
	for _, n := range nodes {
		// A pod has a finding of its own, which names it.
		if n.OtherManager != "" && n.OtherManager != cluster.ClosedByDevicePluginPod {
			managers[n.OtherManager] = append(managers[n.OtherManager], n.Name)
		}
		for _, pod := range cache.DevicePluginPodsOn(n.Node) {
			if n.Kind != inventory.Counted {
				users = append(users, fmt.Sprintf("%s/%s on %s", pod.Namespace, pod.Name, n.Name))
			}
		}
	}
	managers.each(func(cause, first, all string) {
		fix := "stop NVIDIA's device plugin there; under the GPU Operator: kubectl label node " + first + " nvidia.com/gpu.deploy.device-plugin=false --overwrite"
		if strings.Contains(cause, inventory.NVIDIADriver) {
			fix = "keep the kubelet plugin of NVIDIA's DRA driver off the node with a node affinity, and its slices go"
		} else if strings.Contains(cause, inventory.Driver) {
			fix = "wait for the agent's pods and slices to go; its pods can end only while the node has the label " + v1alpha1.LabelEnabled + "=true"
		}
		d.addFinding(check, resultProblem, fix, "no job goes to a node that %s: %s", cause, all)
	})

	if !apierrors.IsForbidden(podsErr) && d.readFailed(check, "pods", podsErr) {
		return
	}
	if len(users) > 0 {
		d.addFinding(check, resultProblem, "let those pods end, or delete them", "no job goes to a node where a pod still holds %s: %s", inventory.NVIDIAResource, display.Some(users, 5))
	}
	if len(d.findings) == before {
		d.addFinding(check, resultOK, "", "no other offers the GPUs of gpujob's nodes")
	}
}
