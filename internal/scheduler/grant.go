package scheduler

import (
	"cmp"
	"slices"

	"github.com/gpujob/gpujob/pkg/gpu"
)

// grant is room given to a job. It is assumed to be in use until holds take its place.
type grant struct {
	slots []Slot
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
	status       Grant
}

func (on *jobOnNode) hasGrant() bool { return len(on.ranks) > 0 }

// Grant returns the job's grant as it stands. A restored one that looks broken is hidden until a pass has looked for its victims.
func (s *Scheduler) Grant(id JobID) Grant {
	j := s.queuedJob(id)
	if j == nil || j.grant == nil {
		return Grant{}
	}
	status := j.grantStatus()
	if status.State == Broken && j.grant.restored {
		return Grant{}
	}
	status.Slots = j.grant.slots
	return status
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
	if j == nil || j.grant == nil || class.key == j.class.key {
		return s.Grant(id)
	}
	g := j.grant
	if g.problem = cmp.Or(g.problem, checkSlots(class, g.slots), j.checkGrowth(class)); g.problem != "" {
		s.notify(j)
		return s.Grant(id)
	}
	j.spec.Demand, j.class = d, class
	for _, on := range j.nodes {
		on.granted.resources = class.requests.times(len(on.ranks))
		s.updateNode(on.node)
	}
	return s.Grant(id)
}

// checkGrowth says where larger requests do not fit beside all other grants, which they would break.
func (j *job) checkGrowth(class *requestClass) string {
	for _, on := range j.nodes {
		if !on.hasGrant() || !on.node.described {
			continue
		}
		gone := func(other *job) bool { return other == j || on.status.State == Pending && other.leaving() }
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
	seen := map[string]bool{}
	for _, slot := range slots {
		if class.OnePerNode && seen[slot.Node] {
			return "its workers need a node each, and two were given " + slot.Node
		}
		seen[slot.Node] = true
	}
	return ""
}

// assume records a grant.
func (s *Scheduler) assume(j *job, slots []Slot) {
	j.grant = &grant{slots: slots, serial: s.nextSerial()}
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

// formerGrant is the room that a job had when its demand changed. The next pass gives it the first try there.
type formerGrant struct {
	job   *job
	gpus  int
	nodes []*node
	own   map[*node]gpu.Set
}

func (s *Scheduler) revokeForRegrant(j *job, gpus int) {
	former := formerGrant{job: j, gpus: gpus, own: map[*node]gpu.Set{}}
	for _, on := range j.nodes {
		former.nodes, former.own[on.node] = append(former.nodes, on.node), on.used().gpus
	}
	s.formerGrants = append(s.formerGrants, former)
	s.revoke(j)
	s.updateJob(j)
}

func (s *Scheduler) regrant(former formerGrant) {
	j := former.job
	if !j.waiting() || s.stateOf(j.subQueue) != eligible {
		return
	}
	q, grows := searchFor(j, ignoreReservations), j.class.totalGPUs() > former.gpus
	q.extra, q.own = former.nodes, former.own
	switch offers := s.findRoom(q); {
	case grows && slices.ContainsFunc(offers, func(o offer) bool { return o.own == 0 }):
		// Growing on to other nodes would be a way round the queue.
	case offers != nil:
		s.assume(j, j.class.pickGPUs(offers))
	case !grows:
		s.preempt(j)
	}
}
