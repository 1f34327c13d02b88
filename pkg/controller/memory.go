package controller

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/internal/worker"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// memory is what the controller knows of an unfinished job beyond the caches.
// Losing it costs at most a repeated request or a restarted attempt, never a
// GPU given twice. Only the job's reconcile touches it, apart from the witness.
type memory struct {
	witness      witness
	expectations expectations

	// written is the job as our last status write left it, and superseded the
	// versions before that, until the cache has caught up.
	written    *v1alpha1.GPUJob
	superseded []string

	spec    specFacts
	vetting vetting

	// queued is the revision that the scheduler has in its queue, if any.
	queued string
	// restored is set once a promise in status has been given back to the scheduler.
	restored bool
	// spent is set once the grant has been carried out.
	spent bool
	// run is what the scheduler was last told of the running attempt.
	run *scheduler.Run
	// avoid lists nodes that refused a pod of this job, until avoidUntil.
	avoid      []string
	avoidUntil time.Time

	// launch is the attempt that is being made, until its first pod is bound.
	launch *launch
	// begun describes the attempt from then until status does.
	begun *attempt
	// bindRefusal is the server's reason for not binding a pod of the attempt.
	bindRefusal map[types.UID]string
	nudges      map[types.UID]nudge

	pace pace
}

// specFacts are worked out once for each generation of the spec.
type specFacts struct {
	generation int64
	// revision is empty if err is set.
	revision string
	err      error
	warnings []string
	// changed is when the revision was first seen.
	changed time.Time
}

func (m *memory) learnSpec(job *v1alpha1.GPUJob, now time.Time) {
	if m.spec.generation == job.Generation && !m.spec.changed.IsZero() {
		return
	}
	revision, err := revisionOf(job)
	switch first := m.spec.changed.IsZero(); {
	case first && job.Status.ObservedGeneration == job.Generation:
		m.spec.changed = now.Add(-editSettle) // the last leader saw it
	case first || revision != m.spec.revision:
		m.spec.changed = now
	}
	m.spec.generation, m.spec.revision, m.spec.err, m.spec.warnings = job.Generation, revision, err, worker.Warnings(job)
}

// revisionOf spares the digest where status has it, as for every job that has run to its end.
func revisionOf(job *v1alpha1.GPUJob) (string, error) {
	if s := &job.Status; s.ObservedGeneration == job.Generation && meta.IsStatusConditionTrue(s.Conditions, v1alpha1.ConditionUpToDate) {
		return s.Revision, nil
	}
	return worker.Revision(job)
}

// freshest is the expectation on status writes: rather than wait for the cache
// to show one, it stands in for the cache until then.
func (m *memory) freshest(cached *v1alpha1.GPUJob) *v1alpha1.GPUJob {
	if cached != nil && slices.Contains(m.superseded, cached.ResourceVersion) {
		return m.written
	}
	m.written, m.superseded = nil, nil
	return cached
}

func (m *memory) wrote(before, after *v1alpha1.GPUJob) {
	if before.ResourceVersion != after.ResourceVersion {
		m.written, m.superseded = after, append(m.superseded, before.ResourceVersion)
	}
}

type memories struct {
	mu   sync.Mutex
	jobs map[scheduler.JobID]*memory
}

func (ms *memories) of(id scheduler.JobID) *memory {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.jobs == nil {
		ms.jobs = map[scheduler.JobID]*memory{}
	}
	if ms.jobs[id] == nil {
		ms.jobs[id] = &memory{}
	}
	return ms.jobs[id]
}

func (ms *memories) forget(id scheduler.JobID) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	delete(ms.jobs, id)
}

// Whoever calls these two queues the job next, so that a memory made for a job
// that is gone is forgotten again.

func (ms *memories) witness(id scheduler.JobID, pod *corev1.Pod, deleted bool) {
	ms.of(id).witness.saw(pod, deleted)
	if deleted {
		ms.sawDeleted(id, pod.UID)
	}
}

func (ms *memories) sawDeleted(id scheduler.JobID, uid types.UID) {
	ms.of(id).expectations.sawDeleted(uid)
}
