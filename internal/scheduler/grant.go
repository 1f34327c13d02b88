package scheduler

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// grant is room given to a job. It is assumed to be in use until holds take its place.
type grant struct {
	slots []Slot
	// kind is that of the nodes of its GPUs.
	kind inventory.Kind
	gpus []ModelGPUs
	// expectedUse counts as recent use meanwhile, and reclaimableAt is for forecasts.
	expectedUse   int64
	reclaimableAt instant
	// serial decides between two grants that clash: the later gives way.
	serial  uint64
	victims []*job
	// problem, unless empty, breaks the grant whatever the nodes say.
	problem string
	// restored is set from Restore until the next pass.
	restored bool
	// settled is set once the caller may have begun to use the room. From then on no pass moves it.
	settled bool
	// whole is what the quota and the rules between pods say, where no single node can.
	whole Grant
	// hasQuota stays set, because the job's own new objects then count twice for a moment.
	hasQuota bool
	// hasSpread is set once the topology spread has been met.
	hasSpread     bool
	backfillLimit time.Duration
}

// grantOnNode is the part of a grant that is on one node.
type grantOnNode struct {
	ranks        []int
	grantedNames []string
	granted      room
	status       Grant
}

func (on *jobOnNode) hasGrant() bool { return len(on.ranks) > 0 }

// grantedSets yields each set that has workers in this part of the grant, and how many.
func (on *jobOnNode) grantedSets() iter.Seq2[*setClass, int] {
	return func(yield func(*setClass, int) bool) {
		for ranks := on.ranks; len(ranks) > 0; {
			set, workers := on.job.class.setOf(ranks[0]), 1
			for workers < len(ranks) && on.job.class.setOf(ranks[workers]) == set {
				workers++
			}
			if !yield(set, workers) {
				return
			}
			ranks = ranks[workers:]
		}
	}
}

func (on *jobOnNode) grantedCount() (gpus int) {
	for _, rank := range on.ranks {
		gpus += on.job.class.setOf(rank).GPUs
	}
	return gpus
}

// requestsOf sums those of some workers.
func (c *requestClass) requestsOf(ranks []int) (sum resourceVector) {
	for _, rank := range ranks {
		sum = sum.plus(c.setOf(rank).requests)
	}
	return sum
}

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
	j.grant.settled = j.grant.settled || status.State == Ready
	status.Kind, status.Slots, status.BackfillLimit = j.grant.kind, j.grant.slots, j.grant.backfillLimit
	return status
}

// HasGrant is Grant for a caller that will not use the room.
func (s *Scheduler) HasGrant(id JobID) bool {
	j := s.queuedJob(id)
	return j != nil && j.grant != nil
}

// KeepsRoom is HasGrant, or else reports whether the next pass gives the job the first try at a grant that it had.
func (s *Scheduler) KeepsRoom(id JobID) bool {
	return s.HasGrant(id) || slices.ContainsFunc(s.formerGrants, func(former formerGrant) bool { return former.job.key.id == id })
}

// Release frees the job's grant. The job waits again and keeps its turn.
func (s *Scheduler) Release(id JobID) {
	if j := s.queuedJob(id); j != nil && j.grant != nil {
		s.revoke(j)
		s.updateJob(j)
	}
}

// Refit changes the Demand and Usage of a job with a grant to those of its admitted pods.
// If they do not fit the same slots, the grant is Broken.
func (s *Scheduler) Refit(id JobID, d Demand, usage Usage) Grant {
	j := s.queuedJob(id)
	if j == nil || j.grant == nil {
		return Grant{}
	}
	g, in, class := j.grant, j.spec, newRequestClass(j.spec.Namespace, d)
	if g.problem = cmp.Or(g.problem, g.checkSlots(class), j.checkGrowth(class)); g.problem != "" {
		s.notify(j)
		return s.Grant(id)
	}
	oldPods, oldKey := j.pods, j.class.key
	in.Demand, in.Usage = d, usage
	s.setSpec(j, in, class)
	s.updateJob(j)
	s.podsChanged(j, oldPods...)
	s.podsChanged(j, j.pods...)
	for _, on := range j.nodes {
		if class.key != oldKey {
			on.granted.resources = class.requestsOf(on.ranks)
			s.updateNode(on.node)
		}
	}
	s.checkWholeGrant(j)
	return s.Grant(id)
}

// checkGrowth says where larger requests do not fit beside all other grants, which they would break.
func (j *job) checkGrowth(class *requestClass) string {
	for _, on := range j.nodes {
		if !on.hasGrant() || on.node.object == nil {
			continue
		}
		gone := func(other *job) bool { return other == j || on.status.State == Pending && other.leaving() }
		want, free := class.requestsOf(on.ranks), on.node.roomFor(j, gone).resources
		if want.exceeds(on.granted.resources) && free.fits(want) == 0 {
			return describeShortfall(on.node, free, want)
		}
	}
	return ""
}

// checkSlots says how the slots are not what the class asks for.
func (g *grant) checkSlots(class *requestClass) string {
	matches := len(g.slots) == class.workers
	for rank, slot := range g.slots {
		named := class.setOf(rank).GPUs
		if g.kind == inventory.Counted {
			named = 0
		}
		matches = matches && len(slot.GPUs) == named
	}
	if !matches {
		return "the room that it was given is not " + class.String()
	}
	return ""
}

// assume records a grant, and marks its victims.
func (s *Scheduler) assume(j *job, slots []Slot, victims []*job) {
	j.grant = &grant{slots: slots, serial: s.nextSerial(), expectedUse: s.expectedUse(j), reclaimableAt: s.now.add(s.sharing.ReclaimAfter)}
	// Whether the new room is guaranteed is for updateBorrowers to say.
	j.guaranteed = false
	j.setGuaranteeEntry(guaranteeEntry{})
	for _, set := range j.class.gpuSets() {
		var model string
		if set.firstRank < len(slots) && s.nodes[slots[set.firstRank].Node] != nil {
			n := s.nodes[slots[set.firstRank].Node]
			j.grant.kind, model = n.kind, n.modelOf(n.locateSlot(slots[set.firstRank]))
		}
		j.grant.gpus = AddGPUs(j.grant.gpus, model, set.totalGPUs())
	}
	j.restrictTo(j.grant.kind.Set())
	s.granted.ReplaceOrInsert(j)
	j.wait, j.blocked = Wait{}, nil
	for rank, slot := range slots {
		on := j.ensureOn(s.node(slot.Node))
		on.ranks = append(on.ranks, rank)
		for _, d := range slot.GPUs {
			on.grantedNames = append(on.grantedNames, on.node.nameOf(d))
		}
		on.granted = on.granted.plus(room{on.node.locateSlot(slot), j.class.setOf(rank).requests})
	}
	s.releases.invalidate(j)
	s.updateJob(j)
	s.leaveSubQueue(j)
	s.evict(j, victims)
	for _, on := range j.nodes {
		s.updateNode(on.node)
	}
	s.announceTerms(j)
	s.podsChanged(j, j.pods...)
	s.checkWholeGrant(j)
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
	s.granted.Delete(j)
	s.toRecheck.Delete(j)
	j.grant = nil
	s.podsChanged(j, j.pods...)
	s.releases.invalidate(j)
	for _, on := range nodes {
		s.updateNode(on.node)
		s.roomFreed(on.node)
	}
}

// formerGrant is the room that a job had when its demand changed. The next pass gives it the first try there.
type formerGrant struct {
	job           *job
	gpus          int
	nodes         []*node
	own           map[*node]gpu.Set
	backfillLimit time.Duration
}

// revokeForRegrant does nothing for a job with no grant. The caller must then call updateJob.
func (s *Scheduler) revokeForRegrant(j *job) {
	if j.grant == nil {
		return
	}
	former := formerGrant{job: j, gpus: j.class.totalGPUs(), backfillLimit: j.grant.backfillLimit, own: map[*node]gpu.Set{}}
	for _, on := range j.nodes {
		former.nodes, former.own[on.node] = append(former.nodes, on.node), on.used().gpus
	}
	s.formerGrants = append(s.formerGrants, former)
	s.revoke(j)
}

func (s *Scheduler) regrant(former formerGrant) {
	j := former.job
	if !j.waiting() {
		return
	}
	if s.refreshFit(j.subQueue); s.stateOf(j.subQueue) > waitsForQuota {
		return
	}
	s.selectKinds(j)
	q, grows := searchFor(j, ignoreReservations), j.class.totalGPUs() > former.gpus
	q.extra, q.preferred = former.nodes, former.own
	switch offers := s.findRoom(q); {
	case grows && slices.ContainsFunc(offers, func(o offer) bool { return o.preferred == 0 && o.set.GPUs > 0 }):
		// Growing on to other nodes would be a way round the queue.
	case offers != nil && s.hasQuota(j):
		s.assume(j, j.class.pickGPUs(offers), nil)
		j.grant.backfillLimit = former.backfillLimit
	case !grows:
		if offers, victims := s.findPreemption(j); offers != nil {
			s.grantRoom(j, offers, victims)
		}
	}
}
