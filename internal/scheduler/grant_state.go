package scheduler

import (
	"fmt"
	"slices"

	"github.com/gpujob/gpujob/pkg/gpu"
)

// grantStatus is that of the node where the grant is furthest from Ready.
func (j *job) grantStatus() Grant {
	if j.grant.problem != "" {
		return Grant{State: Broken, Detail: j.grant.problem}
	}
	worst := Grant{State: Ready}
	for _, on := range j.nodes {
		s := on.status
		if j.terminating && on.held.gpus&^on.granted.gpus != 0 && s.State < Pending {
			// Once the job runs again these GPUs would count as staying, and break the grant of whoever waits for them.
			s = Grant{State: Pending, Detail: "waiting for its old workers to stop on " + on.node.name}
		}
		if s.State > worst.State || s.State == worst.State && s.Others && !worst.Others {
			worst = s
		}
	}
	return worst
}

func (s *Scheduler) updateGrantState(on *jobOnNode) {
	before := on.status
	if on.status = on.checkGrant(); on.status.State != before.State || on.status.Others != before.Others {
		s.notify(on.job)
		for _, v := range on.job.grant.victims {
			s.notify(v)
		}
	}
}

func (on *jobOnNode) checkGrant() Grant {
	if problem := on.checkDevices(); problem != "" {
		return Grant{State: Broken, Detail: problem}
	}
	n := on.node
	later, now := on.roomBesideOthers((*job).leaving), on.roomBesideOthers(func(*job) bool { return false })
	switch lost := on.granted.gpus &^ later.gpus; {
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

func (on *jobOnNode) fitsIn(r room) bool {
	return on.granted.gpus&^r.gpus == 0 && r.resources.fits(on.job.class.requests) >= len(on.ranks)
}

// roomBesideOthers returns what the node's other jobs leave, once the holds of some are gone.
// Only earlier grants count.
func (on *jobOnNode) roomBesideOthers(gone func(*job) bool) room {
	r := room{on.node.usable, on.node.allocatable}
	for _, other := range on.node.jobs {
		earlier := other.hasGrant() && other.job.grant.serial < on.job.grant.serial
		switch {
		case other == on:
		case earlier && gone(other.job):
			r = r.minus(other.granted)
		case earlier:
			r = r.minus(other.used())
		case !gone(other.job):
			r = r.minus(other.held)
		}
	}
	return r
}

// checkDevices says what is wrong with the node or the granted GPUs themselves.
// It also brings the slots' indices up to date.
func (on *jobOnNode) checkDevices() string {
	n, g := on.node, on.job.grant
	if !n.described {
		return n.name + " no longer offers GPUs"
	}
	if !on.job.class.mayUse(n) {
		return n.name + " " + on.job.class.whyNot(n)
	}
	for _, rank := range on.ranks {
		var set gpu.Set
		for _, d := range g.slots[rank].GPUs {
			i, ok := n.positions[deviceName(d)]
			switch {
			case !ok:
				return fmt.Sprintf("%s no longer has %s", n.name, d.UUID)
			case n.gpus[i].Fault != "":
				return fmt.Sprintf("GPU %d on %s is out of service: %s", n.gpus[i].Index, n.name, n.gpus[i].Fault)
			}
			set |= 1 << i
		}
		if on.job.class.mostWorkersIn(n, room{set, on.job.class.requests}) == 0 {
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
