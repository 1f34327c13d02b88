package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpujob/gpujob/pkg/gpu"
)

// grant is room given to a job. It is assumed to be in use until holds take its place.
type grant struct {
	slots []Slot
	class *requestClass
	// serial decides between two grants that clash: the later gives way.
	serial  uint64
	victims []*job
	// problem, unless empty, breaks the grant whatever the nodes say.
	problem string
	// restored is set from Restore until the next pass.
	restored bool
}

// grantOnNode is the part of a grant that is on one node.
type grantOnNode struct {
	ranks        []int
	grantedNames []string
	granted      room
	status       grantStatus
}

func (on *jobOnNode) hasGrant() bool { return len(on.ranks) > 0 }

// outdated reports whether the job's Demand has changed since its grant.
func (j *job) outdated() bool { return j.class.key != j.grant.class.key }

// Grant returns the job's grant as it stands. It has none while the next pass must first decide on it.
func (s *Scheduler) Grant(id JobID) Grant {
	j := s.queuedJob(id)
	if j == nil || j.grant == nil || j.outdated() {
		return Grant{}
	}
	status := j.grantStatus()
	if status.state == Broken && j.grant.restored {
		return Grant{}
	}
	return Grant{State: status.state, Slots: j.grant.slots, Detail: status.detail, Others: status.others}
}

// Release frees the job's grant. The job waits again and keeps its turn.
func (s *Scheduler) Release(id JobID) {
	if j := s.queuedJob(id); j != nil && j.grant != nil {
		s.revoke(j)
		s.updateJob(j)
	}
}

// Restore enqueues a job with exactly this grant, which an earlier scheduler gave
// it. At the next pass, running jobs of lower priority in the room become its victims again.
func (s *Scheduler) Restore(in Job, slots []Slot) {
	s.Enqueue(in)
	j := s.queuedJob(in.ID)
	s.revoke(j)
	s.assume(j, slices.Clone(slots))
	j.grant.problem, j.grant.restored = checkSlots(j.class, slots), true
	s.restored = append(s.restored, j)
}

// Refit changes the Demand of a job with a grant to what its admitted pods need.
// If that does not fit the same slots, the grant is Broken.
func (s *Scheduler) Refit(id JobID, d Demand) Grant {
	j, class := s.queuedJob(id), newRequestClass(d)
	if j == nil || j.grant == nil || j.outdated() || class.key == j.class.key {
		return s.Grant(id)
	}
	g := j.grant
	if g.problem = cmp.Or(g.problem, checkSlots(class, g.slots), j.checkGrowth(class)); g.problem != "" {
		s.notify(j)
		return s.Grant(id)
	}
	j.spec.Demand, j.class, g.class = d, class, class
	for _, on := range j.nodes {
		on.granted.resources = class.requests.times(len(on.ranks))
		s.updateNode(on.node)
	}
	return s.Grant(id)
}

// checkGrowth says where larger requests do not fit beside all other grants, which they would break.
func (j *job) checkGrowth(class *requestClass) string {
	for _, on := range j.nodes {
		if !on.hasGrant() || on.node.nodeInfo == nil {
			continue
		}
		gone := func(other *job) bool { return other == j || on.status.state == Pending && other.leaving() }
		want, free := class.requests.times(len(on.ranks)), on.node.roomWithout(gone).resources.plus(on.granted.resources)
		if want.exceeds(on.granted.resources) && free.fits(want) == 0 {
			return describeShortfall(on.node, free, want)
		}
	}
	return ""
}

// checkSlots says how slots are not what the class asks for.
func checkSlots(class *requestClass, slots []Slot) string {
	if len(slots) != class.Workers || slices.ContainsFunc(slots, func(slot Slot) bool { return len(slot.GPUs) != class.GPUs }) {
		return "the room that it was given is not " + class.String()
	}
	type place struct{ node, gpu string }
	seen := map[place]bool{}
	for _, slot := range slots {
		if class.OnePerNode && seen[place{node: slot.Node}] {
			return "its workers need a node each, and two were given " + slot.Node
		}
		seen[place{node: slot.Node}] = true
		for _, d := range slot.GPUs {
			if seen[place{slot.Node, deviceName(d)}] {
				return fmt.Sprintf("%s on %s was given twice", d.UUID, slot.Node)
			}
			seen[place{slot.Node, deviceName(d)}] = true
		}
	}
	return ""
}

// assume records a grant.
func (s *Scheduler) assume(j *job, slots []Slot) {
	j.grant = &grant{slots: slots, class: j.class, serial: s.nextSerial()}
	j.wait, j.blocked = Wait{}, nil
	for rank, slot := range slots {
		on := j.ensureOn(s.node(slot.Node))
		on.ranks = append(on.ranks, rank)
		for _, d := range slot.GPUs {
			on.grantedNames = append(on.grantedNames, deviceName(d))
		}
		on.granted = room{on.node.locate(on.grantedNames), j.class.requests.times(len(on.ranks))}
	}
	s.releases.invalidate(j)
	s.updateJob(j)
	s.leaveSubQueue(j)
	for _, on := range j.nodes {
		s.updateNode(on.node)
	}
	s.notify(j)
}

// revoke frees a job's grant, if it has one, and spares its victims. The caller must then call updateJob.
func (s *Scheduler) revoke(j *job) {
	if j.grant == nil {
		return
	}
	nodes := slices.Clone(j.nodes)
	for _, on := range nodes {
		on.grantOnNode = grantOnNode{}
		on.removeIfEmpty()
	}
	s.spareVictims(j)
	j.grant = nil
	s.releases.invalidate(j)
	for _, on := range nodes {
		s.updateNode(on.node)
	}
	s.requestPass()
}

// grantedJobChanged follows an Enqueue that changed a job which has a grant.
func (s *Scheduler) grantedJobChanged(j *job) {
	if j.outdated() {
		s.changed, s.dirty = append(s.changed, j), true
	}
	if slices.ContainsFunc(j.grant.victims, func(v *job) bool { return !j.spec.MayPreempt || v.run.Priority >= j.spec.Priority }) {
		s.spareVictims(j)
	}
	// Evictor hides the victims of an outdated grant.
	for _, v := range j.grant.victims {
		s.notify(v)
	}
}

// regrantChanged gives each job whose Demand changed under its grant the first try at that room.
func (s *Scheduler) regrantChanged() {
	for _, j := range s.changed {
		switch {
		case !j.granted():
		case j.outdated():
			s.regrant(j)
		default:
			s.notify(j) // It was changed back, and Grant has hidden its room meanwhile.
		}
	}
	s.changed = nil
}

func (s *Scheduler) regrant(j *job) {
	grows := j.class.totalGPUs() > j.grant.class.totalGPUs()
	var nodes []*node
	own := map[*node]gpu.Set{}
	for _, on := range j.nodes {
		nodes, own[on.node] = append(nodes, on.node), on.used().gpus
	}
	s.revoke(j)
	s.updateJob(j)
	if s.stateOf(j.subQueue) != eligible {
		return
	}
	q := searchFor(j, ignoreReservations)
	q.extra, q.own = nodes, own
	switch offers := s.findRoom(q); {
	case grows && slices.ContainsFunc(offers, func(o offer) bool { return o.own == 0 }):
		// Growing on to other nodes would be a way round the queue.
	case offers != nil:
		s.assume(j, j.class.pickGPUs(offers))
	case !grows:
		s.preempt(j)
	}
}
