package scheduler

import "slices"

// hold is a Hold that has been recorded.
type hold struct {
	on        *jobOnNode
	gpus      []string
	resources resourceVector
}

// jobOnNode is all that one job holds or was granted on one node.
type jobOnNode struct {
	job  *job
	node *node
	// index is its place in job.nodes.
	index int

	holds int
	// heldNames lists a GPU once for each hold on it. heldCount counts it once.
	heldNames []string
	heldCount int
	held      room

	grantOnNode
}

// used counts once what is both granted and held, as it is while the job starts.
func (on *jobOnNode) used() room {
	if !on.hasGrant() {
		return on.held
	}
	return room{on.held.gpus | on.granted.gpus, on.held.resources.max(on.granted.resources)}
}

// SetHold adds or replaces the hold with this key.
func (s *Scheduler) SetHold(key string, in Hold) {
	owner := jobKey{id: in.Job}
	if in.Job == "" && len(in.GPUs) > 0 {
		owner = jobKey{namespace: in.Namespace, node: in.Node}
	}
	old, h := s.holds[key], &hold{gpus: slices.Clone(in.GPUs), resources: vectorOf(in.Requests)}
	if old != nil && old.on.job.key == owner && old.on.node.name == in.Node && slices.Equal(old.gpus, h.gpus) && old.resources.equal(h.resources) {
		return
	}
	j := s.job(owner)
	if len(h.gpus) > 0 {
		j.namespace = in.Namespace
	}
	if old == nil {
		j.ended = false
	}
	on := j.ensureOn(s.node(in.Node))
	h.on, s.holds[key] = on, h
	on.holds++
	on.held.resources = on.held.resources.plus(h.resources)
	on.heldNames = append(on.heldNames, h.gpus...)
	// The old hold goes before anything is recomputed, so that the room is never counted twice.
	if old != nil {
		old.subtract()
	}
	s.holdsChanged(on)
	if old != nil && old.on != on {
		s.holdsChanged(old.on)
		s.requestPass()
	}
}

// RemoveHold removes the hold with this key, if there is one.
func (s *Scheduler) RemoveHold(key string) {
	h := s.holds[key]
	if h == nil {
		return
	}
	delete(s.holds, key)
	h.subtract()
	s.holdsChanged(h.on)
	if j := h.on.job; j.ended && j.granted() {
		s.notify(j) // Its grant may have waited for this.
	}
	if h.on.job.key != otherPods {
		// If the room is also granted, nothing came free. A preemptor may still fit now.
		s.requestPass()
	}
}

func (h *hold) subtract() {
	on := h.on
	on.holds--
	on.held.resources = on.held.resources.minus(h.resources)
	for _, name := range h.gpus {
		i := slices.Index(on.heldNames, name)
		on.heldNames = slices.Delete(on.heldNames, i, i+1)
	}
}

func (s *Scheduler) holdsChanged(on *jobOnNode) {
	if on.job.key == otherPods && on.node.nodeInfo != nil {
		s.capacityVersion++
	}
	distinct := len(slices.Compact(slices.Sorted(slices.Values(on.heldNames))))
	on.job.heldGPUs += distinct - on.heldCount
	on.heldCount, on.held.gpus = distinct, on.node.locate(on.heldNames)
	on.removeIfEmpty()
	s.updateNode(on.node)
	s.updateJob(on.job)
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
		on = &jobOnNode{job: j, node: n, index: len(j.nodes)}
		j.nodes, n.jobs = append(j.nodes, on), append(n.jobs, on)
	}
	return on
}

func (on *jobOnNode) removeIfEmpty() {
	if on.holds > 0 || on.hasGrant() {
		return
	}
	on.node.jobs = without(on.node.jobs, on)
	// The last takes its place, because otherPods is on every node of the cluster.
	all, last := on.job.nodes, len(on.job.nodes)-1
	all[on.index], all[last].index = all[last], on.index
	on.job.nodes = slices.Delete(all, last, last+1)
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
		if on.job.key == otherPods {
			return r.minus(on.held)
		}
	}
	return r
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
