package scheduler

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gpujob/gpujob/internal/inventory"
)

// Kubernetes counts a job under different keys on different kinds of node, so a
// quota can close some kinds to it and leave others open.

// setNeeds is for a job that is in no sub-queue.
func (j *job) setNeeds(ns *namespace) {
	j.needs, j.need, j.mostNeeded = [inventory.NumKinds]charge{}, nil, nil
	if ns == nil || len(ns.limits) == 0 {
		return
	}
	for kind := range inventory.NumKinds {
		j.needs[kind] = ns.withGPUs(ns.chargeOf(j.spec.Usage.On(kind)), j.user, j.class.totalGPUs())
	}
	j.restrictTo(inventory.AllKinds)
	if j.mostNeeded = j.need; j.grant != nil {
		j.restrictTo(j.grant.kind.Set())
	}
}

// On is all that a job counts for on this kind of node.
func (u Usage) On(kind inventory.Kind) Usage {
	on := Usage{Scope: u.Scope, Amounts: make(Resources, len(u.Amounts)+len(u.ByKind[kind]))}
	maps.Copy(on.Amounts, u.Amounts)
	for key, amount := range u.ByKind[kind] {
		on.Amounts[key] += amount
	}
	for _, role := range u.Roles {
		on.Roles = append(on.Roles, role.On(kind))
	}
	return on
}

// restrictTo lets the job use only these kinds. It then needs the most that it would on any.
func (j *job) restrictTo(kinds inventory.KindSet) {
	if j.needs[0] == nil {
		return
	}
	j.class, j.need = j.class.only(kinds), make(charge, len(j.needs[0]))
	for kind := range kinds.All() {
		for i, amount := range j.needs[kind] {
			j.need[i] = max(j.need[i], amount)
		}
	}
}

// selectKinds restricts a waiting job to the kinds on which it has the quota now.
// If there is none, it waits for the quota of the kind that is nearest to having it, and of those that count alike.
func (s *Scheduler) selectKinds(j *job) {
	q := j.subQueue
	if q.fitVersion == 0 {
		s.refreshFit(q)
	}
	if j.need == nil {
		return
	}
	if q.fitKinds.Len() == 1 {
		j.restrictTo(q.fitKinds)
		return
	}
	var open, reserved, held inventory.KindSet
	for kind := range q.fitKinds.All() {
		switch j.restrictTo(kind.Set()); {
		case s.hasQuota(j):
			open |= kind.Set()
		case j.fitsIn(q.ns.left(j)):
			reserved |= kind.Set()
		case j.fitsIn(q.ns.leftWhenEmpty()):
			held |= kind.Set()
		}
	}
	for _, nearest := range []inventory.KindSet{reserved, held, q.fitKinds} {
		if open == 0 {
			open = j.kindsLikeFirstOf(nearest)
		}
	}
	j.restrictTo(open)
}

func (j *job) kindsLikeFirstOf(kinds inventory.KindSet) (alike inventory.KindSet) {
	for first := range kinds.First().All() {
		for kind := range kinds.All() {
			if slices.Equal(j.needs[kind], j.needs[first]) {
				alike |= kind.Set()
			}
		}
	}
	return alike
}

// kindsThatFit returns the kinds whose nodes could take the job, or those that exist if none could.
func (s *Scheduler) kindsThatFit(q *subQueue) (kinds inventory.KindSet) {
	present := cmp.Or(s.NodeKinds(), inventory.Exclusive.Set())
	if q.first.need == nil || q.fitError != nil || present.Len() == 1 || q.class.totalGPUs() == 0 {
		return present
	}
	for kind := range present.All() {
		if q.first.restrictTo(kind.Set()); s.checkFit(q.first) == nil {
			kinds |= kind.Set()
		}
	}
	return kinds
}

// NodeKinds returns those of the nodes with GPUs.
func (s *Scheduler) NodeKinds() (kinds inventory.KindSet) {
	for kind := range inventory.NumKinds {
		if s.nodesOfKind[kind] > 0 {
			kinds |= kind.Set()
		}
	}
	return kinds
}

// closedByQuota returns the kinds that would suit a waiting job, and that selectKinds has left out.
func (j *job) closedByQuota() inventory.KindSet { return j.subQueue.fitKinds &^ j.class.kinds }

// kindsWithinQuota returns the kinds on which the job's GPUs would keep to the quota now. In a cluster of one kind it returns all.
func (s *Scheduler) kindsWithinQuota(j *job) inventory.KindSet {
	kinds, ns := inventory.AllKinds, j.subQueue.ns
	for i, left := range ns.left(j) {
		for kind := range inventory.NumKinds {
			if s.NodeKinds().Len() > 1 && ns.limits[i].Key == kind.QuotaKey() && j.needs[kind][i] > max(left, 0) {
				kinds &^= kind.Set()
			}
		}
	}
	return kinds
}

// preemptForClosedKind looks for victims whose quota would open another kind of node.
func (s *Scheduler) preemptForClosedKind(j *job) (offers []offer, victims []*job) {
	closed := j.closedByQuota()
	if closed == 0 || !s.mightEvict(j) {
		return nil, nil
	}
	for kind := range closed.All() {
		j.restrictTo(kind.Set())
		if offers, victims = s.findPreemption(j); offers != nil {
			return offers, victims
		}
	}
	s.selectKinds(j)
	return nil, nil
}
