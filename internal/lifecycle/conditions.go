package lifecycle

import (
	"cmp"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// IsEditPending reports whether the controller has seen an edit of a running job, and has yet to look for room for it.
func IsEditPending(status *v1alpha1.GPUJobStatus) bool {
	upToDate := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionUpToDate)
	return upToDate != nil && upToDate.Reason == ReasonEditPending
}

func (d *decision) setConditions() {
	s := &d.Status
	set := func(kind string, holds bool, reason, message string) {
		condition := metav1.Condition{
			Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: OneLine(message),
			ObservedGeneration: d.Job.Generation, LastTransitionTime: *timestamp(d.Now),
		}
		if holds {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&s.Conditions, condition)
	}
	phase := string(cmp.Or(s.Phase, v1alpha1.PhaseQueued))

	if s.AttemptStartTime != nil {
		set(v1alpha1.ConditionAdmitted, true, "Allocated", "")
	} else {
		set(v1alpha1.ConditionAdmitted, false, cmp.Or(s.Reason, phase), "")
	}
	set(v1alpha1.ConditionRunning, s.Phase == v1alpha1.PhaseRunning, phase, "")

	switch edit := d.whyEditWaits(); {
	case s.Revision == "":
		set(v1alpha1.ConditionUpToDate, false, "NotStarted", "no workers have been started yet")
	case s.Revision == d.Spec.Revision:
		set(v1alpha1.ConditionUpToDate, true, "CurrentSpec", "")
	case s.Phase.Finished():
		set(v1alpha1.ConditionUpToDate, false, "Finished", "a finished job never runs again; submit a new one")
	case edit != nil && s.Stopping == nil:
		set(v1alpha1.ConditionUpToDate, false, edit.Name, edit.Message)
	default:
		set(v1alpha1.ConditionUpToDate, false, "Replacing", "the next attempt runs the current spec")
	}

	switch s.Phase {
	case v1alpha1.PhaseSucceeded:
		set(v1alpha1.ConditionComplete, true, s.Reason, s.Message)
	case v1alpha1.PhaseFailed:
		set(v1alpha1.ConditionFailed, true, s.Reason, s.Message)
	default:
	}
}
