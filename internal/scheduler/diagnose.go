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
		d.Fits = j.grantStatus().State != Broken
		return d
	}

	r := s.blockingReservation(j)
	if r != nil && (!r.job.waiting() || compareInQueue(r.job, j) > 0) {
		r = nil
	}
	if s.refreshFit(j.subQueue); s.stateOf(j.subQueue) == eligible {
		if d.Fits = s.findRoom(searchFor(j, r != nil)) != nil && s.hasQuota(j); d.Fits {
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

func otherJobsOn(n *node, j *job, keep func(*job) bool) (ids []JobID) {
	for _, on := range n.jobs {
		if on.job != j && on.job.key.id != "" && keep(on.job) {
			ids = append(ids, on.job.key.id)
		}
	}
	return ids
}

func sortedSet(ids []JobID) []JobID { return slices.Compact(slices.Sorted(slices.Values(ids))) }

func (s *Scheduler) inTheWay(j *job) (ids []JobID) {
	start, _ := s.earliestStart(forecast{job: j, basis: withEstimates})
	for _, part := range start.parts {
		ids = append(ids, otherJobsOn(part.node, j, func(other *job) bool { return other.releasesAt(withEstimates) <= start.at })...)
	}
	if c := s.constraintsOf(j); c != nil {
		for _, nb := range c.neighbours {
			if nb.job.key.id != "" && !nb.attracts && nb.job.releasesAt(withEstimates) <= start.at {
				ids = append(ids, nb.job.key.id)
			}
		}
	}
	return sortedSet(ids)
}

func (s *Scheduler) diagnoseNodes(j *job) (nodes []NodeDiagnosis) {
	q := searchFor(j, ignoreReservations)
	rules := s.rulesFor(q)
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
		} else if rules != nil {
			var broken violation
			if d.Workers, broken = rules.explain([]offer{{node: n, workers: d.Workers}}); d.Workers == 0 {
				d.Lacks = broken.lacks()
			}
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

func (s *Scheduler) advise(j *job, reason string, r *reservation) (advice []string) {
	say := func(format string, args ...any) { advice = append(advice, fmt.Sprintf(format, args...)) }
	switch ns := j.subQueue.ns; reason {
	case ReasonQuotaExceeded:
		left := ns.left(j)
		i := j.shortOf(left)
		limit, lack := ns.limits[i], j.need[i]-left[i]
		say("Ask an admin to raise the quota %s from %s to %s.", limit.Quota, limit.quantity(limit.Hard), limit.describe(limit.Hard+lack))
		if s.stateOf(j.subQueue) == waitsForQuota {
			say("Stop jobs in this namespace that hold %s between them.", limit.describe(lack))
		}
		return advice
	case ReasonNodesUnavailable:
		say("Ask an admin to bring the nodes or GPUs into service.")
	case ReasonReserved:
		if r != nil && r.window.length >= time.Minute && s.hasQuota(j) {
			say("Set a time limit of at most %s, so that it ends before the reserved GPUs are needed.", display.Count(int(r.window.length.Minutes()), "minute"))
		}
	}

	for _, change := range alternativesTo(j.spec.Demand[0]) {
		q := searchFor(j, honourReservations)
		spec := j.spec
		spec.Demand = Demand{change.podSet}
		q.job = &job{queued: &queued{spec: spec, class: newRequestClass(spec.Namespace, spec.Demand)}}
		fitsNow := s.findRoom(q) != nil
		fitsLater := !fitsNow && j.subQueue.fitError != nil && s.checkFit(q.job) == nil
		switch delete(s.constraints, q.job); {
		case fitsNow:
			say("%s: it would then fit now.", change.advice)
		case fitsLater:
			say("%s: it would then fit once GPUs are free.", change.advice)
		default:
			continue
		}
		if change.smaller {
			break
		}
	}
	if reason == ReasonNoMatchingNode && len(advice) == 0 {
		say("Change the selector, affinity, volume or toleration that the message names.")
	}
	return advice
}

type alternative struct {
	advice string
	podSet PodSet
	// smaller ones come last and largest first, since one of them is enough.
	smaller bool
}

func alternativesTo(set PodSet) (all []alternative) {
	add := func(advice string, change func(*PodSet)) {
		changed := set
		change(&changed)
		all = append(all, alternative{advice, changed, changed.Workers*changed.GPUs < set.Workers*set.GPUs})
	}
	if len(set.Selector.Models) > 0 || set.Selector.MinMemory > 0 {
		add("Accept other GPU models", func(p *PodSet) { p.Selector.Models, p.Selector.MinMemory = nil, 0 })
	}
	if set.Selector.NVLink {
		add("Do without NVLink", func(p *PodSet) { p.Selector.NVLink = false })
	}
	if len(set.NodeSelector) > 0 || set.Affinity != nil {
		add("Drop the nodeSelector and node affinity", func(p *PodSet) { p.NodeSelector, p.Affinity = nil, nil })
	}
	if set.Within != "" {
		add("Drop topology.within", func(p *PodSet) { p.Within = "" })
	}
	if len(set.PodAffinity)+len(set.Pod.AntiAffinity)+len(set.Spread) > 0 {
		add("Make the pod affinity, anti-affinity or topology spread a preference", func(p *PodSet) { p.PodAffinity, p.Pod.AntiAffinity, p.Spread = nil, nil, nil })
	}
	if len(set.OneNodeVolumes)+len(set.OnePodVolumes) > 0 {
		add("Use ReadWriteMany volumes", func(p *PodSet) { p.OneNodeVolumes, p.OnePodVolumes = nil, nil })
	}
	if len(set.Requests) > 0 {
		add("Lower the CPU, memory or other requests", func(p *PodSet) { p.Requests = nil })
	}
	if set.GPUs%2 == 0 {
		add(fmt.Sprintf("Split it into %d workers of %s", 2*set.Workers, display.Count(set.GPUs/2, "GPU")), func(p *PodSet) { p.Workers, p.GPUs = 2*p.Workers, p.GPUs/2 })
	}
	for workers := set.Workers - 1; workers > 0; workers-- {
		add("Ask for "+display.Count(workers, "worker"), func(p *PodSet) { p.Workers = workers })
	}
	for gpus := set.GPUs - 1; gpus > 0; gpus-- {
		add("Ask for "+display.Count(gpus, "GPU")+" per worker", func(p *PodSet) { p.GPUs = gpus })
	}
	return all
}
