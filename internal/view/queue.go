package view

import (
	"slices"

	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// section is a part of the list of jobs. The constants are in the order shown.
type section int

const (
	holding section = iota
	// eligible jobs would start, or replace their workers, if there were room and quota.
	eligible
	// ineligible jobs wait for something else, and keep no other job waiting.
	ineligible
	suspended
	finished
)

var (
	// noRoomReasons are those of a job that lacks only room.
	noRoomReasons = []string{
		lifecycle.ReasonScalingUp, scheduler.ReasonInsufficientGPUs, scheduler.ReasonFragmented, scheduler.ReasonInsufficientResources,
		scheduler.ReasonPodConflict, scheduler.ReasonReserved, scheduler.ReasonInQueue,
	}
	// neverFitsReasons are those of a job that no other job's end would help.
	neverFitsReasons = []string{scheduler.ReasonNoMatchingNode, scheduler.ReasonNodesUnavailable, scheduler.ReasonTooLarge, scheduler.ReasonHeldByOtherPods}
)

// waitReason is why the job, or its edit, has not started.
func waitReason(job *v1alpha1.GPUJob) string {
	if edit := pendingEdit(job); edit != nil {
		return edit.Reason
	}
	if job.Status.Phase == v1alpha1.PhaseQueued {
		return job.Status.Reason
	}
	return ""
}

// waitMessage goes with waitReason.
func waitMessage(job *v1alpha1.GPUJob) string {
	if edit := pendingEdit(job); edit != nil {
		return edit.Message
	}
	return job.Status.Message
}

func lacksRoom(job *v1alpha1.GPUJob) bool { return slices.Contains(noRoomReasons, waitReason(job)) }
func neverFits(job *v1alpha1.GPUJob) bool { return slices.Contains(neverFitsReasons, waitReason(job)) }
func overQuota(job *v1alpha1.GPUJob) bool { return waitReason(job) == scheduler.ReasonQuotaExceeded }

func isEligible(job *v1alpha1.GPUJob) bool {
	switch reason := waitReason(job); {
	case podset.Deleting(job):
		return false
	case lacksRoom(job) || overQuota(job) || reason == lifecycle.ReasonWaitingForStop:
		return true
	default:
		// The scheduler has yet to see a new or restarting job. One with a promise keeps its room through a short backoff.
		return Phase(job) == v1alpha1.PhaseQueued && (reason == "" || reason == lifecycle.ReasonRestarting || job.Status.Promised != nil)
	}
}

func sectionOf(job *v1alpha1.GPUJob) section {
	switch phase := Phase(job); {
	case phase.Finished():
		return finished
	case phase == v1alpha1.PhaseSuspended:
		return suspended
	case isEligible(job):
		return eligible
	case phase == v1alpha1.PhaseQueued:
		return ineligible
	}
	return holding
}

func (s section) waits() bool { return s == eligible || s == ineligible }
