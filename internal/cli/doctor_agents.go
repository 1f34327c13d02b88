package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const (
	agentUnready = "is not ready, as when the NVIDIA driver will not load,"
	// Only so many agents are asked why they are not ready, and for so long.
	maxAgentsAsked  = 20
	agentAskTimeout = 5 * time.Second
)

func (d *doctor) checkAgents(ctx context.Context, nodes []view.Node) {
	const check = "Agents"
	agents, err := d.s.listAgents(ctx)
	if d.readFailed(check, "the pods of "+systemNamespace, err) {
		return
	}
	if _, err := d.s.kube.AppsV1().DaemonSets(systemNamespace).Get(ctx, agentName, metav1.GetOptions{}); apierrors.IsNotFound(err) && len(agents.Items) == 0 {
		d.addFinding(check, resultProblem, installFix, "there is no DaemonSet %s/%s", systemNamespace, agentName)
		return
	}
	onNode, images := map[string]*corev1.Pod{}, map[string]bool{}
	for _, agent := range pointers(agents.Items) {
		if onNode[agent.Spec.NodeName] == nil || agentProblem(agent) == "" {
			onNode[agent.Spec.NodeName] = agent
		}
		images[agent.Spec.Containers[0].Image] = true
	}
	problems, reasons := byCause{}, d.askUnreadyAgents(ctx, nodes, onNode)
	for _, n := range nodes {
		if reason := reasons[n.Name]; reason != "" {
			problem := "is not ready (" + reason + ")"
			problems[problem] = append(problems[problem], n.Name)
		} else if problem := agentProblem(onNode[n.Name]); problem != "" {
			problems[problem] = append(problems[problem], n.Name)
		}
	}
	problems.each(func(cause, first, all string) {
		fix := "check the node's label " + v1alpha1.LabelEnabled + " and its taints: kubectl -n " + systemNamespace + " describe daemonset " + agentName
		if agent := onNode[first]; agent != nil {
			fix = fmt.Sprintf("see why with: kubectl -n %s logs %s; kubectl describe node %s", systemNamespace, agent.Name, first)
		}
		d.addFinding(check, resultProblem, fix, "the agent %s on %s", cause, all)
	})
	switch versions := strings.Join(slices.Sorted(maps.Keys(images)), ", "); {
	case len(images) > 1:
		d.addFinding(check, resultWarning, "let the upgrade finish: kubectl -n "+systemNamespace+" rollout status daemonset/"+agentName, "they run different images: %s", versions)
	case len(problems) == 0:
		d.addFinding(check, resultOK, "", "ready on %s (%s)", display.Count(len(nodes), "node"), versions)
	}
}

func agentProblem(agent *corev1.Pod) string {
	if agent == nil {
		return "has no pod"
	}
	if podset.Condition(agent, corev1.PodReady, corev1.ConditionTrue) != nil {
		return ""
	}
	for _, status := range slices.Concat(agent.Status.InitContainerStatuses, agent.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil {
			return "is not running (" + waiting.Reason + ")"
		}
	}
	return agentUnready
}

// askUnreadyAgents returns, by node, what /readyz says. It leaves out the agents that cannot be reached, or that the user may not ask.
func (d *doctor) askUnreadyAgents(ctx context.Context, nodes []view.Node, onNode map[string]*corev1.Pod) map[string]string {
	ctx, cancel := context.WithTimeout(ctx, agentAskTimeout)
	defer cancel()
	unready := slices.DeleteFunc(slices.Clone(nodes), func(n view.Node) bool { return agentProblem(onNode[n.Name]) != agentUnready })
	reasons := map[string]string{}
	var mu sync.Mutex
	var all sync.WaitGroup
	for _, n := range unready[:min(len(unready), maxAgentsAsked)] {
		all.Go(func() {
			body, err := d.s.getFromAgent(ctx, onNode[n.Name], "readyz")
			// The API server's own errors come as JSON.
			if apierrors.IsServiceUnavailable(err) && !json.Valid(body) {
				mu.Lock()
				defer mu.Unlock()
				reasons[n.Name] = strings.TrimSpace(string(body))
			}
		})
	}
	all.Wait()
	return reasons
}

var agentWarnings = map[string]struct{ effect, fix string }{
	inventory.WarningXIDs:       {"does not see every XID, so a broken GPU may stay in service,", "restart the agent's pod there"},
	inventory.WarningHealth:     {"cannot read a GPU's health", "check that nvidia-smi -q works there"},
	inventory.WarningCgroups:    {"cannot see the pods' cgroups, so a force-deleted pod's GPU may be given out while still in use,", "mount the host's /sys/fs/cgroup under the agent's --host-root"},
	inventory.WarningCheckpoint: {"cannot save its checkpoint, so it would forget faults at a restart,", "make room on the kubelet's disk, and check that it is writable"},
}

// checkAgentWarnings reports the safeguards that agents say do not work.
func (d *doctor) checkAgentWarnings(ctx context.Context, nodes []view.Node) {
	const check = "Agents"
	list, err := d.s.kube.ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{FieldSelector: resourcev1.ResourceSliceSelectorDriver + "=" + inventory.Driver})
	if d.readFailed(check, "their ResourceSlices", err) {
		return
	}
	published := map[string][]*inventory.Slice{}
	for _, slice := range inventory.DecodeSlices(list) {
		published[slice.Node] = append(published[slice.Node], slice)
	}
	warnings := byCause{}
	for _, n := range nodes {
		for _, warning := range inventory.WarningsOf(n.Name, published[n.Name]) {
			warnings[warning] = append(warnings[warning], n.Name)
		}
	}
	warnings.each(func(reason, first, all string) {
		fix := "the agent's log on " + first + " gives the cause, under " + reason
		if known, ok := agentWarnings[reason]; ok {
			d.addFinding(check, resultWarning, known.fix+"; "+fix, "the agent %s on %s", known.effect, all)
		} else {
			d.addFinding(check, resultWarning, fix, "the agent reports %s on %s", reason, all)
		}
	})
}
