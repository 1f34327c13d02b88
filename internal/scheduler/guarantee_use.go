package scheduler

import (
	"cmp"
	"slices"
)

// This file sums what a team's jobs take of its guarantee, so that a change of one job needs no walk over the guaranteed ones.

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

// guaranteeEntry is how a job is counted in a namespace's totals and guaranteeCandidates. It is zero for a job that is in none.
type guaranteeEntry struct {
	ns         *namespace
	guaranteed bool
	guaranteeUse
}

func (e guaranteeEntry) takesGuarantee() bool { return e.guaranteed && e.state != takesNothing }

func (e guaranteeEntry) equal(other guaranteeEntry) bool {
	return e.ns == other.ns && e.guaranteed == other.guaranteed && e.state == other.state && slices.Equal(e.gpus, other.gpus)
}

// currentGuaranteeEntry counts a job whose team has lost its guarantee, until updateBorrowers has made it a borrower.
func (j *job) currentGuaranteeEntry() guaranteeEntry {
	if ns := j.chargedTo; ns != nil && (ns.guarantee.exists() || j.guaranteed) {
		return guaranteeEntry{ns, j.guaranteed, j.currentGuaranteeUse()}
	}
	return guaranteeEntry{}
}

func (j *job) setGuaranteeEntry(e guaranteeEntry) {
	if former := j.guaranteeEntry; former.ns != nil {
		former.ns.totals.add(former, -1)
		delete(former.ns.guaranteeCandidates, j)
	}
	j.guaranteeEntry = e
	if e.ns != nil {
		e.ns.totals.add(e, 1)
		if !e.guaranteed && e.state == mayBecomeGuaranteed {
			e.ns.guaranteeCandidates[j] = true
		}
	}
}

// updateGuaranteeEntry must follow any change that currentGuaranteeEntry would see.
func (s *Scheduler) updateGuaranteeEntry(j *job) {
	if former, e := j.guaranteeEntry, j.currentGuaranteeEntry(); !e.equal(former) {
		j.setGuaranteeEntry(e)
		s.guaranteeChanged(cmp.Or(e.ns, former.ns))
	}
}

// guaranteeTotals are the GPUs of a team's guaranteed jobs, and of its others that cannot be reclaimed.
type guaranteeTotals struct{ guaranteed, unreclaimable []ModelGPUs }

func (t *guaranteeTotals) add(e guaranteeEntry, times int) {
	for _, use := range e.gpus {
		switch {
		case e.takesGuarantee():
			t.guaranteed = AddGPUs(t.guaranteed, use.Model, use.GPUs*times)
		case e.state == cannotBeReclaimed:
			t.unreclaimable = AddGPUs(t.unreclaimable, use.Model, use.GPUs*times)
		}
	}
}
