package view

import (
	"cmp"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/internal/usage"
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
		// The scheduler has yet to answer for the first two. The last keeps its room through a short backoff.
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

// position is what decides a job's row.
type position struct {
	section section
	key     scheduler.QueueKey
}

func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.section, other.section), p.key.Compare(other.key))
}

// fairShare is how many GPUs count against each namespace.
type fairShare map[string]int

// fairShareOf counts, as the scheduler does, the greater of what a job holds and was promised.
func fairShareOf(jobs []*v1alpha1.GPUJob) fairShare {
	share := fairShare{}
	for _, job := range jobs {
		share[job.Namespace] += max(int(usage.HeldGPUs(&job.Status)), promisedGPUs(job))
	}
	return share
}

func promisedGPUs(job *v1alpha1.GPUJob) (gpus int) {
	if promised := job.Status.Promised; promised != nil {
		for _, w := range promised.Workers {
			gpus += cmp.Or(len(w.Devices), int(job.Spec.GPUs)) // A counted node names none.
		}
	}
	return gpus
}

func (share fairShare) positionOf(job *v1alpha1.GPUJob) position {
	p := position{sectionOf(job), ageKey(job)}
	if p.section.waits() {
		p.key.Priority, p.key.Turn, p.key.NamespaceGPUs = queuePriorityOf(job), cluster.TurnOf(job), share[job.Namespace]
	}
	return p
}

func ageKey(job *v1alpha1.GPUJob) scheduler.QueueKey {
	return scheduler.QueueKey{Created: job.CreationTimestamp.Time, Namespace: job.Namespace, Name: job.Name}
}

// SortQueue puts first the jobs that hold GPUs, then those that wait for room, those that wait
// for something else, the suspended and the finished. Waiting jobs are in the scheduler's order,
// and the rest by age. Fair share counts all, which may have more jobs than are sorted.
func SortQueue(jobs, all []*v1alpha1.GPUJob) {
	share, positions := fairShareOf(all), make(map[*v1alpha1.GPUJob]position, len(jobs))
	for _, job := range jobs {
		positions[job] = share.positionOf(job)
	}
	slices.SortFunc(jobs, func(a, b *v1alpha1.GPUJob) int { return positions[a].compare(positions[b]) })
}

// SortByAge puts the oldest job first.
func SortByAge(jobs []*v1alpha1.GPUJob) {
	slices.SortFunc(jobs, func(a, b *v1alpha1.GPUJob) int { return ageKey(a).Compare(ageKey(b)) })
}

// jobsAhead counts the waiting jobs that SortQueue puts before a waiting job.
func jobsAhead(job *v1alpha1.GPUJob, all []*v1alpha1.GPUJob) (ahead int) {
	share := fairShareOf(all)
	own := share.positionOf(job)
	for _, other := range all {
		if p := share.positionOf(other); other.UID != job.UID && p.section.waits() && p.compare(own) < 0 {
			ahead++
		}
	}
	return ahead
}

func queuePriorityOf(job *v1alpha1.GPUJob) int32 {
	return ptr.Deref(job.Status.NextPriority, job.Status.Priority)
}
