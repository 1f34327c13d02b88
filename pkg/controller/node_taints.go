package controller

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/lifecycle"
)

const (
	// taintDelay gathers the passes of a busy queue into one sync.
	taintDelay = 20 * time.Millisecond
	// daemonPodPause is how long a taint is lifted for a DaemonSet, which makes no pod for a tainted node.
	daemonPodPause = 10 * time.Second
	// daemonPodInterval keeps a pod that fails again and again from lifting it for good.
	daemonPodInterval = time.Minute
)

// syncTaints keeps other pods off the shared nodes that are reserved, and takes the taint off all others.
// It goes by the nodes as they are, so it also removes what an earlier leader left.
func (c *controller) syncTaints(ctx context.Context) (requeueAt time.Time, err error) {
	tainted := sets.New(c.cache.TaintedNodes()...)
	wanted, known := c.scheduler.nodesToTaint(tainted)
	if !known {
		return time.Time{}, nil // The first pass queues this again.
	}
	paused, requeueAt := c.taintPauses.current(c.clock.Now())
	wanted.Delete(paused...)
	for _, name := range sets.List(wanted.SymmetricDifference(tainted)) {
		node := c.cache.Node(name)
		if node == nil || wanted.Has(name) && !inventory.LabelledShared(node) {
			continue
		}
		taints := slices.DeleteFunc(slices.Clone(node.Spec.Taints), inventory.IsReservedTaint)
		if wanted.Has(name) {
			taints = append(taints, inventory.ReservedTaint)
		}
		// After a conflict, the node's change queues this again.
		err = cmp.Or(err, apiclient.UnlessGone(c.client.SetTaints(ctx, node, taints), "changing the taints of node", name))
	}
	return requeueAt, err
}

func (c *controller) enqueueTaints() { c.queue.AddAfter(key{kind: taintsKind}, taintDelay) }

// enqueueTaintsIfAny spares a cluster of exclusive nodes the work.
func (c *controller) enqueueTaintsIfAny() {
	if c.scheduler.nodeKinds().AnyShared() || len(c.cache.TaintedNodes()) > 0 {
		c.enqueueTaints()
	}
}

func hasReservedTaint(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Spec.Taints, inventory.IsReservedTaint)
}

// taintPauses has the start of each node's latest pause, which may be yet to come.
type taintPauses struct {
	mu     sync.Mutex
	starts map[string]time.Time
}

func (p *taintPauses) add(node string, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.starts == nil {
		p.starts = map[string]time.Time{}
	}
	if last := p.starts[node]; !last.After(now) {
		p.starts[node] = slices.MaxFunc([]time.Time{now, last.Add(daemonPodInterval)}, time.Time.Compare)
	}
}

// current returns the nodes that must be untainted now, and when that next changes, or zero.
func (p *taintPauses) current(now time.Time) (nodes []string, next time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	timer := lifecycle.Timer{Now: now}
	for node, start := range p.starts {
		if !timer.WaitsFor(start) && timer.WaitsFor(start.Add(daemonPodPause)) {
			nodes = append(nodes, node)
		} else if now.Sub(start) > daemonPodInterval {
			delete(p.starts, node)
		}
	}
	return nodes, timer.Next
}
