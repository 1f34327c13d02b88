package lifecycle

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/podset"
)

// highestUserPriority is the most that a PriorityClass other than the built-in ones may have.
const highestUserPriority = 1_000_000_000

// priorityOfPod gives a system class no say.
func (o *Observation) priorityOfPod(pod *corev1.Pod) int32 {
	if priority := ptr.Deref(pod.Spec.Priority, 0); priority <= highestUserPriority {
		return o.Caps.Priority(priority)
	}
	return o.priority.Value
}

func (o *Observation) wantsHigherPriority() bool {
	return o.Attempt != nil && o.priority.Class != "" && o.priority.Value > o.Attempt.Priority && slices.ContainsFunc(o.Attempt.pods(), podset.Live)
}

// RaisePriority gives the attempt the job's class, if that is higher, and reports whether that waits for a dry run.
// The pods keep their old class, so the raise must not be a way round admission or a quota on the new one.
func (o *Observation) RaisePriority(admission *Admission) (dryRun bool) {
	if !o.wantsHigherPriority() {
		return false
	}
	pods := o.Attempt.pods()
	switch quota := cluster.QuotaOfClass(o.quotas, pods[slices.IndexFunc(pods, podset.Live)], o.priority.Class); {
	case quota != "":
		o.whyNotRaised = "quota " + quota + " has not counted the running pods"
	case admission.refusal != nil:
		o.whyNotRaised = admission.refusal.Message
		return true
	case !admission.Admitted():
		return true
	default:
		o.Attempt.Priority = o.priority.Value
	}
	return false
}
