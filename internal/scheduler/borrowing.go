package scheduler

import (
	"cmp"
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
		s.checkPreemptionsIn(ns)
	}
}

// divideGuarantee returns the jobs that have become guaranteed, or stopped being so.
func (ns *namespace) divideGuarantee() (changed []*job) {
	offer := func(j *job, left GuaranteeLeft) {
		if guaranteed := left.takeFor(j); guaranteed != j.guaranteed {
			j.guaranteed, changed = guaranteed, append(changed, j)
			j.setGuaranteeEntry(j.currentGuaranteeEntry())
		}
	}
	left, allFit := ns.guaranteeLeftWithout()
	if !allFit {
		whole := ns.guarantee.whole()
		for _, j := range sortedJobsWhere(ns.jobs, func(j *job) bool { return j.guaranteeEntry.takesGuarantee() }) {
			offer(j, whole)
		}
		left, _ = ns.guaranteeLeftWithout()
	}
	for _, j := range sortedJobsWhere(ns.guaranteeCandidates, left.fits) {
		offer(j, left)
	}
	ns.guarantee = left
	return changed
}

func (g GuaranteeLeft) fits(j *job) bool { return g.Fits(j.guaranteeEntry.gpus) }

func (g GuaranteeLeft) takeFor(j *job) bool { return g.fits(j) && g.TakeAll(j.guaranteeEntry.gpus) }

// guaranteeLeftWithout also reports whether the guaranteed jobs all fit.
func (ns *namespace) guaranteeLeftWithout(jobs ...*job) (left GuaranteeLeft, allFit bool) {
	totals := guaranteeTotals{slices.Clone(ns.totals.guaranteed), slices.Clone(ns.totals.unreclaimable)}
	for _, j := range jobs {
		totals.add(j.guaranteeEntry, -1)
	}
	left = ns.guarantee.whole()
	allFit = left.TakeAll(totals.guaranteed)
	left.TakeAll(totals.unreclaimable)
	return left, allFit
}

// sortedJobsWhere is in the order of their right to the guarantee. A grant is first, since it may have
// been given on the strength of that. Then come priority, and the most work to lose.
func sortedJobsWhere(among map[*job]bool, keep func(*job) bool) (jobs []*job) {
	for j := range among {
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
