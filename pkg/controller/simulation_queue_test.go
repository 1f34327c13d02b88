package controller

import (
	"slices"
	"time"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Promises, reservations and backfill.

// simPromise is room that a stored status has promised, until the job uses it or changes.
type simPromise struct {
	gpus, nodes []string
	// takers are the job's own workers that have been allocated it.
	takers []*simWorker
	// knows is how old the caches may have been when it was made.
	knows time.Time
}

func simPromisedGPUs(p *v1alpha1.Promise) (gpus []string) {
	for _, w := range p.Workers {
		for _, d := range w.Devices {
			gpus = append(gpus, d.UUID)
		}
	}
	return gpus
}

func (s *simulation) notePromise(job *simJob) {
	promised := job.object.Status.Promised
	if promised == nil {
		job.promise = nil
		return
	}
	gpus := simPromisedGPUs(promised)
	if job.promise != nil && slices.Equal(job.promise.gpus, gpus) {
		return
	}
	if a := job.attempt(nextNumber(&job.object.Status)); a != nil && job.object.Status.AttemptStartTime == nil &&
		slices.ContainsFunc(a.workers, func(w *simWorker) bool { return slices.Contains(w.gpus, gpus[0]) }) {
		job.promise = nil
		return // a write that lands late, after the job has taken the room up
	}
	s.count("promise")
	job.promise = &simPromise{gpus: gpus}
	if s.leader != nil {
		job.promise.knows = s.leader.currentAt.Add(-requestTimeout - simLatest)
	}
	for _, w := range promised.Workers {
		job.promise.nodes = append(job.promise.nodes, w.Node)
	}
}

// checkPromises runs as a worker is allocated its GPUs. A promise lapses when
// one of its nodes or the rules of its namespace change, or a pod that took it up is
// lost, and status says so only later.
func (s *simulation) checkPromises(w *simWorker) {
	for _, job := range s.everyJob {
		p := job.promise
		if p == nil || !slices.ContainsFunc(w.gpus, func(gpu string) bool { return slices.Contains(p.gpus, gpu) }) {
			continue
		}
		if job == w.job {
			s.count("promise kept")
			p.takers = append(p.takers, w)
			continue
		}
		lapsed := !job.haltedAt.IsZero() || s.policyAt[job.object.Namespace].After(p.knows) || s.hungUntil[job.object.Name].After(p.knows) ||
			slices.ContainsFunc(p.takers, func(w *simWorker) bool { return len(w.mishaps) > 0 }) ||
			slices.ContainsFunc(p.nodes, func(node string) bool {
				touched := s.machine(node).touched
				return touched.After(simEpoch) && touched.After(p.knows)
			})
		if !lapsed && w.live() {
			s.fail(simRulePromise, "%s is given %v, and %s was promised %v", w.pod.Name, w.gpus, job.object.Name, p.gpus)
		}
	}
}

// noteBackfill counts a start ahead of an older job that waits for room and has been told when it will have it.
func (s *simulation) noteBackfill(job *simJob) {
	for _, other := range s.everyJob[:slices.Index(s.everyJob, job)] {
		st := &other.object.Status
		if !other.gone && st.EstimatedStartTime != nil && st.Priority >= job.object.Status.Priority &&
			(st.Reason == scheduler.ReasonInsufficientGPUs || st.Reason == scheduler.ReasonFragmented) {
			s.count("backfill")
			return
		}
	}
}
