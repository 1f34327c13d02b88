package scheduler

// TakenNodes names the nodes on which other pods have the room of the job's unbound workers.
func (s *Scheduler) TakenNodes(id JobID) (names []string) {
	if j := s.jobs[jobKey{id: id}]; j != nil {
		for _, on := range j.nodes {
			if on.lostRace() {
				names = append(names, on.node.name)
			}
		}
	}
	return names
}

func (on *jobOnNode) lostRace() bool {
	if on.job.key.id == "" || !on.hasUnboundPods() {
		return false
	}
	fitsBeside := func(otherPods bool) bool {
		left := on.node.roomWithNoPods()
		for _, other := range on.node.jobs {
			if other != on && (otherPods || other.job.key.id != "") {
				left.subtract(other.held)
			}
		}
		return on.held.gpus&on.node.usable&^left.gpus == 0 && left.resources.fits(on.held.resources) > 0
	}
	// If the node itself has shrunk, no pod is to blame.
	return !fitsBeside(true) && fitsBeside(false)
}

func (s *Scheduler) notifyOfLostRaces(n *node) {
	for _, on := range n.jobs {
		if on.lostRace() {
			s.notify(on.job)
		}
	}
}
