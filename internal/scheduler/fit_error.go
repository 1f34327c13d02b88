package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gpujob/gpujob/internal/topology"
)

// fitError says why a job would not fit even the empty cluster. The brief cause
// has nothing in it that each new node would change.
type fitError struct {
	reason, brief, detailed string
	// byNodesAlone is set if no pod has a part in it.
	byNodesAlone bool
}

// checkFit returns nil if the job fits the cluster with no GPUJob on it.
func (s *Scheduler) checkFit(j *job) *fitError {
	class := j.class
	if len(class.sets) == 1 {
		return s.checkFitOfSet(j, class.sets[0])
	}
	q := searchEmptyCluster(j)
	if q.ignoresPacking = true; s.findRoom(q) != nil {
		return nil
	}
	for _, set := range class.sets {
		if err := s.checkFitOfSet(j, set); err != nil {
			return &fitError{reason: err.reason, brief: set.about(err.brief), detailed: set.about(err.detailed)}
		}
	}
	cause := "even the empty cluster has room only for " + s.describeRolesApart(j)
	return &fitError{reason: ReasonTooLarge, brief: cause, detailed: cause}
}

// describeRolesApart is for a job whose sets each have room on their own.
func (s *Scheduler) describeRolesApart(j *job) string {
	text := "each role on its own, and not for all at once"
	if s.NodeKinds().Len() > 1 && len(j.class.gpuSets()) > 1 {
		text += " with their GPUs on one kind of node"
	}
	if j.class.hasRules {
		text += ", under the rules between their pods"
	}
	return text
}

func (s *Scheduler) checkFitOfSet(j *job, class *setClass) *fitError {
	capacity := s.capacity(class, class.mayUse, (*node).roomWhenEmpty)
	if capacity >= class.Workers {
		return s.checkRules(j, class)
	}
	if staying := s.otherPodsOn(class.mayUse).Staying; class.GPUs > 0 && staying > 0 && s.capacity(class, class.mayUse, (*node).roomWithoutGPUPods) >= class.Workers {
		const brief = "other pods that always restart leave no room"
		return &fitError{reason: ReasonHeldByOtherPods, brief: brief, detailed: brief + ": " + describeOtherPods(staying)}
	}
	// A node that is down or cordoned is tainted for it too, which is not the cause to name.
	suits := func(n *node) bool { return class.mayUse(n) || !class.isOpen(n) && class.filter(n) > failsGPUSelector }
	var nearest *node
	anySuits, anyUsable := false, false
	for n := range s.nodesFor(class).Ascend {
		anySuits, anyUsable = anySuits || suits(n), anyUsable || class.mayUse(n)
		if nearest == nil || class.filter(n) > class.filter(nearest) {
			nearest = n
		}
	}
	closed := s.describeClosedNodes(class, namedNodes)
	switch {
	case nearest == nil && class.GPUs == 0:
		const none = "the cluster has no nodes"
		return &fitError{ReasonNodesUnavailable, none, none, true}
	case nearest == nil:
		const none = "no node offers GPUs to gpujob"
		return &fitError{ReasonNodesUnavailable, none, none, true}
	case !anySuits:
		cause := s.whyNoNodeMatches(class, nearest)
		return &fitError{ReasonNoMatchingNode, cause, cause, true}
	case !anyUsable || s.capacity(class, suits, (*node).roomWhenEmpty) >= class.Workers:
		return &fitError{ReasonNodesUnavailable, s.describeClosedNodes(class, 0), closed, !anyUsable}
	case class.GPUs == 0:
		return s.whyCPUSetIsTooLarge(class)
	}
	together := s.describePool(class)
	err := &fitError{
		reason: ReasonTooLarge, brief: "even the empty cluster has no room for so many " + together,
		detailed: fmt.Sprintf("even the empty cluster has room for only %d of the %d %s", capacity, class.Workers, together),
	}
	if capacity == 0 {
		err = s.whyNoWorkerFits(class)
	}
	if closed != "" {
		err.detailed += "; " + closed
	}
	return err
}

// checkRules is for a set that the empty cluster has the room for.
func (s *Scheduler) checkRules(j *job, class *setClass) *fitError {
	q := searchEmptyCluster(j).forSet(class)
	if s.constraintsOf(j) == nil || s.findRoomForSet(q) != nil {
		return nil
	}
	// In order of name, so that the message does not change as other jobs come and go.
	offers := s.offersFor(q, false)
	slices.SortStableFunc(offers, func(a, b offer) int { return cmp.Compare(a.node.name, b.node.name) })
	most, cause := s.rulesFor(q).explain(offers)
	if most == 0 {
		text := "no node accepts it: " + cause.String()
		return &fitError{reason: ReasonNoMatchingNode, brief: text, detailed: text}
	}
	return &fitError{
		reason: ReasonTooLarge, brief: "even the empty cluster has no room for so many: " + cause.String(),
		detailed: fmt.Sprintf("even the empty cluster has room for only %d of the %d: %s", most, class.Workers, cause),
	}
}

func (s *Scheduler) describePool(class *setClass) string {
	model := "on one GPU model"
	if present := s.NodeKinds(); present.Len() > 1 {
		model += " and kind of node"
	}
	if class.Within == "" {
		return model
	}
	for n := range s.byName.Ascend {
		if class.isInADomain(n) {
			return fmt.Sprintf("in one %s and %s", class.Within, model)
		}
	}
	if _, named := topology.Named(class.Within); !named {
		return fmt.Sprintf("on one node, since %q is not nvlink, leaf, spine, zone or a label of any node", class.Within)
	}
	return fmt.Sprintf("on one node, and no node has a label that gives its %s", class.Within)
}

// capacity counts the workers that some nodes have room for when empty, until there are enough.
func (s *Scheduler) capacity(class *setClass, counts func(*node) bool, roomOn func(*node) room) (most int) {
	byPool := map[pool]int{}
	for n := range s.nodesFor(class).Ascend {
		if most >= class.Workers {
			break
		}
		if !counts(n) {
			continue
		}
		for model, gpus := range class.models(n) {
			p := class.poolOf(n, model)
			byPool[p] += class.workersIn(n, roomOn(n), gpus)
			most = max(most, byPool[p])
		}
	}
	return most
}

// whyNoNodeMatches takes the node that passed the most filters.
func (s *Scheduler) whyNoNodeMatches(class *setClass, nearest *node) string {
	failed := class.filter(nearest)
	if failed > failsGPUSelector {
		return fmt.Sprintf("no node accepts it: %s %s", nearest.name, class.whyNot(nearest))
	}
	if class.GPUs == 0 {
		return "no node matches " + class.describeFilter(failed)
	}
	models := map[string]bool{}
	for n := range s.byName.Ascend {
		for _, g := range n.groups {
			models[describeGPU(g.sample, class.Selector.MinMemory > 0)] = true
		}
	}
	which := "no GPU node matches"
	if failed > failsNodeSelector && len(class.NodeSelector) > 0 || failed > failsAffinity && class.required != nil || failed > failsVolume && len(class.volumes) > 0 {
		which = "none of the nodes that it may use matches"
	}
	return fmt.Sprintf("%s %s; the cluster has %s", which, class.describeFilter(failed), list(slices.Sorted(maps.Keys(models)), namedModels))
}

func (s *Scheduler) whyNoWorkerFits(class *setClass) *fitError {
	var faulty, roomiest *node
	var wanted, has amount
	largest, unlinked := 0, ""
	for n := range s.byName.Ascend {
		if !class.mayUse(n) {
			continue
		}
		for _, gpus := range class.models(n) {
			largest, unlinked = max(largest, gpus.Len()), cmp.Or(unlinked, n.whyNoNVLink())
			switch {
			case n.allocator.Capacity(gpus&n.usable, class.GPUs, class.Selector.NVLink) > 0:
				if w, h := n.roomWithoutGPUPods().resources.firstShortfall(class.requests); roomiest == nil || w == wanted && h.value > has.value {
					roomiest, wanted, has = n, w, h
				}
			case faulty == nil && n.allocator.Capacity(gpus, class.GPUs, class.Selector.NVLink) > 0:
				faulty = n
			}
		}
	}
	switch {
	case roomiest != nil:
		brief := fmt.Sprintf("a worker requests %s, more than any node with those GPUs has for it", wanted)
		return &fitError{reason: ReasonTooLarge, brief: brief, detailed: fmt.Sprintf("%s: the most is %s, on %s", brief, has.quantity(), roomiest.name)}
	case faulty != nil:
		const brief = "no node has that many in service"
		bad := faulty.devices(faulty.all &^ faulty.usable)[0]
		which := fmt.Sprint("GPU ", bad.Index)
		if bad.UUID == "" {
			which = "a GPU"
		}
		return &fitError{reason: ReasonNodesUnavailable, brief: brief, detailed: fmt.Sprintf("%s: %s on %s is out (%s)", brief, which, faulty.name, bad.Fault)}
	case largest >= class.GPUs:
		cause := fmt.Sprintf("no node that it may use has %d that NVLink joins pair by pair%s", class.GPUs, unlinked)
		return &fitError{ReasonNoMatchingNode, cause, cause, true}
	}
	cause := fmt.Sprintf("the largest node that it may use has %d", largest)
	return &fitError{ReasonTooLarge, cause, cause, true}
}
