package lifecycle

import (
	"fmt"
	"slices"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// deciders are the workers whose success is the job's. Once they have it, what becomes of the rest does not matter.
func (o *Observation) deciders() []*worker {
	workers := o.Attempt.workers
	if o.Job.Spec.SuccessPolicy == v1alpha1.SuccessPolicyLeader {
		return workers[:min(len(workers), 1)]
	}
	if firstOfARole := slices.IndexFunc(workers, func(w *worker) bool { return w.Role != "" }); firstOfARole > 0 {
		return workers[:firstOfARole]
	}
	return workers
}

func (o *Observation) decidersSucceeded() bool {
	return !slices.ContainsFunc(o.deciders(), func(w *worker) bool { return !w.succeeded() })
}

func (o *Observation) completed() *v1alpha1.AttemptRecord {
	record := &v1alpha1.AttemptRecord{Reason: v1alpha1.ReasonCompleted, ExitCode: new(int32(0))}
	switch deciders, all := len(o.deciders()), len(o.Attempt.workers); {
	case all == 1:
		record.Message = "the worker succeeded"
	case deciders == 1:
		record.Message = "rank 0 succeeded"
	case deciders < all:
		record.Message = fmt.Sprintf("all %d top-level workers succeeded", deciders)
	default:
		record.Message = fmt.Sprintf("all %d workers succeeded", all)
	}
	return record
}
