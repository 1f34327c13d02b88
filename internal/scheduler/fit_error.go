package scheduler

import (
	"fmt"
	"maps"
	"slices"
)

// fitError says why a job would not fit even the empty cluster. The brief cause
// has nothing in it that each new node would change.
type fitError struct{ reason, brief, detailed string }

// checkFit returns nil if the class fits the cluster with no GPUJob on it.
func (s *Scheduler) checkFit(class *requestClass) *fitError {
	capacity := s.capacity(class, class.mayUse)
	if capacity >= class.Workers {
		return nil
	}
	// A node that is down or cordoned is tainted for it too, which is not the cause to name.
	suits := func(n *node) bool { return class.mayUse(n) || !n.open() && class.filter(n) > failsGPUSelector }
	var nearest *node
	anySuits, anyUsable := false, false
	for n := range s.byName.Ascend {
		anySuits, anyUsable = anySuits || suits(n), anyUsable || class.mayUse(n)
		if nearest == nil || class.filter(n) > class.filter(nearest) {
			nearest = n
		}
	}
	closed := s.describeClosedNodes(class, namedNodes)
	switch {
	case nearest == nil:
		const none = "no node offers GPUs to gpujob"
		return &fitError{ReasonNodesUnavailable, none, none}
	case !anySuits:
		cause := s.whyNoNodeMatches(class, nearest)
		return &fitError{ReasonNoMatchingNode, cause, cause}
	case !anyUsable || s.capacity(class, suits) >= class.Workers:
		return &fitError{ReasonNodesUnavailable, s.describeClosedNodes(class, 0), closed}
	}
	err := &fitError{
		ReasonTooLarge, "even the empty cluster has no room for so many on one GPU model",
		fmt.Sprintf("even the empty cluster has room for only %d of the %d on one GPU model", capacity, class.Workers),
	}
	if capacity == 0 {
		err = s.whyNoWorkerFits(class)
	}
	if closed != "" {
		err.detailed += "; " + closed
	}
	return err
}

// capacity counts the workers that some nodes have room for when empty, until there are enough.
func (s *Scheduler) capacity(class *requestClass, counts func(*node) bool) (most int) {
	byModel := map[string]int{}
	for n := range s.byName.Ascend {
		if most >= class.Workers {
			break
		}
		if !counts(n) {
			continue
		}
		for model, gpus := range class.models(n) {
			byModel[model] += class.workersIn(n, n.roomWhenEmpty(), gpus)
			most = max(most, byModel[model])
		}
	}
	return most
}

// whyNoNodeMatches takes the node that passed the most filters.
func (s *Scheduler) whyNoNodeMatches(class *requestClass, nearest *node) string {
	failed := class.filter(nearest)
	if failed > failsGPUSelector {
		return fmt.Sprintf("no node accepts it: %s %s", nearest.name, class.whyNot(nearest))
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

func (s *Scheduler) whyNoWorkerFits(class *requestClass) *fitError {
	var faulty, roomiest *node
	var wanted, has amount
	largest := 0
	for n := range s.byName.Ascend {
		if !class.mayUse(n) {
			continue
		}
		for _, gpus := range class.models(n) {
			largest = max(largest, gpus.Len())
			switch {
			case n.allocator.Capacity(gpus&n.usable, class.GPUs, class.Selector.NVLink) > 0:
				if w, h := n.roomWhenEmpty().resources.firstShortfall(class.requests); roomiest == nil || w == wanted && h.value > has.value {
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
		return &fitError{ReasonTooLarge, brief, fmt.Sprintf("%s: the most is %s, on %s", brief, has.quantity(), roomiest.name)}
	case faulty != nil:
		const brief = "no node has that many in service"
		bad := faulty.devices(faulty.all &^ faulty.usable)[0]
		return &fitError{ReasonNodesUnavailable, brief, fmt.Sprintf("%s: GPU %d on %s is out (%s)", brief, bad.Index, faulty.name, bad.Fault)}
	case largest >= class.GPUs:
		cause := fmt.Sprintf("no node that it may use has %d that NVLink joins pair by pair", class.GPUs)
		return &fitError{ReasonNoMatchingNode, cause, cause}
	}
	cause := fmt.Sprintf("the largest node that it may use has %d", largest)
	return &fitError{ReasonTooLarge, cause, cause}
}
