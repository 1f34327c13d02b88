package integration

import (
	"crypto/sha256"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// workerName is the name that any user can work out for a job's worker.
func (j *job) workerName(attempt, rank int) string {
	digest := sha256.Sum256([]byte(j.uid))
	return fmt.Sprintf("%s-%x-%d-%d", j.name, digest[:4], attempt, rank)
}

func (j *job) asOwner() []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: v1alpha1.Kind, Name: j.name, UID: j.uid, Controller: new(true)}}
}

// expectControllerWorks has the controller answer an edit of a job, and then run another job to its end.
func (w *world) expectControllerWorks(j *job, other string) {
	w.Helper()
	j.edit(func(s *spec) { s.BackoffLimit++ })
	w.eventually(j.name+" is answered", func() bool {
		w.must(w.controller.Races()) // which also finds a panic
		return j.status().Phase != ""
	})
	next := w.neighbour().run(other, 1)
	next.exit(0, exit{})
	next.awaitPhase(v1alpha1.PhaseSucceeded)
}

func TestAFinishedPodOfAttemptZeroDoesNotStopTheController(t *testing.T) {
	w := withoutController(t)
	first := w.startController(localcluster.ControllerOptions{})
	node := w.node("a", "dgx-h100:2")
	kube, _ := w.editor()
	running, paused := w.run("running", 1), w.submit("paused", 1, suspended(true))
	paused.awaitPhase(v1alpha1.PhaseSuspended)
	w.expect(running.workerName(1, 0) == running.pod(0).Name, "the test takes %s for the name of %s", running.workerName(1, 0), running.pod(0).Name)

	// Neither job has a history. A pod without gpujob's label is outside the policies.
	for _, j := range []*job{running, paused} {
		pod := w.plainPod(j.workerName(0, 0))
		pod.Spec.NodeName, pod.Spec.Containers[0].Command = node.Name, []string{"exit 0"}
		w.ok(kube.CoreV1().Pods(w.ns).Create(w.ctx, pod, metav1.CreateOptions{}))
		w.eventually("the pod has finished", func() bool {
			now := recorded.pod(w.ns, pod.Name)
			return now != nil && now.Status.Phase == corev1.PodSucceeded
		})
		w.must(w.patchPod(kube, pod.Name, `{"metadata":{"ownerReferences":`+w.asJSON(j.asOwner())+`}}`))
	}
	w.expectControllerWorks(running, "before")
	w.must(first.Stop())
	w.startController(localcluster.ControllerOptions{})
	w.expectControllerWorks(paused, "after")

	w.stayUndisturbed(running)
	paused.edit(suspended(false))
	paused.succeedsIn(1, 0)
	running.succeedsIn(1, 0)
}

func TestAJobSucceedsThoughTheGPUContainerOfAFinishedRankWasRenamed(t *testing.T) {
	w := withoutController(t)
	first := w.startController(localcluster.ControllerOptions{})
	w.node("a", "dgx-h100")
	kube, _ := w.editor()
	sidecar := podSpec(func(p *corev1.PodSpec) {
		p.Containers = append(p.Containers, corev1.Container{Name: "side", Image: "side"})
	})

	// For each new name, one job finishes under this controller and one under the next.
	var jobs [2][]*job
	for i := range jobs {
		for _, container := range []string{"side", "missing"} {
			j := w.run(fmt.Sprint(container, "-", i), 1, workers(2), sidecar)
			j.exit(0, exit{})
			j.await("has a finished rank", func(s status) bool { return s.Workers[0].Phase == corev1.PodSucceeded })
			patch := fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, v1alpha1.AnnotationGPUContainer, container)
			w.expectDenied(w.patchPod(kube, j.pod(0).Name, patch), podPolicy)
			w.must(w.patchPod(cluster.Kube, j.pod(0).Name, patch))
			jobs[i] = append(jobs[i], j)
		}
	}
	finish := func(jobs []*job) {
		for _, j := range jobs {
			j.exit(1, exit{})
			w.eventually(j.name+" has ended", func() bool {
				w.must(w.controller.Races()) // which also finds a panic
				return j.status().Phase.Finished()
			})
			s := j.awaitPhase(v1alpha1.PhaseSucceeded)
			w.expect(s.Attempt == 1 && s.Failures == 0, "status %s", w.asJSON(s))
		}
	}
	finish(jobs[0])
	w.expectControllerWorks(jobs[1][0], "before")
	w.must(first.Stop())
	w.startController(localcluster.ControllerOptions{})
	finish(jobs[1])
	w.expectControllerWorks(jobs[0][0], "after")
	w.awaitNothingHeld()
}

func TestAPodThatCannotBeDeletedUnderAWorkersNameKeepsNoGPUsFromOthers(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	holder := w.run("holder", 1)
	tenant := w.neighbour()
	kube, _ := tenant.editor()
	// The priority puts it first in the queue.
	blocked := tenant.submit("blocked", 1, w.priority(1, corev1.PreemptNever))
	blocked.awaitQueued()

	pod := tenant.plainPod(blocked.workerName(1, 0))
	pod.OwnerReferences, pod.Finalizers, pod.Spec.SchedulerName = blocked.asOwner(), []string{annotationForged}, "gpujob"
	w.ok(kube.CoreV1().Pods(tenant.ns).Create(w.ctx, pod, metav1.CreateOptions{}))
	w.eventually("the controller has tried to delete the pod", func() bool {
		now := recorded.pod(tenant.ns, pod.Name)
		return now != nil && now.DeletionTimestamp != nil
	})
	other := w.neighbour().submit("other", 1)
	other.awaitQueued()
	holder.exit(0, exit{})

	other.awaitCurrent()
	blocked.await("says what it waits for", func(s status) bool { return s.Reason == "CleaningUp" })
	w.must(tenant.patchPod(kube, pod.Name, noFinalizers))
	other.exit(0, exit{})
	w.expect(blocked.awaitCurrent().Failures == 0, "the wait spent a retry")
}
