package scheduler

import (
	"iter"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// setClass is a PodSet, parsed for searching.
type setClass struct {
	PodSet
	// index is its place in the Demand.
	index, firstRank int
	requests         resourceVector
	// kinds are those of the nodes that it may use.
	kinds inventory.KindSet
	// guaranteedModels, unless nil, are the only ones that it may use; see actOnGuarantee.
	guaranteedModels []string

	required  *nodeaffinity.LazyErrorNodeSelector
	preferred *nodeaffinity.PreferredSchedulingTerms
	volumes   []*nodeaffinity.LazyErrorNodeSelector
	// maxScore is the score of a node that meets every preference.
	maxScore int64

	// hasRules is set if any pod, its own workers included, could bear on where they go.
	hasRules               bool
	affinity, antiAffinity []*term
	spread                 []spreadConstraint
}

func newSetClass(namespace string, set PodSet, index, firstRank int) *setClass {
	c := &setClass{PodSet: set, index: index, firstRank: firstRank, requests: vectorOf(set.Requests), kinds: inventory.AllKinds}
	if a := set.Affinity; a != nil {
		if a.RequiredDuringSchedulingIgnoredDuringExecution != nil {
			c.required = nodeaffinity.NewLazyErrorNodeSelector(a.RequiredDuringSchedulingIgnoredDuringExecution)
		}
		// A malformed preference is no reason to hold a job back.
		if terms, err := nodeaffinity.NewPreferredSchedulingTerms(a.PreferredDuringSchedulingIgnoredDuringExecution); err == nil {
			c.preferred = terms
			for _, term := range a.PreferredDuringSchedulingIgnoredDuringExecution {
				c.maxScore += 2 * int64(max(term.Weight, 0))
			}
		}
	}
	for _, selector := range set.VolumeNodes {
		if selector != nil {
			c.volumes = append(c.volumes, nodeaffinity.NewLazyErrorNodeSelector(selector))
		}
	}
	c.parseRules(namespace)
	return c
}

func (c *setClass) parseRules(namespace string) {
	c.affinity, c.antiAffinity = parseTerms(namespace, c.PodAffinity), parseTerms(namespace, c.Pod.AntiAffinity)
	for _, spread := range c.Spread {
		c.spread = append(c.spread, spreadConstraint{spread, parseSelector(spread.LabelSelector)})
	}
	c.hasRules = len(c.affinity)+len(c.antiAffinity)+len(c.spread)+len(c.Pod.HostPorts)+len(c.Pod.UnboundVolumes)+len(c.OneNodeVolumes)+len(c.OnePodVolumes) > 0
}

// matchKey is all that the set's rules read of the labels of a set of the same job.
func (c *setClass) matchKey(other *setClass) (key string) {
	pods := podGroup{Pod: &other.Pod, firstRank: other.firstRank, workers: other.Workers}
	for _, t := range slices.Concat(c.affinity, c.antiAffinity) {
		key += strconv.FormatBool(pods.matches(t.selector))
	}
	for _, spread := range c.spread {
		key += strconv.FormatBool(pods.matches(spread.selector))
	}
	return key
}

// filterResult is the first filter that a node fails. A later one means a nearer miss.
type filterResult uint8

const (
	failsNodeSelector filterResult = iota
	failsAffinity
	failsVolume
	failsGPUSelector
	failsTaint
	failsAvoid
	failsQuota
	passesFilters
)

// mayUse reports whether the set may go to the node, room aside.
func (c *setClass) mayUse(n *node) bool { return c.isOpen(n) && c.filter(n) == passesFilters }

func (c *setClass) isOpen(n *node) bool {
	if c.GPUs == 0 {
		return n.object != nil && n.unavailable == ""
	}
	return n.open()
}

// whyClosed is for a node that is known and not open.
func (c *setClass) whyClosed(n *node) string {
	if c.GPUs == 0 {
		return n.unavailable
	}
	return n.closed
}

func (c *setClass) filter(n *node) filterResult {
	misses := func(selector *nodeaffinity.LazyErrorNodeSelector) bool {
		ok, _ := selector.Match(n.object) // A term that cannot be parsed matches nothing.
		return !ok
	}
	for key, want := range c.NodeSelector {
		if value, ok := n.object.Labels[key]; !ok || value != want {
			return failsNodeSelector
		}
	}
	switch {
	case c.required != nil && misses(c.required):
		return failsAffinity
	case slices.ContainsFunc(c.volumes, misses):
		return failsVolume
	case c.GPUs > 0 && len(n.groups) > 0 && !slices.ContainsFunc(n.groups, c.selects):
		return failsGPUSelector
	case c.blockingTaint(n) != nil:
		return failsTaint
	case slices.Contains(c.Avoid, n.name):
		return failsAvoid
	case c.GPUs > 0 && !c.kinds.Has(n.kind):
		return failsQuota
	}
	return passesFilters
}

// score doubles the affinity's weights, so that a PreferNoSchedule taint only breaks ties.
func (c *setClass) score(n *node) (score int64) {
	if c.preferred != nil {
		score = 2 * c.preferred.Score(n.object)
	}
	if c.untolerated(n, corev1.TaintEffectPreferNoSchedule) != nil {
		score--
	}
	return score
}

func (c *setClass) blockingTaint(n *node) *corev1.Taint {
	return c.untolerated(n, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute)
}

func (c *setClass) untolerated(n *node, effects ...corev1.TaintEffect) *corev1.Taint {
	for i := range n.object.Spec.Taints {
		// The API server admits the operators Lt and Gt only where they are switched on.
		taint := &n.object.Spec.Taints[i]
		if slices.Contains(effects, taint.Effect) && !schedulinghelpers.TolerationsTolerateTaint(klog.Logger{}, c.Tolerations, taint, true) {
			return taint
		}
	}
	return nil
}

func (c *setClass) selects(g deviceGroup) bool {
	return c.Selector.Matches(g.sample) && (c.guaranteedModels == nil || slices.Contains(c.guaranteedModels, g.sample.Model))
}

// models yields each model on the node that the selector accepts, with its GPUs. A set without GPUs gets one with no name.
func (c *setClass) models(n *node) iter.Seq2[string, gpu.Set] {
	return func(yield func(string, gpu.Set) bool) {
		if c.GPUs == 0 {
			yield("", 0)
			return
		}
		for i, g := range n.groups {
			model := g.sample.Model
			if slices.ContainsFunc(n.groups[:i], func(g deviceGroup) bool { return g.sample.Model == model }) {
				continue
			}
			if gpus := c.gpusOfModel(n, model); gpus != 0 && !yield(model, gpus) {
				return
			}
		}
	}
}

func (c *setClass) gpusOfModel(n *node, model string) (gpus gpu.Set) {
	for _, g := range n.groups {
		if g.sample.Model == model && c.selects(g) {
			gpus |= g.gpus
		}
	}
	return gpus
}

func (c *setClass) totalGPUs() int { return c.Workers * c.GPUs }

func (c *setClass) workersIn(n *node, r room, gpus gpu.Set) int {
	if c.GPUs == 0 {
		return min(c.Workers, r.resources.fits(c.requests))
	}
	most := min(c.Workers, (r.gpus&gpus).Len()/c.GPUs)
	if n.kind == inventory.Counted {
		// Where pods ask for more than the node offers, some have no position.
		most = min(most, int(max(r.resources.of(inventory.NVIDIAResource), 0))/c.GPUs)
	}
	if most == 0 {
		return 0
	}
	return min(most, r.resources.fits(c.requests), n.allocator.Capacity(r.gpus&gpus, c.GPUs, c.Selector.NVLink))
}

// mostWorkersIn returns how many workers fit in the room on any one model.
func (c *setClass) mostWorkersIn(n *node, r room) (most int) {
	for _, gpus := range c.models(n) {
		most = max(most, c.workersIn(n, r, gpus))
	}
	return most
}
