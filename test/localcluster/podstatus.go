package localcluster

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// status is what a kubelet would report now. It keeps what others have written.
func (r *run) status(pod *corev1.Pod) corev1.PodStatus {
	status := *pod.Status.DeepCopy()
	status.StartTime = new(stamp(r.admittedAt))
	status.Phase = r.phase()
	if r.reason != "" {
		status.Reason, status.Message = r.reason, r.message
	}
	if r.reason == "" && r.pastDeadline && r.ended {
		status.Phase, status.Reason, status.Message = corev1.PodFailed, "DeadlineExceeded", "Pod was active on the node longer than the specified deadline"
	}
	if r.rejected {
		return status
	}
	if !r.preparedAt.IsZero() {
		status.PodIP, status.PodIPs = r.ip, []corev1.PodIP{{IP: r.ip}}
	}

	status.InitContainerStatuses, status.ContainerStatuses = nil, nil
	for i, container := range pod.Spec.InitContainers {
		status.InitContainerStatuses = append(status.InitContainerStatuses, r.containerStatus(container, r.initState(container, i), r.initFailed && i == 0))
	}
	for i, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, r.containerStatus(container, r.state(i == r.mainIndex), i == r.mainIndex))
	}

	ready := !r.startedAt.IsZero() && r.main == nil
	setCondition(&status, corev1.PodInitialized, len(pod.Spec.InitContainers) == 0 || r.initialized(), "")
	setCondition(&status, corev1.ContainersReady, ready, "")
	setCondition(&status, corev1.PodReady, ready, "")
	if r.disrupted {
		setCondition(&status, corev1.DisruptionTarget, true, corev1.PodReasonTerminationByKubelet)
	}
	return status
}

func (r *run) phase() corev1.PodPhase {
	switch {
	case !r.ended && r.startedAt.IsZero():
		return corev1.PodPending
	case !r.ended:
		return corev1.PodRunning
	case r.reason == "" && r.main != nil && r.main.ExitCode == 0 && r.others != nil && r.others.ExitCode == 0:
		return corev1.PodSucceeded
	}
	return corev1.PodFailed
}

func (r *run) initialized() bool {
	return !r.startedAt.IsZero() || r.Waiting != "" && !r.preparedAt.IsZero() && !r.initFailed
}

func (r *run) initState(container corev1.Container, index int) corev1.ContainerState {
	switch {
	case r.initFailed && index == 0:
		return corev1.ContainerState{Terminated: r.terminated(r.preparedAt, r.InitExitCode)}
	case !r.initialized():
		return waiting("PodInitializing", "")
	case ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways:
		return r.state(false)
	}
	return corev1.ContainerState{Terminated: r.terminated(r.preparedAt, 0)}
}

func (r *run) state(main bool) corev1.ContainerState {
	switch {
	case main && r.main != nil:
		return corev1.ContainerState{Terminated: r.main.DeepCopy()}
	case r.others != nil:
		return corev1.ContainerState{Terminated: r.others.DeepCopy()}
	case !r.startedAt.IsZero():
		return corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: stamp(r.startedAt)}}
	case r.initFailed:
		return waiting("PodInitializing", "")
	case main && r.Waiting != "" && !r.preparedAt.IsZero():
		return waiting(r.Waiting, cmp.Or(r.WaitingMessage, "simulated failure"))
	}
	return waiting("ContainerCreating", "")
}

func waiting(reason, message string) corev1.ContainerState {
	return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
}

func (r *run) containerStatus(container corev1.Container, state corev1.ContainerState, hasOutput bool) corev1.ContainerStatus {
	// The end of the log becomes the message only on failure, and only if the pod asks for that.
	const maxFromLog = 2048
	if end := state.Terminated; hasOutput && end != nil && end.ExitCode != 0 && end.Message == "" &&
		container.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError {
		end.Message = r.Output[max(len(r.Output)-maxFromLog, 0):]
	}
	running := state.Running != nil
	status := corev1.ContainerStatus{Name: container.Name, Image: container.Image, State: state, Ready: running, Started: &running}
	if state.Waiting == nil {
		status.ContainerID = "simulated://" + string(r.uid) + "-" + container.Name
	}
	return status
}

func setCondition(status *corev1.PodStatus, kind corev1.PodConditionType, value bool, reason string) {
	condition := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, Reason: reason, LastTransitionTime: metav1.Now()}
	if value {
		condition.Status = corev1.ConditionTrue
	}
	switch at := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); {
	case at < 0:
		status.Conditions = append(status.Conditions, condition)
	case status.Conditions[at].Status != condition.Status:
		status.Conditions[at] = condition
	}
}
