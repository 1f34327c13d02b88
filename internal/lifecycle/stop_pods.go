package lifecycle

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
)

// stopTimeout is how long past its grace period a pod may run on before it is deleted.
// Not every kubelet acts on activeDeadlineSeconds.
const stopTimeout = 30 * time.Second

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
