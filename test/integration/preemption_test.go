package integration

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

func TestAVictimIsStoppedWholeSaysWhoTookItsPlaceAndRunsAgain(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:4")
	middling := w.run("middling", 2, w.priority(5, corev1.PreemptLowerPriority))
	victim := w.run("victim", 1, workers(2), savesAndExitsZero)
	urgent := w.run("urgent", 1, w.priority(10, corev1.PreemptLowerPriority))
	w.expectText(victim.awaitQueued().History[0].Message, "urgent")
	w.expect(*urgent.pod(0).Spec.Priority == 10, "the pod's priority is %d", *urgent.pod(0).Spec.Priority)
	w.eventually("all of the victim has stopped", victim.hasStopped)
	victim.awaitKept(2)
	urgent.exit(0, exit{})
	victim.awaitRestart(v1alpha1.ReasonPreempted)
	w.expect(middling.undisturbed(), "a second job was evicted")
}

func TestNobodyIsEvictedInVain(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:4")
	urgent := w.priority(10, corev1.PreemptLowerPriority)
	low, peer := w.run("low", 2), w.run("peer", 2, urgent)
	for name, changes := range map[string][]change{
		"would-not-fit": {urgent, gpus(3)},
		"never":         {w.priority(20, corev1.PreemptNever)},
		"equal":         {},
		"refused":       {urgent, podSpec(func(p *corev1.PodSpec) { p.ServiceAccountName = "nobody" })},
	} {
		j := w.submit(name, 2, changes...)
		j.awaitQueued()
		w.stayUndisturbed(low, peer)
		j.edit(cancelled)
		j.awaitFailure(v1alpha1.ReasonCancelled)
	}
}

func TestGPUsOfVictimsThatEndAtDifferentTimesWaitForThePreemptorAcrossARestart(t *testing.T) {
	w := withoutController(t)
	first := w.startController(localcluster.ControllerOptions{})
	w.node("a", "dgx-h100:6")
	spared := w.run("spared", 2, w.priority(5, corev1.PreemptLowerPriority))
	quick, slow := w.run("quick", 2), w.run("slow", 2, slowToStop)
	urgent := w.submit("urgent", 4, w.priority(10, corev1.PreemptLowerPriority))
	slow.awaitSignal(0)
	quick.awaitQueued()
	opportunist := w.submit("opportunist", 1, timeLimit(1))
	opportunist.staysQueued()

	first.Kill()
	w.startController(localcluster.ControllerOptions{})
	opportunist.edit(retries(1))
	opportunist.staysQueued()
	slow.exit(0, exit{})
	urgent.expectExactGPUs(urgent.awaitCurrent(), 4, 1)
	w.expect(len(recorded.podsEver(quick.uid)) == 1 && len(recorded.podsEver(opportunist.uid)) == 0, "another job slipped in")
	w.expect(spared.undisturbed(), "a third victim was taken")
}

func TestAVictimIsNotToldTheNameOfAnotherNamespacesJob(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	victim := w.run("victim", 1)
	w.neighbour().run("secret-project", 1, w.priority(10, corev1.PreemptLowerPriority))
	s := victim.awaitQueued()
	w.expect(s.History[0].Reason == v1alpha1.ReasonPreempted && !strings.Contains(w.asJSON(recorded.statuses(victim.uid)), "secret-project"), "status %s", w.asJSON(s))
}

func TestARaisedPriorityProtectsARunningJobAtOnce(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	precious := w.run("precious", 1)
	precious.edit(func(s *spec) { s.PriorityClassName = "hihg" })
	precious.await("warns of the typo", func(s status) bool {
		return strings.Contains(strings.Join(s.Warnings, ""), `no PriorityClass named "hihg"`)
	})
	precious.edit(w.priority(1000, corev1.PreemptLowerPriority))
	precious.await("has the new priority", func(s status) bool { return s.Priority == 1000 })
	w.submit("middling", 1, w.priority(100, corev1.PreemptLowerPriority)).staysQueued()
	w.stayUndisturbed(precious)
}

func TestARaisedPriorityWaitsUntilAdmissionWouldAllowIt(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	j, high := w.run("job", 1), w.priority(1000, corev1.PreemptLowerPriority)
	w.kubectl("", "label", "namespace", w.ns, enforce+"=restricted")
	w.eventually("pods are refused", func() bool {
		_, err := w.admit(func(*corev1.Pod) {})
		return err != nil
	})
	j.edit(high)
	s := j.await("says why the class does not apply", func(s status) bool { return strings.Contains(strings.Join(s.Warnings, ""), "would be refused") })
	w.expect(s.Priority == 0, "its priority is %d", s.Priority)
	w.kubectl("", "label", "namespace", w.ns, enforce+"-")
	j.await("has the new priority", func(s status) bool { return s.Priority == 1000 && len(s.Warnings) == 0 })
	w.stayUndisturbed(j)
}

func TestAJobUnderAnExhaustedDisruptionBudgetIsEvictedLast(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:5")
	// Without the budget, the smaller and younger job would lose less work.
	spare, guarded := w.run("spare", 4), w.run("guarded", 1, app("guarded"))
	w.kubectl("", "create", "pdb", "guarded", "--selector=app=guarded", "--max-unavailable=0")
	guarded.edit(retries(1))
	w.stayUndisturbed(guarded)
	w.run("urgent", 1, w.priority(10, corev1.PreemptLowerPriority))
	spare.awaitQueued()
	w.stayUndisturbed(guarded)
}

func TestASystemClassGivesNoPriority(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	low := w.run("low", 1)
	j := w.submit("grand", 1, func(s *spec) { s.PriorityClassName = "system-node-critical" })
	w.expectText(strings.Join(j.awaitQueued().Warnings, ""), "system-node-critical", "ignored")
	w.stayUndisturbed(low)
	low.exit(0, exit{})
	w.expect(j.awaitCurrent().Priority == 0 && *j.pod(0).Spec.Priority == 0, "it has a priority")
}

func TestAPreemptorTakesAnotherNodeWhileItsVictimStillSaves(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	slow := w.run("slow", 1, slowToStop)
	urgent := w.submit("urgent", 1, w.priority(10, corev1.PreemptLowerPriority))
	slow.awaitSignal(0)
	urgent.await("has a promise", func(s status) bool { return s.Promised != nil })
	urgent.expectFirstAttemptOn(w.node("b", "dgx-h100:1"))
}

func TestAJobThatOutlivesTheLimitThatLetItInGoesBackToTheQueue(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	running := w.run("running", 1, timeLimit(3600))
	large := w.submit("large", 2)
	large.await("has a reservation", func(s status) bool { return s.ReservedNodes != nil })
	sneak := w.run("sneak", 1, timeLimit(15))
	w.expect(sneak.status().BackfillEndTime != nil, "its status does not say that it was let in")
	sneak.edit(timeLimit(30 * 24 * 3600))
	running.exit(0, exit{})
	large.awaitCurrent()
	s := sneak.awaitQueued()
	w.expect(s.Failures == 0 && s.History[0].Reason == v1alpha1.ReasonPreempted, "status %s", w.asJSON(s))
	w.expectText(s.History[0].Message, "outlived")
}
