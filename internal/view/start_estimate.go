package view

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// StartEstimate says when a new job starts.
type StartEstimate struct {
	// Text follows the job's name. It is empty if there is nothing to say.
	Text string
	// Never is set if no other job's end would let it start.
	Never  bool
	Advice []string
}

// stuckReasons are those, beside neverFitsReasons, that last until somebody changes the job or the cluster.
var stuckReasons = []string{
	lifecycle.ReasonInvalidSpec, lifecycle.ReasonRefused, lifecycle.ReasonPriorityClassMissing, lifecycle.ReasonVolumeMissing, lifecycle.ReasonVolumeUnbound,
	lifecycle.ReasonDependencyFailed, lifecycle.ReasonDependencyMissing, lifecycle.ReasonDependencyCycle,
}

func isStuck(job *v1alpha1.GPUJob) bool {
	return neverFits(job) || slices.Contains(stuckReasons, waitReason(job)) || overQuota(job) && scheduler.ExceedsWholeQuota(waitMessage(job))
}

// WhyStuck is empty unless the job, or its edit, waits for something that no other job's end would bring.
func WhyStuck(job *v1alpha1.GPUJob) string {
	if !isStuck(job) {
		return ""
	}
	return waitMessage(job)
}

// WaitsForOthers reports whether the job lacks room or quota that other jobs have.
func WaitsForOthers(job *v1alpha1.GPUJob) bool {
	return lacksRoom(job) || overQuota(job) && !isStuck(job)
}

// EstimateStart reads a new job's first status.
func EstimateStart(job *v1alpha1.GPUJob, now time.Time) StartEstimate {
	switch status := &job.Status; {
	case status.Phase == "":
		return StartEstimate{Text: "has had no answer from the controller yet; if that lasts, see 'kubectl gpujob doctor'"}
	case status.Phase == v1alpha1.PhaseStarting || status.Phase == v1alpha1.PhaseRunning:
		return StartEstimate{Text: "starts now"}
	case status.Phase != v1alpha1.PhaseQueued || status.Reason == lifecycle.ReasonTimeLimitTooLong: // CapNotes has that.
		return StartEstimate{}
	case isStuck(job):
		return StartEstimate{Text: "cannot start as it stands: " + status.Message, Never: true, Advice: restrictedAdvice(job)}
	case status.Reason == lifecycle.ReasonWaitingForStop:
		return StartEstimate{Text: "starts once others have stopped: " + status.Message}
	case ExpectedStart(job, now) != "":
		return StartEstimate{Text: fmt.Sprintf("should start %s: %s", ExpectedStart(job, now), status.Message)}
	case WaitsForOthers(job):
		return StartEstimate{Text: "is queued, and its start cannot be estimated yet: " + status.Message}
	default:
		return StartEstimate{Text: "is queued: " + status.Message}
	}
}

func queued(job *v1alpha1.GPUJob, why lifecycle.Reason) *v1alpha1.GPUJob {
	copied := *job
	copied.Status = v1alpha1.GPUJobStatus{Phase: v1alpha1.PhaseQueued, Reason: why.Name, Message: lifecycle.OneLine(why.Message)}
	return &copied
}

// Refused returns the job with the status that it gets if admission refuses its pod.
func Refused(job *v1alpha1.GPUJob, refusal error) *v1alpha1.GPUJob {
	return queued(job, lifecycle.Reason{Name: lifecycle.ReasonRefused, Message: "the pod would be refused: " + refusal.Error()})
}

// Predict is the StartEstimate of a job that has not been submitted. It runs the controller's own code on what the user may see.
// refusal is the answer to a dry run of its pod. Without the Cluster it finds only what blocks the job.
func Predict(in WhyInput, refusal error, now time.Time) StartEstimate {
	if refusal != nil {
		return EstimateStart(Refused(in.Job, refusal), now)
	}
	job, cache := in.Job.DeepCopy(), in.NamespaceJobs
	job.UID, job.CreationTimestamp = cmp.Or(job.UID, "new"), metav1.NewTime(now)
	if in.Cluster != nil {
		cache = in.Cluster.Cache
	} else if class := podset.PriorityClassName(job); class != "" {
		cache.Add(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: class}}) // The dry run has shown that it exists.
	}
	cache.Add(job)

	spec := lifecycle.Spec{}.Updated(job, now)
	job, caps := lifecycle.ApplyCaps(job, spec.Revision, cache.GPUQuota(job.Namespace), now)
	observed := lifecycle.Observe(job, cache, lifecycle.Remembered{Spec: spec, Caps: caps}, now)
	var admission lifecycle.Admission
	admission.Admit(job, podset.Drafts(job))
	request := lifecycle.RequestRoom(observed, &admission, nil, false, &lifecycle.Timer{Now: now})
	// Whether a claim will be bound depends on volumes and classes that few may read.
	unsure := request.Blocked != nil && request.Blocked.Name == lifecycle.ReasonVolumeUnbound && (in.Cluster == nil || !in.Cluster.AllVolumes)
	switch {
	case request.Blocked != nil && !unsure:
		return EstimateStart(queued(job, *request.Blocked), now)
	case in.Cluster == nil || request.Entry == nil:
		return StartEstimate{}
	}

	s, _, _ := in.Cluster.newScheduler(job, in.Teams, now)
	entry := *request.Entry
	entry.Demand = in.Cluster.waitingJob(job).Demand
	s.Enqueue(entry)
	in.Cluster.enqueueOthers(s, job)
	s.Pass(now)
	wait, waits := s.Explain(cluster.IDOf(job), now)
	if grant := s.Grant(cluster.IDOf(job)); !waits && grant.State == scheduler.Pending {
		return StartEstimate{Text: "would start once others have stopped: " + grant.Detail}
	} else if !waits {
		return StartEstimate{Text: "would start now"}
	}
	job = queued(job, lifecycle.Reason{Name: wait.Reason, Message: wait.Message})
	if !wait.EstimatedStart.IsZero() {
		job.Status.EstimatedStartTime = &metav1.Time{Time: wait.EstimatedStart}
	}
	return EstimateStart(job, now)
}
