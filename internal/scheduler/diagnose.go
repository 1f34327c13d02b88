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
	s.updateBorrowers()
	if !j.granted() {
		s.refreshFit(j.subQueue)
		s.selectKinds(j)
	}
	set := s.setToExplain(j)
	d := Diagnosis{Role: set.Role, Nodes: s.diagnoseNodes(j, set.index)}
	if j.granted() {
		d.Fits = j.grantStatus().State != Broken
		return d
	}

	r := s.reservationInTheWay(j)
	if r != nil && (!r.job.waiting() || compareInQueue(r.job, j) > 0) {
		r = nil
	}
	state := s.stateOf(j.subQueue)
	if d.Fits = state == eligible && s.findRoom(searchFor(j, r != nil)) != nil && s.hasQuota(j); d.Fits {
		return d
	}
	d.Wait = s.detailedWait(j)
	d.Wait.EstimatedStart = j.wait.EstimatedStart
	var ahead *reserver
	if held, _ := s.quotaHeldFrom(j); held != nil && state <= waitsForQuota {
		ahead = &reserver{held.job, held.window}
	} else if r != nil && state == eligible {
		ahead = &reserver{r.job, r.window}
	}
	if ahead != nil {
		d.ReservedFor = ahead.job.key.id
	}
	switch state {
	case eligible:
		d.InTheWay = s.inTheWay(j, d.Wait.Reason)
	case waitsForQuota:
		d.InTheWay = s.quotaHolders(j)
	}
	for _, v := range s.limitRaised {
		if j.wasPassedBy(v) {
			d.GivesWay = append(d.GivesWay, v.key.id)
		}
	}
	d.Advice = s.advise(j, set.index, d.Wait.Reason, ahead)
	return d
}

// reserver is a job ahead that has reserved room or quota.
type reserver struct {
	job    *job
	window window
}

// quotaHolders returns the jobs that count under the limit of which this one is short.
func (s *Scheduler) quotaHolders(j *job) (ids []JobID) {
	ns := j.subQueue.ns
	short := j.shortOf(ns.left(j))
	for _, other := range s.jobs {
		if other != j && other.key.id != "" && other.chargedTo == ns && other.charged.at(short) > 0 {
			ids = append(ids, other.key.id)
		}
	}
	return sortedSet(ids)
}

func otherJobsOn(n *node, j *job, keep func(*job) bool) (ids []JobID) {
	for _, on := range n.jobs {
		if on.job != j && on.job.key.id != "" && keep(on.job) {
			ids = append(ids, on.job.key.id)
		}
	}
	return ids
}

func sortedSet(ids []JobID) []JobID { return slices.Compact(slices.Sorted(slices.Values(ids))) }

func (s *Scheduler) inTheWay(j *job, reason string) (ids []JobID) {
	start, _ := s.earliestStart(forecast{job: j, basis: withEstimates})
	if reason == ReasonPodConflict {
		start.parts = nil // There is room already.
	}
	for _, part := range start.parts {
		ids = append(ids, otherJobsOn(part.node, j, func(other *job) bool { return other.releasesAt(withEstimates) <= start.at })...)
	}
	for _, nb := range s.constraintsOf(j).neighbours {
		if nb.job.key.id != "" && !nb.attracts && nb.job.releasesAt(withEstimates) <= start.at {
			ids = append(ids, nb.job.key.id)
		}
	}
	return sortedSet(ids)
}

func (s *Scheduler) diagnoseNodes(j *job, set int) (nodes []NodeDiagnosis) {
	if j.waiting() && j.need != nil {
		// The job is restricted to the kinds that it may get, which says nothing of why the rest are left out.
		defer j.restrictTo(j.class.kinds)
		j.restrictTo(s.kindsWithinQuota(j))
	}
	class := j.class.sets[set]
	q := searchFor(j, ignoreReservations).forSet(class)
	rules := s.rulesFor(q)
	for n := range s.nodesFor(class).Ascend {
		d := NodeDiagnosis{Name: n.name, Free: n.free.gpus.Len(), Total: n.all.Len()}
		d.Jobs = sortedSet(otherJobsOn(n, j, func(*job) bool { return true }))
		if class.mayUse(n) {
			d.OtherPods = n.otherPods()
		}
		r := s.roomOn(q, n)
		if on := j.on(n); on != nil && on.hasGrant() {
			d.Workers = len(on.ranks)
		} else if !class.mayUse(n) {
			d.Lacks = class.whyNot(n)
		} else if d.Workers = class.mostWorkersIn(n, r); d.Workers == 0 {
			d.Lacks = class.describeLack(n, r)
		} else if rules != nil {
			var broken violation
			if d.Workers, broken = rules.explain([]offer{{set: class, node: n, workers: d.Workers}}); d.Workers == 0 {
				d.Lacks = broken.lacks()
			}
		}
		nodes = append(nodes, d)
	}
	return nodes
}

func (c *setClass) describeLack(n *node, r room) string {
	free, all := 0, 0
	for _, gpus := range c.models(n) {
		free, all = max(free, (gpus&r.gpus).Len()), max(all, gpus.Len())
	}
	others := ""
	if held := n.otherPods().Held; held > 0 {
		others = ", and " + describeOtherPods(held)
	}
	switch bad := (n.all &^ n.usable).Len(); {
	case all < c.GPUs:
		return fmt.Sprintf("has only %s of a model that suits", display.Count(all, "GPU"))
	case free < c.GPUs && bad > 0:
		return fmt.Sprintf("has %d of the %s free, and %d out of service%s", free, display.Count(c.GPUs, "GPU"), bad, others)
	case free < c.GPUs:
		return fmt.Sprintf("has %d of the %s free%s", free, display.Count(c.GPUs, "GPU"), others)
	case r.resources.fits(c.requests) == 0:
		wanted, has := r.resources.firstShortfall(c.requests)
		return fmt.Sprintf("has %s of the %s free", has.quantity(), wanted)
	}
	return fmt.Sprintf("has no %d free GPUs that NVLink joins pair by pair%s", c.GPUs, n.whyNoNVLink())
}
