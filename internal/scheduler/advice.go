package scheduler

import (
	"fmt"
	"time"

	"github.com/gpujob/gpujob/internal/display"
)

// advise says what would let a waiting job start. r is the reservation in its way, or nil.
func (s *Scheduler) advise(j *job, reason string, r *reservation) (advice []string) {
	say := func(format string, args ...any) { advice = append(advice, fmt.Sprintf(format, args...)) }
	switch account := j.subQueue.account; reason {
	case ReasonQuotaExceeded:
		say("Ask an admin to raise the namespace's GPU quota from %d to %d.", account.quota, account.used+j.growth())
		if j.class.totalGPUs() <= account.quota {
			say("Stop jobs in this namespace that hold %s between them.", display.Count(account.used+j.growth()-account.quota, "GPU"))
		}
		return advice
	case ReasonNodesUnavailable:
		say("Ask an admin to bring the nodes or GPUs into service.")
	case ReasonReserved:
		if r != nil && r.window >= time.Minute && !s.takesReservedQuota(j) {
			say("Set a time limit of at most %s, so that it ends before the reserved GPUs are needed.", display.Count(int(r.window.Minutes()), "minute"))
		}
	}

	for _, change := range alternativesTo(j.class.PodSet) {
		q := searchFor(j, honourReservations)
		q.job = &job{queued: &queued{spec: j.spec, class: newRequestClass(Demand{change.podSet})}}
		switch {
		case s.findRoom(q) != nil:
			say("%s: it would then fit now.", change.advice)
		case j.subQueue.fitError != nil && s.checkFit(q.job.class) == nil:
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
