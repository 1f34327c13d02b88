package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// report writes the status if it has changed and is due, on the condition that
// the job is still the version that was read. Events and metrics follow the write.
func (c *controller) report(ctx context.Context, o *observation, p *plan, m *memory) error {
	before, after := &o.job.Status, &p.status
	if p.silent || equality.Semantic.DeepEqual(before, after) {
		m.pace.nothingToSay()
		return nil
	}
	if !c.due(o, p, m) {
		return nil
	}
	c.keepOutput(ctx, o, after)

	written, err := c.api.updateStatus(ctx, o.job, *after)
	switch {
	case apierrors.IsConflict(err):
		c.metrics.conflicts.Inc()
		klog.FromContext(ctx).V(2).Info("Status was decided from a stale read, and will be decided again")
		return nil // the newer version queues the job when it arrives
	case err != nil:
		return wrap(ignoreGone(err), "writing status")
	}
	written.ManagedFields = nil
	m.wrote(o.job, written)
	m.pace.said(before, after)
	c.announce(ctx, o, after, m)
	if before.Attempt != after.Attempt || after.Stopping != nil || ended(before, after) != nil {
		c.enqueue(idOf(o.job)) // the write has cleared the way for the next step
	}
	return nil
}

// keepOutput copies the end of a log that is about to be deleted with its pod,
// as when a sidecar outlives the GPU container.
func (c *controller) keepOutput(ctx context.Context, o *observation, status *v1alpha1.GPUJobStatus) {
	cause := status.Stopping
	if cause == nil || o.job.Status.Stopping != nil || cause.ExitCode == nil || cause.Rank == nil || cause.Output != "" {
		return
	}
	pod := o.attempt.members[*cause.Rank].pod
	if !live(pod) || ending(pod) {
		return
	}
	output, err := c.api.podOutput(ctx, pod, pod.Annotations[v1alpha1.AnnotationGPUContainer])
	if err != nil {
		klog.FromContext(ctx).Info("A worker's last output could not be read", "pod", pod.Name, "err", err)
		output = gpuContainerState(pod).Terminated.Message
	}
	cause.Output = tail(output, maxOutput)
}

// ended returns the attempt that the new status closes.
func ended(before, after *v1alpha1.GPUJobStatus) *v1alpha1.AttemptRecord {
	if last, earlier := lastRecord(after), lastRecord(before); last != nil && (earlier == nil || earlier.Attempt != last.Attempt) {
		return last
	}
	return nil
}

// announce follows up a stored status. A job that simply runs and succeeds gets
// one event, and in a sweep may get none: each is a write like any other.
func (c *controller) announce(ctx context.Context, o *observation, after *v1alpha1.GPUJobStatus, m *memory) {
	job, before := o.job, &o.job.Status
	subject := &corev1.ObjectReference{
		APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: v1alpha1.Kind, Namespace: job.Namespace, Name: job.Name, UID: job.UID,
	}
	event := func(warning bool, reason, message string) {
		kind := corev1.EventTypeNormal
		if warning {
			kind = corev1.EventTypeWarning
		}
		c.recorder.Event(subject, kind, reason, message)
	}
	if before.Phase != after.Phase {
		klog.FromContext(ctx).V(1).Info("Phase changed", "phase", after.Phase, "reason", after.Reason, "attempt", after.Attempt)
	}

	for _, warning := range after.Warnings {
		if !slices.Contains(before.Warnings, warning) {
			event(true, "SpecWarning", warning)
		}
	}
	record := ended(before, after)
	cause := cmp.Or(after.Stopping, record)
	switch {
	case cause != nil && cause.Reason != v1alpha1.ReasonCompleted && (before.Stopping == nil || before.Stopping.Reason != cause.Reason):
		event(unplanned(cause.Reason) || cause.Reason == v1alpha1.ReasonTimeLimit, cause.Reason, fmt.Sprintf("Attempt %d: %s", cause.Attempt, cause.Message))
	case after.Phase == v1alpha1.PhaseRunning && before.Phase != v1alpha1.PhaseRunning && c.goodNews.AllowN(o.now, 1):
		event(false, "Started", fmt.Sprintf("Attempt %d runs on %s, devices %s", after.Attempt, after.Nodes, after.Devices))
	case after.Reason != before.Reason && (after.Reason == reasonRefused || after.Reason == reasonInvalidSpec):
		event(true, after.Reason, after.Message)
	}

	if record == nil {
		return
	}
	c.metrics.gpuSeconds.WithLabelValues(job.Namespace).Add(float64(after.GPUSeconds - before.GPUSeconds))
	if !after.Phase.Finished() {
		c.metrics.restarts.WithLabelValues(record.Reason).Inc()
	}
	if nodeRefused(record.Reason) {
		// The list is dropped whole, and later each time, so that a job with nowhere else to go tries again.
		inARow := int(after.ShortAttempts)
		m.avoid = append(slices.Clip(m.avoid), record.Node)
		m.avoidUntil = o.now.Add(pauseAfter(record.Reason, inARow) + doubling(2*time.Second, inARow, 5*time.Minute))
	}
}
