package main

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestStatusLag(t *testing.T) {
	for _, c := range []struct {
		name string
		// seen are the phases of the pod and of the job, one second apart.
		seen                  []any
		toRunning, toFinished float64
		queued                int
	}{
		{"every phase shows", []any{v1alpha1.PhaseQueued, corev1.PodRunning, v1alpha1.PhaseRunning, corev1.PodSucceeded, v1alpha1.PhaseSucceeded}, 1, 1, 0},
		{"Queued until the end", []any{v1alpha1.PhaseQueued, corev1.PodRunning, corev1.PodSucceeded, v1alpha1.PhaseSucceeded}, 2, 1, 1},
		{"no status until the end", []any{v1alpha1.Phase(""), corev1.PodRunning, corev1.PodSucceeded, v1alpha1.PhaseSucceeded}, 2, 1, 1},
		{"Starting is neither Queued nor Running", []any{corev1.PodRunning, v1alpha1.PhaseStarting, corev1.PodSucceeded, v1alpha1.PhaseSucceeded}, 3, 1, 0},
		{"Stopping is later than Running", []any{corev1.PodRunning, corev1.PodSucceeded, v1alpha1.PhaseStopping, v1alpha1.PhaseSucceeded}, 2, 2, 1},
		{"the pod is never seen Running", []any{corev1.PodPending, corev1.PodSucceeded, v1alpha1.PhaseSucceeded}, 1, 1, 1},
		{"the job's watch is ahead", []any{v1alpha1.PhaseRunning, corev1.PodRunning, v1alpha1.PhaseSucceeded, corev1.PodSucceeded}, 0, 0, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tracker, jobs := newTracker(func(err error) { t.Error(err) }), oneGPUJobs("sweep", 1)
				for _, phase := range c.seen {
					switch phase := phase.(type) {
					case corev1.PodPhase:
						tracker.observe(&corev1.Pod{ObjectMeta: jobs[0].template().ObjectMeta, Status: corev1.PodStatus{Phase: phase}})
					case v1alpha1.Phase:
						object := jobs[0].asGPUJob()
						object.Status.Phase = phase
						tracker.observe(object)
					}
					time.Sleep(time.Second)
				}
				toRunning, toFinished := tracker.lags(jobs, podStarted, runningOrLater)[0], tracker.lags(jobs, podEnded, finished)[0]
				if queued := tracker.queuedAtPodEnd(jobs); toRunning != c.toRunning || toFinished != c.toFinished || queued != c.queued {
					t.Errorf("got lags of %v and %v s and %d Queued, want %v, %v and %d", toRunning, toFinished, queued, c.toRunning, c.toFinished, c.queued)
				}
			})
		})
	}
}
