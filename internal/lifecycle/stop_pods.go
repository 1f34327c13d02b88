package lifecycle

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
)

// stopTimeout is how long past its grace period a pod may run on before it is deleted.
// Not every kubelet acts on activeDeadlineSeconds.
const stopTimeout = 30 * time.Second

// startReportDelay is how long a stopped pod may show no running container before it is deleted. Its status may be
// late, and it has a log. Or the kubelet is pulling an image, and sees the deadline only afterwards.
const startReportDelay = 10 * time.Second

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
	case !d.mayHaveLog(w), podset.Abandoned(pod), d.stopRefused.Has(pod.UID):
		return true
	case w.node != nil && inventory.Drained(w.node): // The admin waits for the pods to go.
		return true
	case podset.HasEphemeralVolume(pod): // Another pod may need the disk.
		return true
	case maxGrace != nil && grace > *maxGrace: // Only a deletion can shorten it.
		return true
	case stopped.IsZero():
		return false
	case !hasLog(pod):
		return !d.timer.WaitsFor(stopped.Add(startReportDelay))
	default:
		return !d.timer.WaitsFor(stopped.Add(seconds(int32(min(grace, 1<<30))) + stopTimeout))
	}
}

// mayHaveLog reports false if something is known to keep the worker's container from starting.
func (d *decision) mayHaveLog(w *worker) bool {
	unbound := func(pod *corev1.Pod) bool { return podset.Live(pod) && pod.Spec.NodeName == "" }
	return hasLog(w.pod) || !unbound(w.pod) && w.startError() == nil &&
		(!podset.HasBarrier(w.pod) || !slices.ContainsFunc(d.Attempt.pods(), unbound))
}

func hasLog(pod *corev1.Pod) bool {
	state := podset.GPUContainerState(pod)
	return state.Running != nil || podset.Ran(state.Terminated)
}

func (d *decision) deletePod(pod *corev1.Pod) {
	d.DeletePods = append(d.DeletePods, pod)
	d.saveOutput(pod)
}
