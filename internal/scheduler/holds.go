package scheduler

import (
	"maps"
	"slices"
)

// jobOnNode is all that one job holds or was granted on one node.
type jobOnNode struct {
	job  *job
	node *node

	holds map[string]Hold
	// held is their sum. heldCount also counts GPUs that the node does not list.
	held      room
	heldCount int

	grantOnNode
}

// used counts once what is both granted and held, as it is while the job starts.
func (on *jobOnNode) used() room {
	if !on.hasGrant() {
		return on.held
	}
	return room{on.held.gpus | on.granted.gpus, on.held.resources.max(on.granted.resources)}
}

func (s *Scheduler) SetHold(key string, h Hold) {
	owner := jobKey{id: h.Job}
	if h.Job == "" {
		owner.node = h.Node
	}
	if h.Job == "" && len(h.GPUs) > 0 {
		owner.namespace, owner.hasGPUs = h.Namespace, true
	}
	j, old := s.job(owner), s.holds[key]
	on := j.ensureOn(s.node(h.Node))
	if on == old && slices.Equal(on.holds[key].GPUs, h.GPUs) && maps.Equal(on.holds[key].Requests, h.Requests) {
		return
	}
	if len(h.GPUs) > 0 {
		j.namespace = h.Namespace
	}
	j.terminating = j.terminating && old != nil
	// A hold that changes owner is added before it is removed, so that its room never seems free.
	on.holds[key], s.holds[key] = h, on
	s.holdsChanged(on)
	if old != nil && old != on {
		s.removeHoldFrom(old, key)
	}
}

func (s *Scheduler) RemoveHold(key string) {
	if on := s.holds[key]; on != nil {
		delete(s.holds, key)
		s.removeHoldFrom(on, key)
	}
}

func (s *Scheduler) removeHoldFrom(on *jobOnNode, key string) {
	delete(on.holds, key)
	if j := on.job; j.terminating && j.granted() {
		s.notify(j) // Its grant may have waited for this.
	}
	if s.holdsChanged(on); !on.job.isOtherPods() {
		s.requestPass() // If the room is also granted, nothing came free. A preemptor may still fit now.
	}
}

func (s *Scheduler) holdsChanged(on *jobOnNode) {
	if on.job.isOtherPods() && on.node.described {
		s.capacityVersion++
	}
	on.sumHolds()
	on.removeIfEmpty()
	s.updateNode(on.node)
	s.updateJob(on.job)
}

func (on *jobOnNode) sumHolds() {
	var names []string
	on.held = room{}
	for _, h := range on.holds {
		names, on.held.resources = append(names, h.GPUs...), on.held.resources.plus(vectorOf(h.Requests))
	}
	slices.Sort(names)
	names = slices.Compact(names)
	on.job.heldGPUs += len(names) - on.heldCount
	on.heldCount, on.held.gpus = len(names), on.node.locate(names)
}

// on returns nil if the job has nothing on the node.
func (j *job) on(n *node) *jobOnNode {
	for _, on := range n.jobs {
		if on.job == j {
			return on
		}
	}
	return nil
}

func (j *job) ensureOn(n *node) *jobOnNode {
	on := j.on(n)
	if on == nil {
		on = &jobOnNode{job: j, node: n, holds: map[string]Hold{}}
		j.nodes, n.jobs = append(j.nodes, on), append(n.jobs, on)
	}
	return on
}

func (on *jobOnNode) removeIfEmpty() {
	if len(on.holds) == 0 && !on.hasGrant() {
		on.node.jobs, on.job.nodes = without(on.node.jobs, on), without(on.job.nodes, on)
	}
}

// roomWithout returns what would be free if the holds of some jobs were gone. Grants stay.
func (n *node) roomWithout(gone func(*job) bool) room {
	r := room{n.usable, n.allocatable}
	for _, on := range n.jobs {
		if gone(on.job) {
			r = r.minus(on.granted)
		} else {
			r = r.minus(on.used())
		}
	}
	return r
}

// roomWhenEmpty returns the room with no GPUJob on the node. Other pods are taken to stay, as a DaemonSet's do.
func (n *node) roomWhenEmpty() room {
	r := room{n.usable, n.allocatable}
	for _, on := range n.jobs {
		if on.job.isOtherPods() {
			return r.minus(on.held)
		}
	}
	return r
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
