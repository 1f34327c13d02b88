package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func (d *doctor) checkNodes(ctx context.Context) {
	cache, err := d.s.readNodes(ctx)
	if d.unread("Nodes", "nodes and their GPUs, which the ClusterRole "+inventoryRole+" allows", err) {
		return
	}
	podsErr := d.s.readPods(ctx, cache, metav1.NamespaceAll, "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")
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
		d.found("Nodes", resultProblem, "kubectl label node "+name+" "+v1alpha1.LabelShared+"=true; or, to run the agent there, "+v1alpha1.LabelEnabled+"=true", "no node is enabled for gpujob%s", hint)
		return
	}
	d.checkKinds(nodes)
	if withAgent := slices.DeleteFunc(slices.Clone(nodes), func(n view.Node) bool { return !runsAgent(n) }); len(withAgent) > 0 {
		d.checkAgents(ctx, withAgent)
	}
	d.checkGPUs(nodes)
	d.checkTopology(nodes, d.s.readTopologyLabels(ctx))
	d.checkGPUManagers(cache, nodes, podsErr)
	d.checkDeviceClasses(ctx, nodes)
}

// byCause gathers the nodes that have the same problem, so that a thousand make one finding.
type byCause map[string][]string

func (b byCause) each(report func(cause, first, all string)) {
	for _, cause := range slices.Sorted(maps.Keys(b)) {
		report(cause, b[cause][0], display.Some(b[cause], 5))
	}
}

func (d *doctor) checkAgents(ctx context.Context, nodes []view.Node) {
	const check = "Agents"
	agents, err := d.s.kube.CoreV1().Pods(systemNamespace).List(ctx, metav1.ListOptions{LabelSelector: agentSelector})
	if d.unread(check, "the pods of "+systemNamespace, err) {
		return
	}
	if _, err := d.s.kube.AppsV1().DaemonSets(systemNamespace).Get(ctx, agentName, metav1.GetOptions{}); apierrors.IsNotFound(err) && len(agents.Items) == 0 {
		d.found(check, resultProblem, installFix, "there is no DaemonSet %s/%s", systemNamespace, agentName)
		return
	}
	onNode, images := map[string]*corev1.Pod{}, map[string]bool{}
	for _, agent := range pointers(agents.Items) {
		if onNode[agent.Spec.NodeName] == nil || agentProblem(agent) == "" {
			onNode[agent.Spec.NodeName] = agent
		}
		images[agent.Spec.Containers[0].Image] = true
	}
	problems := byCause{}
	for _, n := range nodes {
		if problem := agentProblem(onNode[n.Name]); problem != "" {
			problems[problem] = append(problems[problem], n.Name)
		}
	}
	problems.each(func(cause, first, all string) {
		fix := "check the node's label " + v1alpha1.LabelEnabled + " and its taints: kubectl -n " + systemNamespace + " describe daemonset " + agentName
		if agent := onNode[first]; agent != nil {
			fix = fmt.Sprintf("see why with: kubectl -n %s logs %s; kubectl describe node %s", systemNamespace, agent.Name, first)
		}
		d.found(check, resultProblem, fix, "the agent %s on %s", cause, all)
	})
	switch versions := strings.Join(slices.Sorted(maps.Keys(images)), ", "); {
	case len(images) > 1:
		d.found(check, resultWarning, "let the upgrade finish: kubectl -n "+systemNamespace+" rollout status daemonset/"+agentName, "they run different images: %s", versions)
	case len(problems) == 0:
		d.found(check, resultOK, "", "ready on %s (%s)", display.Count(len(nodes), "node"), versions)
	}
}

func agentProblem(agent *corev1.Pod) string {
	if agent == nil {
		return "has no pod"
	}
	if slices.ContainsFunc(agent.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	}) {
		return ""
	}
	for _, status := range slices.Concat(agent.Status.InitContainerStatuses, agent.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil {
			return "is not running (" + waiting.Reason + ")"
		}
	}
	return "is not ready, as when the NVIDIA driver will not load,"
}

func (d *doctor) checkGPUs(nodes []view.Node) {
	const check = "GPUs"
	var empty, noPlugin, broken []string
	var repair string
	closed, usable, total := byCause{}, 0, 0
	for _, n := range nodes {
		if why := n.Closed; why != "" && why != n.OtherManager {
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
			case card.Fault != "" && !strings.HasPrefix(card.Fault, inventory.FaultDrained):
				broken = append(broken, fmt.Sprintf("%s GPU %d (%s)", n.Name, card.Index, card.Fault))
				verb := "clear"
				if strings.HasPrefix(card.Fault, inventory.FaultCordoned) {
					verb = "uncordon"
				}
				repair = cmp.Or(repair, fmt.Sprintf("once a card is reset or replaced: kubectl gpujob gpus %s %s %d", verb, n.Name, card.Index))
			}
		}
	}
	result := resultOK
	if usable == 0 {
		result = resultProblem
	}
	d.found(check, result, "", "%d of %d in service, on %s", usable, total, display.Count(len(nodes), "node"))
	if len(empty) > 0 {
		d.found(check, resultProblem, "check that nvidia-smi works there, and read the events: kubectl describe node "+empty[0],
			"none are published on %s", display.Some(empty, 5))
	}
	if len(noPlugin) > 0 {
		d.found(check, resultProblem, "check that NVIDIA's device plugin or DRA driver runs there: kubectl describe node "+noPlugin[0],
			"no whole GPU is offered on %s", display.Some(noPlugin, 5))
	}
	if len(broken) > 0 {
		d.found(check, resultWarning, repair, "out of service: %s", display.Some(broken, 5))
	}
	const moveJobs = "end the other pods that 'kubectl gpujob gpus' shows there; wait for its jobs, or move them off: kubectl annotate node "
	closed.each(func(cause, first, all string) {
		fix := map[string]string{
			cluster.ClosedDrained:          "when the work there is done: kubectl annotate node " + first + " " + v1alpha1.AnnotationDrain + "-",
			cluster.ClosedCordoned:         "when the work there is done: kubectl uncordon " + first,
			cluster.ClosedTurningShared:    moveJobs + first + " " + v1alpha1.AnnotationDrain + "=true",
			cluster.ClosedTurningExclusive: moveJobs + first + " " + v1alpha1.AnnotationDrain + "=true",
		}[cause]
		d.found(check, resultWarning, cmp.Or(fix, "kubectl describe node "+first), "no job goes to a node that %s: %s", cause, all)
	})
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
		d.found(check, resultProblem, fix, "no job goes to a node that %s: %s", cause, all)
	})

	if !apierrors.IsForbidden(podsErr) && d.unread(check, "pods", podsErr) {
		return
	}
	if len(users) > 0 {
		d.found(check, resultProblem, "let those pods end, or delete them", "no job goes to a node where a pod still holds %s: %s", inventory.NVIDIAResource, display.Some(users, 5))
	}
	if len(d.findings) == before {
		d.found(check, resultOK, "", "no other offers the GPUs of gpujob's nodes")
	}
}
