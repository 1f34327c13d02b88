package lifecycle

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// editDelay lets a burst of edits replace the workers once.
const editDelay = 500 * time.Millisecond

// Spec is what is worked out once for each generation of a job.
type Spec struct {
	// Revision is empty if err is set.
	Revision   string
	generation int64
	err        error
	warnings   []string
	// changedAt is when the revision was first seen.
	changedAt time.Time
}

// Updated returns the Spec of the job's current generation, given that of an earlier sync or the zero value.
func (s Spec) Updated(job *v1alpha1.GPUJob, now time.Time) Spec {
	first := s.changedAt.IsZero()
	if !first && s.generation == job.Generation {
		return s
	}
	next := Spec{generation: job.Generation, warnings: podset.Warnings(job), changedAt: s.changedAt}
	observed := job.Status.ObservedGeneration == job.Generation
	if observed && meta.IsStatusConditionTrue(job.Status.Conditions, v1alpha1.ConditionUpToDate) {
		next.Revision = job.Status.Revision // This spares the digest for every job that has started.
	} else {
		next.Revision, next.err = podset.Revision(job)
	}
	switch {
	case first && observed:
		next.changedAt = now.Add(-editDelay) // The last leader saw it.
	case first || next.Revision != s.Revision:
		next.changedAt = now
	}
	return next
}
