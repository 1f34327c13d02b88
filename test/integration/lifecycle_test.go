package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

func TestAJobRunsOnExactlyTheGPUsInItsStatusAndSucceeds(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	j := w.submit("job", 2)
	s := j.awaitCurrent()
	j.expectExactGPUs(s, 2, 1)
	w.expect(s.Attempt == 1 && s.StartTime != nil && meta.IsStatusConditionTrue(s.Conditions, v1alpha1.ConditionAdmitted) &&
		meta.IsStatusConditionTrue(s.Conditions, v1alpha1.ConditionRunning), "status %s", w.asJSON(s))
	pod := j.pod(0)
	owner := metav1.GetControllerOf(pod)
	w.expect(owner != nil && owner.UID == j.uid && pod.Labels[v1alpha1.LabelJobName] == "job" && pod.Spec.SchedulerName == "gpujob", "pod %s", w.asJSON(pod))

	j.exit(0, exit{})
	s = j.awaitPhase(v1alpha1.PhaseSucceeded)
	w.expect(s.GPUs == 0 && s.CompletionTime != nil && len(s.Workers) == 1 && len(s.Workers[0].Devices) == 2 && s.Workers[0].Phase == corev1.PodSucceeded &&
		meta.IsStatusConditionTrue(s.Conditions, v1alpha1.ConditionComplete), "status %s", w.asJSON(s))
	w.awaitNothingHeld()

	j.edit(gpus(1), image("train:2"))
	j.awaitPhase(v1alpha1.PhaseSucceeded)
	w.consistently("the finished pod stays, and no other comes", func() bool { return len(j.pods()) == 1 && len(recorded.podsEver(j.uid)) == 1 })
}

func TestAFailedJobSaysHowItEnded(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	crashed := w.submit("crashed", 1, behaves(behaviour{RunFor: time.Millisecond, Exit: exit{ExitCode: 3, Output: "ValueError: bad shape"}}))
	killed := w.submit("killed", 1, behaves(behaviour{RunFor: time.Millisecond, Exit: exit{OOM: true}}))
	unprepared := w.submit("unprepared", 1, behaves(behaviour{InitExitCode: 7, Exit: exit{Output: "no such bucket"}}),
		podSpec(func(p *corev1.PodSpec) { p.InitContainers = []corev1.Container{{Name: "fetch", Image: "fetch"}} }))
	greedy := w.run("greedy", 1)
	w.must(cluster.Kubelet.Evict(w.ns, greedy.pod(0).Name, true))

	s := crashed.awaitFailure(v1alpha1.ReasonWorkerFailed)
	w.expectText(s.Message, "3", "ValueError: bad shape")
	w.expect(s.Failures == 1 && len(s.History) == 1 && *s.History[0].ExitCode == 3 && s.History[0].Node == w.nodes[0].Name, "status %s", w.asJSON(s))
	w.awaitEvent("GPUJob", "crashed", v1alpha1.ReasonWorkerFailed)
	killed.awaitFailure(v1alpha1.ReasonOOMKilled)
	w.expectText(unprepared.awaitFailure(v1alpha1.ReasonWorkerFailed).Message, "7", "no such bucket")
	greedy.awaitFailure(v1alpha1.ReasonStorageLimit)
	w.awaitNothingHeld()
}

func TestAWaitingJobStartsWhenTheHolderIsDeleted(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:4")
	first := w.run("first", 1)
	whole := w.submit("whole", 4)
	whole.awaitQueued("4", "3")
	w.expect(len(recorded.podsEver(whole.uid)) == 0, "a waiting job has pods")
	first.delete(metav1.DeletePropagationBackground)
	whole.expectExactGPUs(whole.awaitCurrent(), 4, 1)
}

func TestRetriesComeEverLaterAndKeepTheFailedPods(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	j := w.submit("job", 1, retries(2), behaves(behaviour{RunFor: time.Millisecond, Exit: exit{ExitCode: 1, Output: "boom"}}),
		podSpec(func(p *corev1.PodSpec) { p.RestartPolicy = corev1.RestartPolicyOnFailure }))
	s := j.awaitFailure(v1alpha1.ReasonWorkerFailed)
	if s.Attempt != 3 || s.Failures != 3 || len(s.History) != 3 {
		t.Fatalf("status %s", w.asJSON(s))
	}
	pause := func(i int) time.Duration { return s.History[i+1].StartTime.Sub(s.History[i].EndTime.Time) }
	var planned []time.Duration
	for _, seen := range recorded.statuses(j.uid) {
		if seen.RetryTime != nil && len(seen.History) > len(planned) {
			planned = append(planned, seen.RetryTime.Sub(seen.History[len(planned)].EndTime.Time))
		}
	}
	w.expect(len(planned) == 2 && planned[0] > 0 && planned[1] > planned[0] && pause(0) >= planned[0] && pause(1) >= planned[1],
		"planned pauses of %v, and took %v and %v", planned, pause(0), pause(1))
	w.expect(len(j.pods()) == 3, "%d pods are kept", len(j.pods()))
	for _, pod := range j.pods() {
		w.expect(pod.Spec.RestartPolicy == corev1.RestartPolicyNever, "restartPolicy %s", pod.Spec.RestartPolicy)
	}
	w.expectText(w.kubectl("", "logs", s.History[0].Pod), "boom")
}

func TestAWorkerThatSavesAndExitsZeroOnSuspensionRunsAgain(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:4")
	j := w.run("job", 2, slowToStop)
	j.edit(suspended(true))
	pod := j.awaitSignal(0)
	w.expect(pod.DeletionTimestamp == nil && *pod.Spec.TerminationGracePeriodSeconds == 600, "it is deleted, or gets %d s to save", *pod.Spec.TerminationGracePeriodSeconds)
	w.expect(envOf(gpuContainer(pod))["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] != "", "torchrun is not told of the grace period")
	j.awaitPhase(v1alpha1.PhaseStopping)
	w.consistently("it holds its GPUs while it saves", func() bool { return recorded.held(w.ns) == 2 && j.status().Phase == v1alpha1.PhaseStopping })

	j.exit(0, exit{})
	s := j.awaitPhase(v1alpha1.PhaseSuspended)
	w.expect(s.GPUs == 0 && s.HeldSeconds >= 1 && s.GPUSeconds >= 2*s.HeldSeconds-1 && s.GPUSeconds <= 2*s.HeldSeconds+1, "status %s", w.asJSON(s))
	w.awaitNothingHeld()
	j.edit(suspended(false), gpus(4))
	j.expectExactGPUs(j.awaitRestart(v1alpha1.ReasonSuspended), 4, 1)
}

func TestAJobSubmittedSuspendedGetsNothing(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	j := w.submit("job", 1, suspended(true))
	j.awaitPhase(v1alpha1.PhaseSuspended)
	w.run("other", 1)
	w.expect(len(recorded.podsEver(j.uid)) == 0, "it has pods")
}

func TestACancelledJobFailsWhateverItsExitCodeAndKeepsItsRecord(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	j := w.run("job", 2, retries(5), behaves(behaviour{StopsCleanly: true}))
	j.edit(cancelled)
	s := j.awaitFailure(v1alpha1.ReasonCancelled)
	w.expect(s.Failures == 0 && len(s.Workers) == 1 && len(s.History) == 1, "status %s", w.asJSON(s))
	w.awaitNothingHeld()
}

func TestATimeLimitAndATTLFireWithNoEvent(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	j := w.submit("job", 1, timeLimit(3), retries(5), behaves(behaviour{StopsCleanly: true}), func(s *spec) { s.TTLSecondsAfterFinished = new(int32(2)) })
	s := j.awaitFailure(v1alpha1.ReasonTimeLimit)
	w.expect(s.HeldSeconds >= 3 && s.Attempt == 1, "status %s", w.asJSON(s))
	j.awaitGone()
	w.expect(time.Since(s.CompletionTime.Time) >= 2*time.Second, "deleted early")
}

func TestATimeLimitSumsOverAttempts(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	j := w.run("job", 1)
	w.consistently("it runs for a second", j.undisturbed)
	j.edit(suspended(true))
	used := j.awaitPhase(v1alpha1.PhaseSuspended).HeldSeconds
	j.edit(timeLimit(int32(used)), suspended(false))
	j.awaitFailure(v1alpha1.ReasonTimeLimit)
	w.expect(len(recorded.podsEver(j.uid)) == 1, "it was started with no time left")
}

func TestAJobWaitsForThoseItRunsAfter(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	train := w.submit("train", 1, after("fetch", "clean"))
	train.await("says that they are missing", func(s status) bool {
		return s.Reason == "DependencyMissing" && containsAll(s.Message, []string{"fetch", "clean"})
	})
	fetch, clean := w.run("fetch", 1), w.run("clean", 1)
	fetch.exit(0, exit{})
	train.await("notes the first success", func(s status) bool { return slices.Contains(s.AfterSucceeded, "fetch") })
	fetch.delete(metav1.DeletePropagationBackground)
	train.awaitQueued("clean")
	train.staysQueued()
	clean.exit(0, exit{})
	train.awaitCurrent()
}

func TestAJobSaysThatOneItRunsAfterHasFailedOrFormsACycle(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	fetch, train := w.run("fetch", 1), w.submit("train", 1, after("fetch"))
	hen, egg, self := w.submit("hen", 1, after("egg")), w.submit("egg", 1, after("hen")), w.submit("self", 1, after("self"))
	fetch.exit(0, exit{ExitCode: 1})
	train.await("says that fetch failed", func(s status) bool { return containsAll(strings.ToLower(s.Message), []string{"fetch", "failed"}) })
	for _, j := range []*job{hen, egg, self} {
		j.await("names the cycle", func(s status) bool { return strings.Contains(strings.ToLower(s.Reason+s.Message), "cycle") })
	}
	for _, j := range []*job{train, hen, egg, self} {
		w.expect(len(recorded.podsEver(j.uid)) == 0, "%s has pods", j.name)
	}
}

// Events of good news are dropped when there are many, so no other test may cause any.
func TestAJobThatStartsOnAQuietClusterGetsAnEvent(t *testing.T) {
	w := withoutController(t)
	w.startController(localcluster.ControllerOptions{})
	node := w.node("a", "dgx-h100:1")
	w.run("job", 1)
	w.awaitEvent("GPUJob", "job", node.Name)
}
