package lifecycle

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// A log lasts as long as its pod. This file says which pods are kept for that, and which must go.

const (
	// keptAttempts is how many attempts before the last keep rank 0 and the first to fail.
	keptAttempts = 3
	// stopTimeout is how long past its grace period a pod may run on before it is deleted.
	// Not every kubelet acts on activeDeadlineSeconds.
	stopTimeout = 30 * time.Second
)

// stopWorker ends a pod of an attempt that is stopping, once the cause is stored.
func (d *decision) stopWorker(w *worker) {
	causeStored := d.Job.Status.Stopping != nil
	switch pod := w.pod; {
	case !podset.Live(pod) || podset.AllContainersExited(pod):
		// It ends unasked.
	case !causeStored:
		if podset.Deleting(pod) || d.mustDelete(w) {
			d.saveOutput(pod)
		}
	case podset.Deleting(pod):
	case d.mustDelete(w):
		d.deletePod(pod)
	case !podset.Stopped(pod):
		d.StopPods = append(d.StopPods, pod)
	}
}

// mustDelete reports whether a live pod cannot be stopped in the way that keeps its log.
func (d *decision) mustDelete(w *worker) bool {
	pod, grace := w.pod, podset.GraceSeconds(&w.pod.Spec)
	maxGrace := MaxGraceSeconds(d.cache.GPUQuota(pod.Namespace))
	switch stopped := podset.StopTime(pod); {
	case !hasLog(pod), podset.Abandoned(pod), d.stopRefused.Has(pod.UID):
		return true
	case w.node != nil && inventory.Drained(w.node): // The admin waits for the pods to go.
		return true
	case podset.HasEphemeralVolume(pod): // Another pod may need the disk.
		return true
	case maxGrace != nil && grace > *maxGrace: // Only a deletion can shorten it.
		return true
	default:
		return !stopped.IsZero() && !d.timer.WaitsFor(stopped.Add(seconds(int32(min(grace, 1<<30)))+stopTimeout))
	}
}

func hasLog(pod *corev1.Pod) bool {
	state := podset.GPUContainerState(pod)
	return state.Running != nil || state.Terminated != nil
}

func (d *decision) deletePod(pod *corev1.Pod) {
	d.DeletePods = append(d.DeletePods, pod)
	d.saveOutput(pod)
}

// saveOutput asks for the end of a log that is about to go, if its attempt's record is about that worker and has none.
func (d *decision) saveOutput(pod *corev1.Pod) {
	attempt, rank, ok := podset.ParseName(d.Job, pod.Name)
	if record := RecordOf(&d.Status, attempt); ok && record != nil && record.Output == "" && rank == RankOf(record) &&
		hasLog(pod) && inventory.Ready(d.cache.Node(pod.Spec.NodeName)) {
		d.SaveOutputOf = append(d.SaveOutputOf, pod)
	}
}

// SetOutput takes the end of the log of a pod in SaveOutputOf. The pod then stays until the status has it.
func (p *Plan) SetOutput(job *v1alpha1.GPUJob, pod *corev1.Pod, output string) {
	if output = OutputTail(output); output != "" {
		attempt, _, _ := podset.ParseName(job, pod.Name)
		RecordOf(&p.Status, attempt).Output, p.AwaitsStatus = output, true
		p.DeletePods = slices.DeleteFunc(p.DeletePods, func(other *corev1.Pod) bool { return other == pod })
	}
}

// lastWords is what the kubelet kept of the log of the worker that a record is about, if its pod was deleted.
// Unlike what was read before the stop, it has what was printed in the grace period.
func (a *Attempt) lastWords(record *v1alpha1.AttemptRecord) string {
	for _, w := range a.workers {
		if w.Rank != RankOf(record) || w.Last == nil || w.pod != nil && !podset.Deleting(w.pod) {
			continue
		}
		if exit := podset.GPUContainerState(w.Last).Terminated; exit != nil && exit.Reason == "Error" {
			return OutputTail(exit.Message)
		}
	}
	return ""
}

// collectPods deletes the pods of ended attempts, less those that are kept for their logs.
func (d *decision) collectPods() {
	newestFirst := func(a, b earlierPod) int { return cmp.Compare(b.attempt, a.attempt) }
	var kept []int32
	for _, pod := range slices.SortedStableFunc(slices.Values(d.earlierPods), newestFirst) {
		switch {
		case podset.Deleting(pod) || d.overQuota.Has(pod.UID):
		case podset.Live(pod.Pod): // It was abandoned, or made by a write that landed late.
			d.DeletePods = append(d.DeletePods, pod.Pod)
		case podset.HasEphemeralVolume(pod.Pod) && !d.Status.Phase.Finished():
			d.deletePod(pod.Pod)
		case d.Attempt == nil && pod.attempt == d.Number-1:
		case !isKeyPod(d.Job, pod.Pod) || len(kept) == keptAttempts && !slices.Contains(kept, pod.attempt):
			d.deletePod(pod.Pod)
		case !slices.Contains(kept, pod.attempt):
			kept = append(kept, pod.attempt)
		}
	}
	if len(d.overQuota) > 0 {
		for _, pod := range d.cache.ChildrenOf(cluster.IDOf(d.Job)).Pods {
			if d.overQuota.Has(pod.UID) && !podset.Deleting(pod) {
				d.deletePod(pod)
			}
		}
	}
}

// isKeyPod reports whether the pod is rank 0 or failed first. One whose attempt has left the history was kept for that before.
func isKeyPod(job *v1alpha1.GPUJob, pod *corev1.Pod) bool {
	attempt, rank, _ := podset.ParseName(job, pod.Name)
	record := RecordOf(&job.Status, attempt)
	return rank == 0 || record == nil || rank == RankOf(record)
}

// PodsOverQuota lists the kept pods of the namespace that must go before a quota on count/pods admits the job's next attempt.
// Other ranks go before rank 0 and the first to fail, earlier attempts before the last, and old pods before new ones.
func (o *Observation) PodsOverQuota(usage scheduler.Usage) (pods []*corev1.Pod) {
	worth := func(pod *corev1.Pod) int {
		job := o.cache.Job(cluster.OwnerOf(pod))
		if job == nil || !isKeyPod(job, pod) {
			return 0
		}
		if attempt, _, _ := podset.ParseName(job, pod.Name); attempt < job.Status.Attempt {
			return 1
		}
		return 2
	}
	for _, excess := range o.cache.PodCountExcess(o.Job, usage) {
		kept := slices.DeleteFunc(excess.Kept, func(pod *corev1.Pod) bool { return !outcomeStored(o.cache.Job(cluster.OwnerOf(pod)), pod) })
		worths := make(map[*corev1.Pod]int, len(kept))
		for _, pod := range kept {
			worths[pod] = worth(pod)
		}
		slices.SortStableFunc(kept, func(a, b *corev1.Pod) int {
			return cmp.Or(cmp.Compare(worths[a], worths[b]), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
		})
		pods = append(pods, kept[:min(excess.Pods, len(kept))]...)
	}
	return pods
}

// outcomeStored reports whether a pod that has ended can go without its job taking it for lost.
func outcomeStored(job *v1alpha1.GPUJob, pod *corev1.Pod) bool {
	if job == nil || podset.Deleting(job) {
		return true
	}
	status := &job.Status
	if attempt, _, ok := podset.ParseName(job, pod.Name); !ok || attempt != NextAttempt(status) || status.Phase.Finished() {
		return true
	}
	return slices.ContainsFunc(status.Workers, func(w v1alpha1.WorkerStatus) bool {
		return w.Pod == pod.Name && w.EndTime != nil && (w.Phase == corev1.PodSucceeded || status.Stopping != nil)
	})
}

// RankOf is the worker whose output a record holds.
func RankOf(record *v1alpha1.AttemptRecord) int32 { return ptr.Deref(record.Rank, 0) }
