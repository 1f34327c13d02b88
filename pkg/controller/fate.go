package controller

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/worker"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// ownFailure reports whether an attempt that ends for this reason spends a retry.
func ownFailure(reason string) bool {
	return slices.Contains([]string{
		v1alpha1.ReasonWorkerFailed, v1alpha1.ReasonOOMKilled, v1alpha1.ReasonStorageLimit, v1alpha1.ReasonStartTimeout,
	}, reason)
}

// nodeRefused reports whether the next attempt should try other nodes.
func nodeRefused(reason string) bool {
	return reason == v1alpha1.ReasonPodRejected || reason == v1alpha1.ReasonUnschedulable
}

// blame makes the record of an end that this worker caused. The text follows "rank N on NODE".
func (w *member) blame(reason, format string, args ...any) *v1alpha1.AttemptRecord {
	who := fmt.Sprintf("rank %d", w.Rank)
	if w.Node != "" {
		who += " on " + w.Node
	}
	return &v1alpha1.AttemptRecord{
		Reason: reason, Rank: ptr.To(w.Rank), Pod: w.Pod, Node: w.Node,
		Message: sentence(who + " " + fmt.Sprintf(format, args...)),
	}
}

// ended reports whether nothing more is to be waited for from the worker.
func (w *member) ended() bool { return !live(w.pod) || abandoned(w.pod) }

// exitedItself reports whether the worker came to an end before anything disturbed it.
func (w *member) exitedItself() bool {
	return w.undisturbed != nil && exited(w.undisturbed) && w.kubeletVerdict() == nil
}

// finishing is a clean exit that the kubelet has yet to confirm: it could still turn out to be a shutdown.
func (w *member) finishing() bool {
	return w.exitedWell() && !w.ended() && !deleting(w.pod) && ending(w.pod)
}

func (w *member) exitedWell() bool {
	if w.Phase == corev1.PodSucceeded {
		return true
	}
	if !w.exitedItself() {
		return false
	}
	if exit := gpuContainerState(w.undisturbed).Terminated; exit != nil {
		return exit.ExitCode == 0
	}
	return w.undisturbed.Status.Phase == corev1.PodSucceeded
}

func (w *member) started() bool {
	pod := w.undisturbed
	return w.Phase == corev1.PodRunning || w.exitedWell() ||
		pod != nil && (gpuContainerState(pod).Terminated != nil || pod.Status.Phase == corev1.PodRunning && gpuContainerState(pod).Waiting == nil)
}

// kubeletVerdict returns a record if Kubernetes ended the pod, so that its exit code means nothing.
func (w *member) kubeletVerdict() *v1alpha1.AttemptRecord {
	pod := w.last
	if w.undisturbed != nil && terminal(w.undisturbed) {
		pod = w.undisturbed
	}
	if pod == nil || !exited(pod) && !w.leaving {
		return nil // a disruption that is announced may not come
	}
	status := &pod.Status
	switch disruption := podCondition(pod, corev1.DisruptionTarget); {
	case status.Reason == "Evicted" && overOwnStorageLimit(status.Message):
		return w.blame(v1alpha1.ReasonStorageLimit, "was evicted: %s", status.Message)
	case status.Reason == "DeadlineExceeded":
		return w.blame(v1alpha1.ReasonWorkerFailed, "passed the template's activeDeadlineSeconds")
	case disruption != nil:
		return w.blame(v1alpha1.ReasonPodEvicted, "was evicted: %s", cmp.Or(status.Message, disruption.Message, disruption.Reason))
	case status.Reason == "Evicted":
		return w.blame(v1alpha1.ReasonPodEvicted, "was evicted: %s", status.Message)
	case status.Reason != "" && status.Phase == corev1.PodFailed:
		return w.blame(v1alpha1.ReasonPodRejected, "was rejected by the kubelet: %s: %s", status.Reason, status.Message)
	}
	// The runtime says this of containers that a reboot ended, and the kubelet of ones that it cannot find.
	if exit := gpuContainerState(pod).Terminated; exit != nil &&
		(exit.Reason == "Unknown" || exit.Reason == "ContainerStatusUnknown" && !deleting(pod) && failedInit(pod) == nil) {
		return w.blame(v1alpha1.ReasonPodLost, "vanished, as when its node restarts")
	}
	return nil
}

// overOwnStorageLimit tells the kubelet's three messages for a pod's own limits from those for a full node.
func overOwnStorageLimit(message string) bool {
	return strings.Contains(message, "ephemeral local storage usage exceeds") ||
		strings.Contains(message, "exceeded its local ephemeral storage limit") || strings.Contains(message, "Usage of EmptyDir volume")
}

func failedInit(pod *corev1.Pod) *corev1.ContainerStatus {
	for i, s := range pod.Status.InitContainerStatuses {
		if exit := s.State.Terminated; exit != nil && exit.ExitCode != 0 && exit.Reason != "ContainerStatusUnknown" {
			return &pod.Status.InitContainerStatuses[i]
		}
	}
	return nil
}

// failure returns a record, and when it happened, if the worker failed by its own doing.
func (w *member) failure() (*v1alpha1.AttemptRecord, time.Time) {
	if verdict := w.kubeletVerdict(); verdict != nil && ownFailure(verdict.Reason) {
		return verdict, time.Time{}
	}
	if !w.exitedItself() || w.exitedWell() {
		return nil, time.Time{}
	}
	exit, where := gpuContainerState(w.undisturbed).Terminated, ""
	if init := failedInit(w.undisturbed); init != nil && (exit == nil || exit.Reason == "ContainerStatusUnknown") {
		exit, where = init.State.Terminated, " in init container "+init.Name
	}
	if exit == nil {
		return w.blame(v1alpha1.ReasonWorkerFailed, "failed %s", w.undisturbed.Status.Message), time.Time{}
	}

	reason, what := v1alpha1.ReasonWorkerFailed, fmt.Sprintf("exited with code %d", exit.ExitCode)
	if exit.Reason == "OOMKilled" {
		reason, what = v1alpha1.ReasonOOMKilled, fmt.Sprintf("was OOMKilled (exit code %d)", exit.ExitCode)
	}
	output := tail(exit.Message, maxOutput)
	if what += where; output != "" {
		what += ": " + lastWords(output)
	}
	record := w.blame(reason, "%s", what)
	record.ExitCode, record.Output = ptr.To(exit.ExitCode), output
	return record, exit.FinishedAt.Time
}

// hardwareFault returns a record if the worker's node is lost or one of its GPUs has failed.
func (w *member) hardwareFault() *v1alpha1.AttemptRecord {
	if w.last != nil && abandoned(w.last) {
		return w.blame(v1alpha1.ReasonNodeLost, "was given up, because the node stopped answering")
	}
	if device, fault := w.brokenGPU(); fault != "" {
		return w.blame(v1alpha1.ReasonGPUFailed, "lost GPU %d (%s): %s", device.Index, device.UUID, fault)
	}
	return nil
}

// exitedInOutage reports whether the node has come back since the attempt began,
// and the worker had exited by then. Both of those times are by the node's clock.
func (w *member) exitedInOutage(began time.Time) bool {
	if w.last == nil || !inventory.Ready(w.node) {
		return false
	}
	exit, back := gpuContainerState(w.last).Terminated, readinessChanged(w.node)
	return exit != nil && !exit.FinishedAt.IsZero() && back.After(began) && exit.FinishedAt.Time.Before(back)
}

// adminFault returns a record if an admin wants the worker off its node or one of its GPUs.
func (w *member) adminFault() *v1alpha1.AttemptRecord {
	if w.node != nil && inventory.Drained(w.node) {
		return w.blame(v1alpha1.ReasonNodeDrained, "must move, because the node is being drained")
	}
	if w.node != nil && w.node.Spec.Unschedulable && live(w.pod) && w.pod.Spec.NodeName == "" {
		return w.blame(v1alpha1.ReasonNodeDrained, "must move, because the node was cordoned before the pod was bound")
	}
	if w.node == nil {
		return nil
	}
	// The annotation decides, not the slice, which may lag behind an uncordon.
	cordoned := inventory.Cordoned(w.node)
	for _, device := range w.Devices {
		if slices.Contains(cordoned, inventory.DeviceName(device.UUID)) {
			return w.blame(v1alpha1.ReasonGPUCordoned, "must move, because GPU %d (%s) was cordoned", device.Index, device.UUID)
		}
	}
	return nil
}

func byAdmin(fault string) bool {
	return strings.HasPrefix(fault, inventory.FaultCordoned) || strings.HasPrefix(fault, inventory.FaultDrained)
}

// brokenGPU looks only at cards that the slice lists: a missing one is unknown, not broken.
func (w *member) brokenGPU() (v1alpha1.Device, string) {
	for _, device := range w.Devices {
		for i := range w.gpus {
			if card := &w.gpus[i]; card.UUID == device.UUID && card.Fault != "" && !byAdmin(card.Fault) {
				return device, card.Fault
			}
		}
	}
	return v1alpha1.Device{}, ""
}

// interruption returns a record if something other than the job ended the worker, or is ending it.
func (w *member) interruption() *v1alpha1.AttemptRecord {
	verdict := w.kubeletVerdict()
	switch {
	case w.exitedItself() || verdict != nil && ownFailure(verdict.Reason):
		return nil
	case w.pod != nil && deleting(w.pod) && w.pod.Spec.NodeName != "" && !inventory.Ready(w.node):
		return w.blame(v1alpha1.ReasonNodeLost, "was deleted while the node was not ready")
	case verdict != nil:
		return verdict
	case w.pod == nil || deleting(w.pod):
		return w.blame(v1alpha1.ReasonPodLost, "lost its pod %s, which was deleted", w.Pod)
	case w.claim == nil:
		return w.blame(v1alpha1.ReasonPodLost, "lost the claim on its GPUs")
	case w.bindRefusal != "" && !worker.Launched(w.pod):
		return w.blame(v1alpha1.ReasonPodRejected, "could not be bound: %s", w.bindRefusal)
	}
	return nil
}

// unschedulable returns kube-scheduler's refusal of the pod, unless it is making room for it.
func (w *member) unschedulable() *corev1.PodCondition {
	if !live(w.pod) || w.pod.Spec.NodeName != "" || w.pod.Status.NominatedNodeName != "" {
		return nil
	}
	if c := findPodCondition(w.pod, corev1.PodScheduled, corev1.ConditionFalse); c != nil && c.Reason == corev1.PodReasonUnschedulable {
		return c
	}
	return nil
}

// holdUp says what keeps a worker from starting, if anything is known.
func (w *member) holdUp() *obstacle {
	if !live(w.pod) {
		return nil
	}
	about := func(reason, text string) *obstacle {
		return &obstacle{reason, w.blame(reason, "cannot start: %s", text).Message}
	}
	for _, s := range slices.Concat(w.pod.Status.InitContainerStatuses, w.pod.Status.ContainerStatuses) {
		if stuck(s) {
			return about(camelCase(s.State.Waiting.Reason), fmt.Sprintf("container %s: %s: %s", s.Name, s.State.Waiting.Reason, s.State.Waiting.Message))
		}
	}
	if w.prepareFailure != "" {
		return about(reasonPrepareFailed, w.prepareFailure)
	}
	if c := w.unschedulable(); c != nil {
		return about(v1alpha1.ReasonUnschedulable, "kube-scheduler says: "+c.Message)
	}
	return nil
}
