package lifecycle

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func (w *worker) started() bool {
	if w.Phase == corev1.PodRunning || w.succeeded() {
		return true
	}
	if w.BeforeDeletion == nil {
		return false
	}
	state := podset.GPUContainerState(w.BeforeDeletion)
	return state.Terminated != nil || w.BeforeDeletion.Status.Phase == corev1.PodRunning && state.Waiting == nil
}

// whyNotStarted is nil if nothing is known to be wrong.
func (w *worker) whyNotStarted() *Reason {
	if !podset.Live(w.pod) {
		return nil
	}
	because := func(reason, text string) *Reason {
		return &Reason{reason, w.cause(reason, "cannot start: %s", text).Message}
	}
	for _, s := range containerStatuses(w.pod) {
		if waiting := s.State.Waiting; isStuck(s) {
			return because(validReason(waiting.Reason), fmt.Sprintf("container %s: %s: %s", s.Name, waiting.Reason, waiting.Message))
		}
	}
	if gates := podset.ForeignGates(w.pod); len(gates) > 0 {
		return because(ReasonSchedulingGated, "it waits for something else to lift the scheduling gate "+strings.Join(gates, ", "))
	}
	if w.prepareError != "" {
		return because(ReasonPrepareFailed, w.prepareError)
	}
	if c := w.unschedulable(); c != nil {
		return because(v1alpha1.ReasonUnschedulable, "kube-scheduler says: "+c.Message)
	}
	return nil
}

// unschedulable returns kube-scheduler's refusal of the pod, unless it is making room for it.
func (w *worker) unschedulable() *corev1.PodCondition {
	if !podset.Live(w.pod) || w.pod.Spec.NodeName != "" || w.pod.Status.NominatedNodeName != "" {
		return nil
	}
	if c := podset.Condition(w.pod, corev1.PodScheduled, corev1.ConditionFalse); c != nil && c.Reason == corev1.PodReasonUnschedulable {
		return c
	}
	return nil
}

// prepareError returns the kubelet's words if the pod is stuck at preparing its GPUs.
// Its events are the only sign, and are thinned out when they repeat. So one counts until the pod has moved on.
func prepareError(pod *corev1.Pod, cache *cluster.Cache) string {
	if pod.Status.Phase != corev1.PodPending || pod.Spec.NodeName == "" ||
		podset.Condition(pod, corev1.PodReadyToStartContainers, corev1.ConditionTrue) != nil ||
		slices.ContainsFunc(containerStatuses(pod), func(s corev1.ContainerStatus) bool { return s.State.Waiting == nil || isStuck(s) }) {
		return ""
	}
	events := cache.EventsOf(pod)
	if len(events) == 0 {
		return ""
	}
	latest := slices.MaxFunc(events, func(a, b *corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return "its GPUs could not be prepared yet: " + latest.Message
}

func containerStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

func isStuck(s corev1.ContainerStatus) bool {
	w := s.State.Waiting
	return w != nil && w.Reason != "" && w.Reason != "ContainerCreating" && w.Reason != "PodInitializing"
}
