package scheduler

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/inventory"
)

// advise tries changes to one of the job's sets.
func (s *Scheduler) advise(j *job, set int, reason string, ahead *reserver) (advice []string) {
	say := func(format string, args ...any) { advice = append(advice, fmt.Sprintf(format, args...)) }
	switch ns := j.subQueue.ns; reason {
	case ReasonQuotaExceeded:
		left, mustWait := ns.left(j), s.stateOf(j.subQueue) == waitsForQuota
		if !mustWait {
			left = ns.leftWhenEmpty()
		}
		i := j.shortOf(left)
		limit, lack := ns.limits[i], j.need[i]-left[i]
		quota := limit.Quota
		if inventory.IsGPUQuotaKey(limit.Key) && s.NodeKinds().Len() > 1 {
			quota += ", under the key " + string(limit.Key) + ","
		}
		say("Ask an admin to raise the quota %s from %s to %s.", quota, limit.quantity(limit.Hard), limit.describe(limit.Hard+lack))
		if ahead != nil {
			say("Wait for job %s, which is ahead of it and gets what comes free.", ahead.job.spec.Name)
		} else if mustWait {
			say("Stop jobs in the way that hold %s between them.", limit.describe(lack))
		}
		return advice
	case ReasonNodesUnavailable:
		say("Ask an admin to bring the nodes or GPUs into service.")
	case ReasonHeldByOtherPods:
		say("Ask the owners of the pods that always restart to scale them down, or to pack them on fewer nodes.")
	case ReasonReserved:
		if ahead != nil && ahead.window.length >= time.Minute {
			say("Set a time limit of at most %s, so that it ends before what is reserved is needed.", display.Count(int(ahead.window.length.Minutes()), "minute"))
		}
	}

	for _, change := range alternativesTo(j.spec.Demand[set]) {
		q := searchFor(j, honourReservations)
		spec := j.spec
		spec.Demand = slices.Clone(spec.Demand)
		spec.Demand[set] = change.podSet
		for i := range spec.Demand {
			spec.Demand[i].Within = change.podSet.Within
		}
		if role := change.podSet.Role; role != "" {
			change.advice += " for " + role
		}
		class := newRequestClass(spec.Namespace, spec.Demand).only(j.class.kinds)
		q.job = &job{queued: &queued{spec: spec, class: class, pods: podsOf(spec, class)}}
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
		all = append(all, alternative{advice, changed, changed.Workers*max(changed.GPUs, 1) < set.Workers*max(set.GPUs, 1)})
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
	if set.GPUs > 0 && set.GPUs%2 == 0 {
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
