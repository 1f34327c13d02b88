package view

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpujob/gpujob/internal/array"
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Dependency is a job or an array of spec.after or spec.afterAny, or a member of one that is in the way.
type Dependency struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// order puts those first that will not end well by themselves.
	order int
}

const (
	dependencyFailed = iota
	dependencyMissing
	dependencyUnfinished
	dependencyMet
)

func (r *WhyReport) explainDependencies(job *v1alpha1.GPUJob, jobs *cluster.Cache) {
	toSucceed, toEnd := podset.WaitsForSuccess(job), podset.WaitsForEnd(job)
	for _, name := range job.Spec.After {
		if slices.Contains(toSucceed, name) {
			r.explainDependency(job.Namespace, name, jobs, true)
		} else {
			r.After = append(r.After, Dependency{name, string(v1alpha1.PhaseSucceeded), dependencyMet})
		}
	}
	for _, name := range job.Spec.AfterAny {
		if slices.Contains(toEnd, name) {
			r.explainDependency(job.Namespace, name, jobs, false)
		} else {
			r.After = append(r.After, Dependency{name, "Ended", dependencyMet})
		}
	}
	slices.SortStableFunc(r.After, func(a, b Dependency) int { return cmp.Compare(a.order, b.order) })
	if len(r.After) > 0 && r.After[0].order <= dependencyMissing {
		r.Advice = append(r.Advice[:min(len(r.Advice), 3)], "Or take it out of spec.after with 'kubectl edit gpujob "+job.Name+"'.")
	}
}

func (r *WhyReport) explainDependency(namespace, name string, jobs *cluster.Cache, mustSucceed bool) {
	add := func(name, state string, order int) { r.After = append(r.After, Dependency{name, state, order}) }
	say := func(format string, args ...any) { r.Advice = append(r.Advice, fmt.Sprintf(format, args...)) }
	outcome, members := jobs.OutcomeOf(namespace, name), slices.SortedFunc(slices.Values(jobs.MembersOf(namespace, name)), array.ByIndex)
	order := dependencyUnfinished
	if mustSucceed && outcome.Failed != "" {
		order = dependencyFailed
		say("Run what failed again with 'kubectl gpujob rerun %s --failed'.", name)
	}
	switch other := jobs.JobNamed(namespace, name); {
	case outcome.Unknown:
		add(name, "does not exist", dependencyMissing)
		say("Submit a job or an array named %s.", name)
	case other != nil:
		add(name, State(other), order)
	default:
		add(name, "array: "+Tally(members), order)
		if !mustSucceed {
			return
		}
		for _, member := range members {
			if member.Status.Phase == v1alpha1.PhaseFailed {
				add(member.Name, State(member), dependencyFailed)
			}
		}
		missing := array.Missing(members)
		for _, index := range missing {
			add(array.MemberName(name, index), "does not exist, and may have failed", dependencyMissing)
		}
		if len(missing) > 0 {
			say("Run what is missing with 'kubectl gpujob rerun %s --failed --array %s'.", name, array.Spec{Indices: missing})
		}
	}
}
