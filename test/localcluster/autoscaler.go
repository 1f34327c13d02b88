package localcluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// AutoscalerOptions describes one pool of nodes, which starts empty.
type AutoscalerOptions struct {
	// Template is each new node. A number is added to its name.
	Template NodeSpec
	MaxNodes int
	// BootTime is how long a node takes to appear, and IdleTime how long it stays once no pod needs it.
	BootTime, IdleTime time.Duration
}

// Autoscaler stands in for cluster-autoscaler, and knows nothing of gpujob. It adds nodes for
// the unschedulable pods that fit on no node, be it there or on its way, and removes idle ones.
// It looks at resources, node affinity and taints only.
type Autoscaler struct {
	// Stop ends it, and leaves its nodes.
	Stop func()

	options     AutoscalerOptions
	kubelet     *Kubelet
	pods, nodes cache.Store

	mu    sync.Mutex
	pool  []*poolNode
	asked int
}

type poolNode struct {
	spec NodeSpec
	// template stands for the Node until the cache has that.
	template        *corev1.Node
	readyAt, usedAt time.Time
	// node is nil while it boots.
	node *Node
}

// StartAutoscaler runs one until its Stop or the cluster's.
func (c *Cluster) StartAutoscaler(startCtx context.Context, options AutoscalerOptions) (*Autoscaler, error) {
	if _, err := c.Kubelet.newNode(options.Template); err != nil {
		return nil, err
	}
	pods, nodes := coreinformers.NewPodInformer(c.Kube, "", 0, nil), coreinformers.NewNodeInformer(c.Kube, 0, nil)
	ctx, cancel := context.WithCancel(context.WithoutCancel(startCtx))
	var running sync.WaitGroup
	a := &Autoscaler{Stop: func() { cancel(); running.Wait() }, options: options, kubelet: c.Kubelet, pods: pods.GetStore(), nodes: nodes.GetStore()}
	c.onStop(func() error { a.Stop(); return nil })
	go pods.RunWithContext(ctx)
	go nodes.RunWithContext(ctx)
	if !cache.WaitForCacheSync(startCtx.Done(), pods.HasSynced, nodes.HasSynced) {
		return nil, context.Cause(startCtx)
	}
	running.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			// A node that is half made must not be left behind.
			if err := a.scale(context.WithoutCancel(ctx), time.Now()); err != nil {
				c.say("The stand-in autoscaler: %v", err)
			}
		}, 100*time.Millisecond)
	})
	return a, nil
}

// Asked returns how many nodes it has ever decided to add.
func (a *Autoscaler) Asked() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.asked
}

// Nodes returns those of its nodes that are there now.
func (a *Autoscaler) Nodes() (nodes []*Node) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.pool {
		if p.node != nil {
			nodes = append(nodes, p.node)
		}
	}
	return nodes
}

func (a *Autoscaler) scale(ctx context.Context, now time.Time) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	placed, err := a.plan(now)
	if err != nil {
		return err
	}
	for _, p := range slices.Clone(a.pool) {
		switch {
		case p.node == nil && now.After(p.readyAt):
			p.node, err = a.kubelet.AddNode(ctx, p.spec)
			p.usedAt = now
		case p.node == nil || slices.ContainsFunc(placed[p.spec.Name], keepsNode):
			p.usedAt = now
		case now.Sub(p.usedAt) > a.options.IdleTime:
			if err = p.node.Remove(ctx); err == nil {
				a.pool = slices.DeleteFunc(a.pool, func(other *poolNode) bool { return other == p })
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// plan returns each node's pods, with the unschedulable ones where they would fit. It grows the pool for those.
func (a *Autoscaler) plan(now time.Time) (map[string][]*corev1.Pod, error) {
	var nodes []*corev1.Node
	for _, node := range a.nodes.List() {
		nodes = append(nodes, node.(*corev1.Node))
	}
	for _, p := range a.pool {
		if !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return node.Name == p.spec.Name }) {
			nodes = append(nodes, p.template)
		}
	}
	placed := map[string][]*corev1.Pod{}
	var waiting []*corev1.Pod
	for _, object := range a.pods.List() {
		if pod := object.(*corev1.Pod); pod.Spec.NodeName != "" && !terminal(pod) {
			placed[pod.Spec.NodeName] = append(placed[pod.Spec.NodeName], pod)
		} else if unschedulable(pod) {
			waiting = append(waiting, pod)
		}
	}
	// The order is fixed, so that one round packs as the last did.
	slices.SortFunc(nodes, func(x, y *corev1.Node) int { return strings.Compare(x.Name, y.Name) })
	slices.SortFunc(waiting, func(x, y *corev1.Pod) int { return strings.Compare(x.Name, y.Name) })

	for _, pod := range waiting {
		if at := slices.IndexFunc(nodes, func(node *corev1.Node) bool { return fits(pod, node, placed[node.Name]) }); at >= 0 {
			placed[nodes[at].Name] = append(placed[nodes[at].Name], pod)
			continue
		}
		spec := a.options.Template
		spec.Name = fmt.Sprint(spec.Name, "-", a.asked+1)
		next, err := a.kubelet.newNode(spec)
		if err != nil {
			return nil, err
		}
		if template := next.object(); len(a.pool) < a.options.MaxNodes && fits(pod, template, nil) {
			a.asked++
			a.pool = append(a.pool, &poolNode{spec: spec, template: template, readyAt: now.Add(a.options.BootTime)})
			nodes, placed[spec.Name] = append(nodes, template), []*corev1.Pod{pod}
		}
	}
	return placed, nil
}

// unschedulable is cluster-autoscaler's test of a pod that is worth a node, whatever its scheduler.
func unschedulable(pod *corev1.Pod) bool {
	const expendableBelow = -10
	return pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil && pod.Status.NominatedNodeName == "" &&
		schedulinghelper.PodPriority(pod) >= expendableBelow &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable
		})
}

func keepsNode(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner == nil || owner.Kind != "DaemonSet"
}

func fits(pod *corev1.Pod, node *corev1.Node, beside []*corev1.Pod) bool {
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // a selector that does not parse matches nothing
	_, repelled := schedulinghelper.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, false)
	if !matches || repelled || node.Spec.Unschedulable {
		return false
	}
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	for name := range requests {
		needed := amount(requests, name)
		for _, other := range beside {
			needed += amount(resourcehelper.PodRequests(other, resourcehelper.PodResourcesOptions{}), name)
		}
		if needed > amount(node.Status.Allocatable, name) {
			return false
		}
	}
	return true
}
