package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A job with GPUs is either guaranteed or borrowed, as a whole. A guaranteed one stays so unless the
// guarantee is lowered, or a teammate displaces it. A borrowed one becomes guaranteed as soon as it fits beside those.
// A job without GPUs always borrows, or it could fill other teams' nodes for nothing.

// BorrowStatus is how a job holds its GPUs.
type BorrowStatus struct {
	// ReclaimableAt is zero unless the job borrows.
	ReclaimableAt time.Time
	// Reclaimed is set if it has a Preemptor, and that is taking back its own team's guarantee.
	Reclaimed bool
}

// BorrowStatus is zero for a job with no run.
func (s *Scheduler) BorrowStatus(id JobID) BorrowStatus {
	s.updateBorrowers()
	j := s.jobs[jobKey{id: id}]
	if j == nil || j.run == nil || !j.borrows() || s.teams == 0 {
		return BorrowStatus{}
	}
	return BorrowStatus{j.reclaimableAt.time(), j.preemptor != nil && j.preemptor.mayReclaim(j) && j.reclaimableAt <= s.now}
}

// borrows is also true of another team's victim that has since been given guaranteed room for an edit. Its old workers go either way.
func (j *job) borrows() bool {
	return !j.guaranteed || j.granted() && j.preemptor != nil && j.preemptor.namespace != j.namespace
}

// guaranteeUse is what a job would take of its team's guarantee.
type guaranteeUse struct {
	gpus  []ModelGPUs
	state guaranteeState
}

// AddGPUs changes the list, and keeps it in order of model.
func AddGPUs(list []ModelGPUs, model string, gpus int) []ModelGPUs {
	i, found := slices.BinarySearchFunc(list, model, func(m ModelGPUs, model string) int { return cmp.Compare(m.Model, model) })
	if !found {
		list = slices.Insert(list, i, ModelGPUs{Model: model})
	}
	list[i].GPUs += gpus
	return list
}

type guaranteeState uint8

const (
	// takesNothing is for a job whose GPUs are going, or going to a teammate.
	takesNothing guaranteeState = iota
	mayBecomeGuaranteed
	// staysAsItIs is for a job that is stopping.
	staysAsItIs
	// cannotBeReclaimed is for pods without a run, such as orphans. They take what they can, lest a team keep them and reclaim as well.
	cannotBeReclaimed
)

func (j *job) currentGuaranteeUse() guaranteeUse {
	switch {
	case j.granted():
		return guaranteeUse{j.grant.gpus, mayBecomeGuaranteed}
	case j.terminating || j.preemptor != nil && j.preemptor.namespace == j.namespace:
		return guaranteeUse{}
	case j.run == nil:
		return guaranteeUse{j.heldByModel(), cannotBeReclaimed}
	}
	use := guaranteeUse{j.run.GPUs, mayBecomeGuaranteed}
	if len(use.gpus) == 0 {
		use.gpus = j.heldByModel()
	}
	if j.run.Stopping {
		use.state = staysAsItIs
	}
	return use
}

// heldByModel counts GPUs that their node does not list under the model with no name.
func (j *job) heldByModel() (gpus []ModelGPUs) {
	for _, on := range j.nodes {
		unlisted := on.heldCount
		for _, g := range on.node.groups {
			if held := (on.held.gpus & g.gpus).Len(); held > 0 {
				gpus, unlisted = AddGPUs(gpus, g.sample.Model, held), unlisted-held
			}
		}
		if unlisted > 0 {
			gpus = AddGPUs(gpus, on.node.modelOf(on.held.gpus), unlisted)
		}
	}
	return gpus
}

// trackGuaranteeUse follows any change of a job that has been charged.
func (s *Scheduler) trackGuaranteeUse(j *job, former *namespace) {
	ns := cmp.Or(j.chargedTo, former)
	if ns == nil || !ns.guarantee.exists() {
		return
	}
	if use := j.currentGuaranteeUse(); use.state != j.guaranteeUse.state || !slices.Equal(use.gpus, j.guaranteeUse.gpus) || j.chargedTo != former {
		j.guaranteeUse = use
		s.guaranteeChanged(ns)
	}
}

// guaranteeChanged leaves the work to updateBorrowers, so that holds, runs and grants may be reported in any order.
func (s *Scheduler) guaranteeChanged(ns *namespace) {
	if s.dirty = true; !slices.Contains(s.changedGuarantees, ns) {
		s.changedGuarantees = append(s.changedGuarantees, ns)
	}
}

func (s *Scheduler) updateBorrowers() {
	for len(s.changedGuarantees) > 0 {
		ns := s.changedGuarantees[0]
		s.changedGuarantees = s.changedGuarantees[1:]
		for _, j := range ns.divideGuarantee() {
			s.notify(j)
		}
		for _, j := range ns.jobsWhere(func(j *job) bool { return j.preemptor != nil || j.granted() && len(j.grant.victims) > 0 }) {
			if j.preemptor != nil {
				s.checkVictims(j.preemptor)
			}
			s.checkVictims(j)
		}
	}
}

// divideGuarantee returns the jobs that have become guaranteed, or stopped being so.
func (ns *namespace) divideGuarantee() (changed []*job) {
	for j := range ns.jobs {
		j.guaranteeUse = j.currentGuaranteeUse()
	}
	left, allFit := ns.guaranteeLeftWithout(nobody)
	if !allFit {
		left = ns.guarantee.whole()
		for _, j := range ns.jobsWhere((*job).takesGuarantee) {
			if j.guaranteed = left.takeFor(j); !j.guaranteed {
				changed = append(changed, j)
			}
		}
		left, _ = ns.guaranteeLeftWithout(nobody)
	}
	for _, j := range ns.jobsWhere(func(j *job) bool { return !j.guaranteed && j.guaranteeUse.state == mayBecomeGuaranteed && left.fits(j) }) {
		if j.guaranteed = left.takeFor(j); j.guaranteed {
			changed = append(changed, j)
		}
	}
	ns.guarantee = left
	return changed
}

func nobody(*job) bool { return false }

func (j *job) takesGuarantee() bool { return j.guaranteed && j.guaranteeUse.state != takesNothing }

func (g GuaranteeLeft) fits(j *job) bool { return g.Fits(j.guaranteeUse.gpus) }

func (g GuaranteeLeft) takeFor(j *job) bool { return g.fits(j) && g.TakeAll(j.guaranteeUse.gpus) }

// guaranteeLeftWithout also reports whether the guaranteed jobs all fit.
func (ns *namespace) guaranteeLeftWithout(except func(*job) bool) (left GuaranteeLeft, allFit bool) {
	guaranteed, unreclaimable := map[string]int{}, map[string]int{}
	for j := range ns.jobs {
		for _, use := range j.guaranteeUse.gpus {
			switch {
			case except(j):
			case j.takesGuarantee():
				guaranteed[use.Model] += use.GPUs
			case j.guaranteeUse.state == cannotBeReclaimed:
				unreclaimable[use.Model] += use.GPUs
			}
		}
	}
	left, allFit = ns.guarantee.whole(), true
	for _, model := range slices.Sorted(maps.Keys(guaranteed)) {
		allFit = left.Take(model, guaranteed[model]) && allFit
	}
	for _, model := range slices.Sorted(maps.Keys(unreclaimable)) {
		left.Take(model, unreclaimable[model])
	}
	return left, allFit
}

// jobsWhere is in the order of their right to the guarantee. A grant is first, since it may have
// been given on the strength of that. Then come priority, and the most work to lose.
func (ns *namespace) jobsWhere(keep func(*job) bool) (jobs []*job) {
	for j := range ns.jobs {
		if keep(j) {
			jobs = append(jobs, j)
		}
	}
	slices.SortFunc(jobs, func(a, b *job) int {
		return cmp.Or(falseFirst(!a.granted(), !b.granted()), cmp.Compare(b.priority(), a.priority()),
			cmp.Compare(a.reclaimableAt, b.reclaimableAt), cmp.Compare(a.key.id, b.key.id))
	})
	return jobs
}

func (j *job) priority() int32 {
	switch {
	case j.granted():
		return j.spec.Priority
	case j.run != nil:
		return j.run.Priority
	}
	return 0
}
