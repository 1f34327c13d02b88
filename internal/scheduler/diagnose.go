package scheduler

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpujob/gpujob/internal/display"
)

// Diagnose says at length why an enqueued job waits. It grants nothing, and reads
// every node. Reservations show only if a Pass has made them.
func (s *Scheduler) Diagnose(id JobID, now time.Time) Diagnosis {
	j := s.queuedJob(id)
	if j == nil {
		return Diagnosis{}
	}
	s.now = instantOf(now)
	d := Diagnosis{Nodes: s.diagnoseNodes(j)}
	if j.granted() {
		d.Fits, d.InTheWay = j.grantStatus().state != Broken, leavingFromGrant(j)
		return d
	}

	r := s.blockingReservation(j)
	if r != nil && (!r.job.waiting() || entryOf(r.job).Compare(entryOf(j)) > 0) {
		r = nil
	}
	if s.stateOf(j.subQueue) == eligible {
		if d.Fits = s.findRoom(searchFor(j, r != nil)) != nil && !s.takesReservedQuota(j); d.Fits {
			return d
		}
		if d.InTheWay = s.inTheWay(j); r != nil {
			d.ReservedFor = r.job.key.id
		}
	}
	d.Wait = s.detailedWait(j)
	d.Wait.EstimatedStart = j.wait.EstimatedStart
	d.Advice = s.advise(j, d.Wait.Reason, r)
	return d
}

// otherJobsOn returns the GPUJobs beside j on a node for which keep holds.
func otherJobsOn(n *node, j *job, keep func(*job) bool) (ids []JobID) {
	for _, on := range n.jobs {
		if on.job != j && on.job.key.id != "" && keep(on.job) {
			ids = append(ids, on.job.key.id)
		}
	}
	return ids
}

func sortedSet(ids []JobID) []JobID { return slices.Compact(slices.Sorted(slices.Values(ids))) }

func leavingFromGrant(j *job) (ids []JobID) {
	for _, on := range j.nodes {
		if on.status.state == Pending {
			ids = append(ids, otherJobsOn(on.node, j, (*job).leaving)...)
		}
	}
	return sortedSet(ids)
}

func (s *Scheduler) inTheWay(j *job) (ids []JobID) {
	start, _ := s.earliestStart(forecast{job: j, basis: withEstimates})
	for _, part := range start.parts {
		ids = append(ids, otherJobsOn(part.node, j, func(other *job) bool { return other.releasesAt(withEstimates) <= start.at })...)
	}
	return sortedSet(ids)
}

func (s *Scheduler) diagnoseNodes(j *job) (nodes []NodeDiagnosis) {
	q := searchFor(j, ignoreReservations)
	for n := range s.byName.Ascend {
		d := NodeDiagnosis{Name: n.name, Free: n.free.gpus.Len(), Total: n.all.Len()}
		d.Jobs = sortedSet(otherJobsOn(n, j, func(*job) bool { return true }))
		r := s.roomOn(q, n)
		if on := j.on(n); on != nil && on.hasGrant() {
			d.Workers = len(on.ranks)
		} else if !j.class.mayUse(n) {
			d.Lacks = j.class.whyNot(n)
		} else if d.Workers = j.class.mostWorkersIn(n, r); d.Workers == 0 {
			d.Lacks = j.class.describeLack(n, r)
		}
		nodes = append(nodes, d)
	}
	return nodes
}

func (c *requestClass) describeLack(n *node, r room) string {
	free, all := 0, 0
	for _, gpus := range c.models(n) {
		free, all = max(free, (gpus&r.gpus).Len()), max(all, gpus.Len())
	}
	switch bad := (n.all &^ n.usable).Len(); {
	case all < c.GPUs:
		return fmt.Sprintf("has only %s of a model that suits", display.Count(all, "GPU"))
	case free < c.GPUs && bad > 0:
		return fmt.Sprintf("has %d of the %s free, and %d out of service", free, display.Count(c.GPUs, "GPU"), bad)
	case free < c.GPUs:
		return fmt.Sprintf("has %d of the %s free", free, display.Count(c.GPUs, "GPU"))
	case r.resources.fits(c.requests) == 0:
		wanted, has := r.resources.firstShortfall(c.requests)
		return fmt.Sprintf("has %s of the %s free", has.quantity(), wanted)
	}
	return fmt.Sprintf("has no %d free GPUs that NVLink joins pair by pair", c.GPUs)
}
