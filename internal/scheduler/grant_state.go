package scheduler

import (
	"fmt"
	"slices"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// grantStatus is that of the part of the grant that is furthest from Ready.
func (j *job) grantStatus() Grant {
	if j.grant.problem != "" {
		return Grant{State: Broken, Detail: j.grant.problem}
	}
	worst := Grant{State: Ready}
	consider := func(s Grant) {
		if s.State > worst.State || s.State == worst.State && s.Others && !worst.Others {
			worst = s
		}
	}
	for _, on := range j.nodes {
		s := on.status
		if j.terminating && on.held.gpus&^on.granted.gpus != 0 && s.State < Pending {
			// Once the job runs again these GPUs would count as staying, and break the grant of whoever waits for them.
			s = Grant{State: Pending, Detail: "waiting for its old workers to stop on " + on.node.name}
		}
		consider(s)
	}
	consider(j.grant.whole)
	return worst
}

func (s *Scheduler) updateGrantState(on *jobOnNode) {
	before := on.status
	if on.status = on.checkGrant(); on.status.State != before.State || on.status.Others != before.Others {
		s.notifyOfGrant(on.job)
		s.toRecheck.ReplaceOrInsert(on.job)
	}
}

func (s *Scheduler) notifyOfGrant(j *job) {
	s.notify(j)
	for _, v := range j.grant.victims {
		s.notify(v)
	}
}

func (s *Scheduler) checkWholeGrant(j *job) {
	g, status := j.grant, Grant{State: Ready}
	g.hasQuota = g.hasQuota || j.fitsIn(s.quotaForGrant(j, nil))
	// Spread was judged when the room was given. Victims are waited for, but pods that came later do not undo it.
	g.hasSpread = g.hasSpread || !j.class.hasRules || s.obstacleTo(j, nil, true) == ""
	withSpread := !g.hasSpread && (g.restored || s.obstacleTo(j, (*job).leaving, true) == "")
	if now := s.obstacleTo(j, nil, withSpread); now != "" {
		status = Grant{State: Pending, Others: true, Detail: "waiting for other jobs' workers to stop: " + now}
		if later := s.obstacleTo(j, (*job).leaving, withSpread); later != "" {
			status = Grant{State: Broken, Detail: later}
		}
	}
	if status.State != g.whole.State {
		s.notifyOfGrant(j)
	}
	g.whole = status
	// A burst has thousands of grants that only wait to be used. Their nodes report any change.
	if g.hasQuota && j.class.within == "" && s.constraintsOf(j) == nil && !j.grantStatus().Others {
		s.toRecheck.Delete(j)
	} else {
		s.toRecheck.ReplaceOrInsert(j)
	}
}

// obstacleTo names a quota or a rule that keeps a job from its grant, even once the pods of some others are gone.
func (s *Scheduler) obstacleTo(j *job, gone func(*job) bool, withSpread bool) string {
	if !j.grant.hasQuota {
		if i := j.shortOf(s.quotaForGrant(j, gone)); i >= 0 {
			limit := j.chargedTo.limits[i]
			return "too little is left of " + limit.whose() + " " + limit.String()
		}
	}
	if j.class.within == "" && s.constraintsOf(j) == nil {
		return ""
	}
	var offers []offer
	pools := map[pool]bool{}
	for _, on := range j.nodes {
		for set, workers := range on.grantedSets() {
			if set.GPUs > 0 && on.node.hasGPUs {
				pools[set.poolOf(on.node, "")] = true
			}
			if on.node.hasGPUs || set.GPUs == 0 && on.node.object != nil {
				offers = append(offers, offer{set: set, node: on.node, workers: workers})
			}
		}
	}
	if len(pools) > 1 {
		return "its nodes are no longer in one " + j.class.within
	}
	if v := s.checkPlacement(search{job: j, gone: gone}, offers); !v.ok() && (withSpread || !v.ofSpread()) {
		return v.String()
	}
	return ""
}

// quotaForGrant is quotaLeft with only the earlier grants counted.
func (s *Scheduler) quotaForGrant(j *job, gone func(*job) bool) charge {
	left := s.quotaLeft(j, gone)
	if j.fitsIn(left) {
		return left
	}
	s.granted.AscendGreaterOrEqual(j, func(later *job) bool {
		if later != j && later.chargedTo == j.chargedTo && !later.grant.hasQuota {
			left.add(later.charged, 1)
			if gone == nil || !gone(later) {
				left.add(later.inUse, -1)
			} else {
				left.add(later.freedByEnd(), -1)
			}
		}
		return true
	})
	return left
}

func (on *jobOnNode) checkGrant() Grant {
	if problem := on.checkDevices(); problem != "" {
		return Grant{State: Broken, Detail: problem}
	}
	n := on.node
	later, now := on.roomBesideOthers((*job).leaving), on.roomBesideOthers(nobody)
	switch lost := on.granted.gpus &^ later.gpus; {
	case on.granted.gpus.Len() < on.grantedCount() || lost != 0 && n.kind == inventory.Counted:
		return Grant{State: Broken, Detail: "too few GPUs are free on " + n.name}
	case lost != 0:
		return Grant{State: Broken, Detail: fmt.Sprintf("GPU %d on %s is in use", n.devices(lost)[0].Index, n.name)}
	case !on.fitsIn(later):
		return Grant{State: Broken, Detail: describeShortfall(n, later.resources, on.granted.resources)}
	case !on.fitsIn(now):
		return Grant{State: Pending, Others: true, Detail: "waiting for other jobs' workers to stop on " + n.name}
	case on.job.run != nil && !on.fitsIn(now.minus(on.held)):
		return Grant{State: Pending, Detail: "waiting for its old workers to stop on " + n.name}
	}
	return Grant{State: Ready}
}

func nobody(*job) bool { return false }

func (on *jobOnNode) fitsIn(r room) bool {
	return on.granted.gpus&^r.gpus == 0 && r.resources.fits(on.granted.resources) > 0
}

// couldFitIn is fitsIn for room that the grant has not been given positions in, if its node is counted.
func (on *jobOnNode) couldFitIn(r room) bool {
	return on.fitsIn(r) && (on.node.kind != inventory.Counted || r.gpus.Len() >= on.grantedCount())
}

// roomBesideOthers returns what the node's other jobs leave, once the holds of some are gone.
// Only earlier grants count.
func (on *jobOnNode) roomBesideOthers(gone func(*job) bool) room {
	r := on.node.roomWithNoPods()
	for _, other := range on.node.jobs {
		earlier := other.hasGrant() && other.job.grant.serial < on.job.grant.serial
		switch {
		case other == on:
		case earlier && gone(other.job):
			r.subtract(other.granted)
		case earlier:
			r.subtract(other.used())
		case !gone(other.job):
			r.subtract(other.held)
		}
	}
	return r
}

// checkDevices says what is wrong with the node or the granted GPUs themselves.
// It also brings the slots' indices up to date.
func (on *jobOnNode) checkDevices() string {
	n, g := on.node, on.job.grant
	for class := range on.grantedSets() {
		switch {
		case class.GPUs > 0 && !n.hasGPUs:
			return n.name + " no longer offers GPUs"
		case n.object == nil:
			return n.name + " is gone"
		case class.GPUs > 0 && n.kind != g.kind:
			return n.name + " has become another kind of node"
		case !class.mayUse(n):
			return n.name + " " + class.whyNot(n)
		}
	}
	if n.kind == inventory.Counted {
		return ""
	}
	for _, rank := range on.ranks {
		var set gpu.Set
		for _, d := range g.slots[rank].GPUs {
			i, ok := n.positions[n.nameOf(d)]
			switch {
			case !ok:
				return fmt.Sprintf("%s no longer has %s", n.name, d.UUID)
			case n.gpus[i].Fault != "":
				return fmt.Sprintf("GPU %d on %s is out of service: %s", n.gpus[i].Index, n.name, n.gpus[i].Fault)
			}
			set |= 1 << i
		}
		if class := on.job.class.setOf(rank); class.mostWorkersIn(n, room{set, class.requests}) == 0 {
			return fmt.Sprintf("its GPUs on %s do not match its gpuSelector", n.name)
		}
		if devices := n.devices(set); !slices.EqualFunc(devices, g.slots[rank].GPUs, sameDevice) {
			// The caller may still be reading the old slots.
			g.slots = slices.Clone(g.slots)
			g.slots[rank].GPUs = devices
		}
	}
	return ""
}
