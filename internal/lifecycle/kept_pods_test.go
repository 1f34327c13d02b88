package lifecycle

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// twoSuspended is twoRunning with logs, once the cause of the stop is stored.
func twoSuspended(t *testing.T) *decision {
	d := twoRunning()
	for _, w := range d.Attempt.workers {
		w.node.Name, w.pod.Name = "gpu-a", podset.Name(d.Job, 1, w.Rank)
		w.pod.Status.ContainerStatuses[0].State.Running = &corev1.ContainerStateRunning{}
		d.cache.Add(w.node)
	}
	d.Job.Spec.Suspend = true
	p := d.decide()
	if p.Status.Stopping == nil || len(p.StopPods)+len(p.DeletePods) > 0 {
		t.Fatalf("before the cause is stored: %+v", p)
	}
	d.Job.Status = p.Status
	return d
}

func (w *worker) stopAt(at time.Time) {
	w.pod = w.pod.DeepCopy()
	w.pod.Spec.ActiveDeadlineSeconds, w.pod.Annotations[podset.AnnotationStopTime] = new(int64(1)), at.Format(time.RFC3339)
	w.Last, w.Stopped = w.pod, true
}

func TestAWorkerIsStoppedWithItsLogUnlessItMustGo(t *testing.T) {
	const stopped, deleted, left = "stopped", "deleted", "left alone"
	for name, tc := range map[string]struct {
		change func(*decision, *worker)
		want   string
	}{
		"it runs":                   {func(*decision, *worker) {}, stopped},
		"it is in its grace period": {func(_ *decision, w *worker) { w.stopAt(noon.Add(-59 * time.Second)) }, left},
		"its kubelet does nothing":  {func(_ *decision, w *worker) { w.stopAt(noon.Add(-time.Minute)) }, deleted},
		"a user forged the annotation": {func(_ *decision, w *worker) {
			w.pod.Annotations[podset.AnnotationStopTime] = noon.Format(time.RFC3339)
		}, stopped},
		"it has no node":                 {func(_ *decision, w *worker) { w.pod.Status.ContainerStatuses, w.pod.Spec.NodeName = nil, "" }, deleted},
		"its start may be reported late": {func(_ *decision, w *worker) { w.pod.Status.ContainerStatuses = nil }, stopped},
		"its start is never reported": {func(_ *decision, w *worker) {
			w.pod.Status.ContainerStatuses = nil
			w.stopAt(noon.Add(-10 * time.Second))
		}, deleted},
		"the server refuses":  {func(d *decision, w *worker) { w.pod.UID = "x"; d.stopRefused = sets.New(w.pod.UID) }, deleted},
		"its node is drained": {func(_ *decision, w *worker) { w.node.Annotations = map[string]string{v1alpha1.AnnotationDrain: "true"} }, deleted},
		"its node is drained in its grace period": {func(_ *decision, w *worker) {
			w.stopAt(noon)
			w.node.Annotations = map[string]string{v1alpha1.AnnotationDrain: "true"}
		}, deleted},
		"it holds a disk": {func(_ *decision, w *worker) {
			w.pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}}}
		}, deleted},
		"its grace period is above a new cap": {func(d *decision, _ *worker) {
			quota := &v1alpha1.GPUQuota{Spec: v1alpha1.GPUQuotaSpec{MaxGraceSeconds: new(int32(5))}}
			quota.Name = v1alpha1.QuotaName
			d.cache.Add(quota)
		}, deleted},
	} {
		d := twoSuspended(t)
		w := d.Attempt.workers[0]
		tc.change(d, w)
		got, p := left, d.decide()
		if slices.Contains(p.StopPods, w.pod) {
			got = stopped
		} else if slices.Contains(p.DeletePods, w.pod) {
			got = deleted
		}
		if got != tc.want {
			t.Errorf("%s: it is %s, want %s", name, got, tc.want)
		}
	}
}

func TestAPodGoesOnlyOnceTheEndOfItsLogIsStored(t *testing.T) {
	d := twoSuspended(t)
	first := d.Attempt.workers[0]
	first.node.Annotations = map[string]string{v1alpha1.AnnotationDrain: "true"}
	p := d.decide()
	if !slices.Equal(p.SaveOutputOf, []*corev1.Pod{first.pod}) {
		t.Fatalf("the output of %d pods is asked for", len(p.SaveOutputOf))
	}
	if p.SetOutput(d.Job, first.pod, "loss 0.3\n"); len(p.DeletePods) > 0 || p.Status.Stopping.Output != "loss 0.3" || !p.AwaitsStatus {
		t.Fatalf("with the output read: %+v", p)
	}
	d.Job.Status = p.Status
	if p = d.decide(); len(p.DeletePods) != 1 || len(p.SaveOutputOf) > 0 {
		t.Fatalf("with the output stored: %+v", p)
	}
}

func TestExitZeroAfterAStopIsNoSuccess(t *testing.T) {
	d := twoSuspended(t)
	for _, w := range d.Attempt.workers {
		w.stopAt(noon)
		w.exitWith(0, 0).Status.Reason, w.pod.Status.Phase = "DeadlineExceeded", corev1.PodFailed
	}
	if s := d.decide().Status; s.Phase != v1alpha1.PhaseSuspended || s.Failures > 0 || s.Workers[0].Phase != corev1.PodFailed {
		t.Errorf("the job is %s with %d failures, and rank 0 is %s", s.Phase, s.Failures, s.Workers[0].Phase)
	}
}

func TestAllOfTheLastAttemptIsKeptAndKeyPodsOfTheThreeBefore(t *testing.T) {
	d := twoRunning()
	d.Number = 6
	for n := int32(1); n < d.Number; n++ {
		d.Job.Status.History = append(d.Job.Status.History, v1alpha1.AttemptRecord{Attempt: n, Reason: v1alpha1.ReasonWorkerFailed, Rank: new(int32(2))})
		for rank := range int32(3) {
			pod := &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodFailed}}
			pod.Name = podset.Name(d.Job, n, rank)
			d.earlierPods = append(d.earlierPods, earlierPod{pod, n})
		}
	}
	kept := func() (names string) {
		deleted := d.decide().DeletePods
		for _, pod := range d.earlierPods {
			if !slices.Contains(deleted, pod.Pod) {
				names += fmt.Sprint(" ", pod.Name[len(pod.Name)-3:])
			}
		}
		return names
	}
	if got, want := kept(), " 3-0 3-2 4-0 4-2 5-0 5-2"; got != want {
		t.Errorf("while attempt 6 runs,%s are kept, want%s", got, want)
	}
	d.Attempt = nil
	if got, want := kept(), " 2-0 2-2 3-0 3-2 4-0 4-2 5-0 5-1 5-2"; got != want {
		t.Errorf("before attempt 6,%s are kept, want%s", got, want)
	}
}
