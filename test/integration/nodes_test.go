package integration

import (
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

var toleratesEverything = podSpec(func(p *corev1.PodSpec) { p.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}} })

// onFirstAttempt gives the first attempt's pods a behaviour.
func (w *world) onFirstAttempt(b behaviour) {
	cluster.Kubelet.Steer(w.ns, func(pod *corev1.Pod, steered *behaviour) {
		if pod.Labels[v1alpha1.LabelAttempt] == "1" {
			*steered = b
		}
	})
}

func TestAJobLeavesAPoweredOffNodeThoughItToleratesAllAndUsedItsWholeQuota(t *testing.T) {
	w := parallel(t)
	w.attemptsMayOverlap = true
	dead := w.node("a", "dgx-h100:4")
	w.quota(inventory.QuotaKey, "2")
	j := w.run("job", 2, toleratesEverything)
	spare := w.node("b", "dgx-h100:2")
	off := time.Now()
	w.must(dead.PowerOff(w.ctx))
	j.awaitRestart(v1alpha1.ReasonNodeLost)
	j.expectOn(spare)
	w.expect(time.Since(off) >= 2*time.Second, "it did not wait for the timeout")

	other := w.neighbour()
	waits := other.submit("waits", 1, toleratesEverything)
	waits.awaitQueued(dead.Name)
	waits.staysQueued()
	w.must(dead.PowerOn(w.ctx))
	waits.expectOn(dead)
}

func TestNothingGoesToALostNodeThatReturnsUntilItsOldPodHasEnded(t *testing.T) {
	w := parallel(t)
	w.attemptsMayOverlap = true
	flaky := w.node("a", "dgx-h100:1")
	j := w.run("job", 1, slowToStop)
	old := j.pod(0)
	w.node("b", "dgx-h100:1")
	w.must(flaky.PowerOff(w.ctx))
	j.awaitRestart(v1alpha1.ReasonNodeLost)
	waits := w.submit("waits", 1)
	w.must(flaky.Reconnect(w.ctx))
	waits.staysQueued()
	w.must(cluster.Kubelet.Exit(w.ns, old.Name, exit{}))
	waits.expectOn(flaky)
	w.expect(j.awaitCurrent().Attempt == 2, "the old pod's exit counted")
}

func TestAJobOnADeletedNodeRestartsElsewhere(t *testing.T) {
	w := parallel(t)
	w.attemptsMayOverlap = true
	gone := w.node("a", "dgx-h100:1")
	j := w.run("job", 1)
	spare := w.node("b", "dgx-h100:1")
	w.must(gone.Remove(w.ctx))
	j.awaitRestart(v1alpha1.ReasonNodeLost)
	j.expectOn(spare)
}

func TestAPeersCrashJustBeforeANodeIsMissedSpendsNoRetry(t *testing.T) {
	w := parallel(t)
	w.attemptsMayOverlap = true
	w.node("a", "dgx-h100:1")
	w.node("b", "dgx-h100:1")
	j := w.run("job", 1, workers(2))
	w.node("c", "dgx-h100:1")
	dead := j.node(1)
	dead.Silence()
	j.exit(0, exit{ExitCode: 1, Output: "connection reset by peer"})
	j.await("has seen the crash", func(s status) bool { return s.Phase != v1alpha1.PhaseRunning })
	w.must(dead.PowerOff(w.ctx))
	j.awaitRestart(v1alpha1.ReasonNodeLost)
}

func TestAJobMovesOffAFailedGPUAndTheOthersKeepServing(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:4")
	j, neighbour := w.run("job", 2, behaves(behaviour{StopsCleanly: true})), w.run("neighbour", 1)
	bad := j.status().Workers[0].Devices[1]
	w.must(node.SetFault(w.ctx, int(bad.Index), "XID 79: fallen off the bus"))
	s := j.awaitRestart(v1alpha1.ReasonGPUFailed)
	j.expectExactGPUs(s, 2, 1)
	w.expectText(s.History[0].Message, "XID 79")
	w.expect(s.Workers[0].Devices[0] != bad && s.Workers[0].Devices[1] != bad, "it is on the failed GPU again")

	waits := w.submit("waits", 1)
	waits.awaitQueued()
	w.stayUndisturbed(neighbour)
	w.expect(len(recorded.podsEver(waits.uid)) == 0, "the failed GPU was handed out")
	w.must(node.SetFault(w.ctx, int(bad.Index), ""))
	w.expect(waits.awaitCurrent().Workers[0].Devices[0] == bad, "the recovered GPU was not used")
}

func TestAPeersCrashSeenBeforeItsGPUsDeathSpendsNoRetry(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:3")
	j := w.run("job", 1, workers(2))
	bad := j.status().Workers[1].Devices[0]
	j.exit(0, exit{ExitCode: 1, Output: "NCCL error: remote process exited"})
	j.await("has seen the crash", func(s status) bool { return s.Phase != v1alpha1.PhaseRunning })
	w.must(node.SetFault(w.ctx, int(bad.Index), "XID 48"))
	j.awaitRestart(v1alpha1.ReasonGPUFailed)
}

func TestCordoningAGPUMovesOnlyItsJob(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:3")
	j, neighbour := w.run("job", 1), w.run("neighbour", 1)
	card := j.status().Workers[0].Devices[0]
	w.annotate(node, v1alpha1.AnnotationCordonGPUs, "GPU-of-another-node, "+card.UUID)
	w.expect(j.awaitRestart(v1alpha1.ReasonGPUCordoned).Workers[0].Devices[0] != card, "it is on the cordoned GPU again")
	w.stayUndisturbed(neighbour)
	waits := w.submit("waits", 1)
	waits.staysQueued()
	w.annotate(node, v1alpha1.AnnotationCordonGPUs, "")
	waits.awaitCurrent()
}

func TestTheDrainAnnotationMovesAllJobsOffANode(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:2")
	jobs := []*job{w.run("one", 1, toleratesEverything), w.run("two", 1, behaves(behaviour{StopsCleanly: true}))}
	spare := w.node("b", "dgx-h100:2")
	w.annotate(node, v1alpha1.AnnotationDrain, "driver upgrade")
	for _, j := range jobs {
		j.awaitRestart(v1alpha1.ReasonNodeDrained)
		j.expectOn(spare)
	}
	waits := w.submit("waits", 1)
	waits.awaitQueued(node.Name, "drain")
	w.annotate(node, v1alpha1.AnnotationDrain, "false")
	waits.expectOn(node)
}

func TestKubectlDrainMovesAJobThatExitsZero(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:1")
	j := w.run("job", 1, behaves(behaviour{StopsCleanly: true}))
	spare := w.node("b", "dgx-h100:2")
	w.kubectl("", "cordon", node.Name)
	w.stayUndisturbed(j)
	w.kubectl("", "drain", "--delete-emptydir-data", node.Name) // /dev/shm is an emptyDir
	j.awaitRestart(v1alpha1.ReasonPodEvicted, v1alpha1.ReasonNodeDrained)
	j.expectOn(spare)
}

func TestAJobMovesWhenItsNodeIsCordonedBetweenChoiceAndBind(t *testing.T) {
	w := parallel(t)
	chosen := w.node("a", "dgx-h100:1")
	var once sync.Once
	held, release := make(chan struct{}), make(chan struct{})
	defer proxy.Intercept(w.writesOf("update resourceclaims/status"), localcluster.Hook{After: func(localcluster.Request) localcluster.Verdict {
		once.Do(func() { close(held); <-release })
		return localcluster.Pass
	}})()
	j := w.submit("job", 1)
	select {
	case <-held:
	case <-time.After(patience):
		t.Fatal("no claim was allocated")
	}
	w.patchNode(chosen, `{"spec":{"unschedulable":true}}`)
	w.awaitChangesSeen()
	spare := w.node("b", "dgx-h100:1")
	close(release)
	j.expectOn(spare)
	for _, pod := range recorded.podsEver(j.uid) {
		w.expect(pod.Spec.NodeName != chosen.Name, "%s was bound to the cordoned node", pod.Name)
	}
	w.expect(j.status().Failures == 0, "it spent a retry")
}

func TestWhatIsDoneToAPodSpendsNoRetry(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		reason string
		do     func(w *world, pod *corev1.Pod) error
	}{
		"deleted": {v1alpha1.ReasonPodLost, func(w *world, pod *corev1.Pod) error {
			return cluster.Kube.CoreV1().Pods(w.ns).Delete(w.ctx, pod.Name, metav1.DeleteOptions{})
		}},
		"force-deleted": {v1alpha1.ReasonPodLost, func(w *world, pod *corev1.Pod) error {
			return cluster.Kube.CoreV1().Pods(w.ns).Delete(w.ctx, pod.Name, *metav1.NewDeleteOptions(0))
		}},
		"evicted through the API": {v1alpha1.ReasonPodEvicted, func(w *world, pod *corev1.Pod) error {
			return cluster.Kube.CoreV1().Pods(w.ns).EvictV1(w.ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}})
		}},
		"evicted under memory pressure": {v1alpha1.ReasonPodEvicted, func(w *world, pod *corev1.Pod) error {
			return cluster.Kubelet.Evict(w.ns, pod.Name, false)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := parallel(t)
			w.node("a", "dgx-h100:2")
			w.node("b", "dgx-h100:2")
			j := w.run("job", 1, workers(2), behaves(behaviour{StopsCleanly: true}))
			w.must(c.do(w, j.pod(1)))
			j.expectExactGPUs(j.awaitRestart(c.reason), 1, 2)
		})
	}
}

func TestAKubeletsRejectionSpendsNoRetry(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	w.node("b", "dgx-h100:1")
	w.onFirstAttempt(behaviour{Reject: "OutOfcpu"})
	w.expectText(w.submit("job", 1).awaitRestart(v1alpha1.ReasonPodRejected).History[0].Message, "OutOfcpu")
}

func TestRestartsThatRepeatAreBackedOff(t *testing.T) {
	w := parallel(t)
	for i := range 8 {
		w.node(fmt.Sprint(i), "dgx-h100:1")
	}
	j := w.submit("job", 1, behaves(behaviour{Reject: "UnexpectedAdmissionError"}))
	s := j.await("pauses", func(s status) bool { return s.RetryTime != nil && time.Until(s.RetryTime.Time) > 2*time.Second })
	w.expect(s.Failures == 0 && s.Attempt <= 5, "status %s", w.asJSON(s))
}

func TestAPodWhosePrepareFailedIsNudged(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	// Left alone, the kubelet would try again only after this test's patience.
	j := w.run("job", 1, workers(2), behaves(behaviour{PrepareFailures: 2}))
	w.expect(j.undisturbed(), "its pods were replaced")
}

func TestAJobLeavesANodeThatKeepsFailingToPrepareIt(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	w.node("b", "dgx-h100:1")
	w.onFirstAttempt(behaviour{PrepareFailures: 1000})
	j := w.submit("job", 1)
	j.await("says that prepare failed", func(s status) bool { return s.Reason == "PrepareFailed" })
	// This stands in for a minute of failures.
	pod, longAgo := j.pod(0), metav1.NewTime(time.Now().Add(-time.Minute))
	w.ok(cluster.Kube.CoreV1().Events(w.ns).Create(w.ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "first"}, Reason: "FailedPrepareDynamicResources", Type: corev1.EventTypeWarning, FirstTimestamp: longAgo, LastTimestamp: longAgo,
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: w.ns, Name: pod.Name, UID: pod.UID},
	}, metav1.CreateOptions{}))
	s := j.awaitRestart(v1alpha1.ReasonPodRejected)
	w.expect(s.Workers[0].Node != s.History[0].Node, "it is on the same node again: %s", w.asJSON(s))
}

func TestARetryAfterAnEarlyCrashGoesToAnotherNode(t *testing.T) {
	w := parallel(t)
	for _, name := range []string{"a", "b", "c"} {
		w.node(name, "dgx-h100:1")
	}
	j := w.run("job", 1, workers(2), retries(1))
	sick := j.node(1).Name
	j.exit(1, exit{ExitCode: 1})
	s := j.await("runs again", func(s status) bool { return s.Attempt == 2 && s.Phase == v1alpha1.PhaseRunning })
	w.expect(s.History[0].EarlyCrash && s.Workers[0].Node != sick && s.Workers[1].Node != sick, "status %s", w.asJSON(s))
	w.eventually("the crash is counted", func() bool {
		metrics, err := w.controller.Metrics(w.ctx)
		return err == nil && metrics[fmt.Sprintf("gpujob_early_crashes_total{node=%q}", sick)] == 1
	})
}

func TestAJobRunsOnWhenTheSliceGoesAndNothingNewGoesThere(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:2")
	j := w.run("job", 1)
	w.must(node.RemoveSlice(w.ctx))
	w.awaitChangesSeen()
	waits := w.submit("waits", 1)
	waits.staysQueued()
	w.stayUndisturbed(j)
	w.must(node.PublishSlice(w.ctx))
	waits.expectOn(node)
	w.expect(j.undisturbed(), "the slice's return restarted the job")
}

func TestNoJobGoesToANodeWithASecondGPUManager(t *testing.T) {
	t.Parallel()
	offer := func(w *world, node *localcluster.Node, count string) {
		patch := fmt.Appendf(nil, `{"status":{"capacity":{%[1]q:%[2]q},"allocatable":{%[1]q:%[2]q}}}`, inventory.NVIDIAResource, count)
		w.ok(cluster.Kube.CoreV1().Nodes().Patch(w.ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status"))
	}
	for name, c := range map[string]struct {
		says  string
		setUp func(*world, *localcluster.Node) (undo func())
	}{
		"a device plugin": {inventory.NVIDIAResource, func(w *world, node *localcluster.Node) func() {
			offer(w, node, "2")
			return func() { offer(w, node, "0") }
		}},
		"a pod left from one": {inventory.NVIDIAResource, func(w *world, node *localcluster.Node) func() {
			w.bystander("old", node, func(pod *corev1.Pod) {
				pod.Spec.Containers[0].Resources.Limits = resources(inventory.NVIDIAResource, "1")
			})
			offer(w, node, "0")
			return func() { w.must(cluster.Kubelet.Exit(w.ns, "old", exit{})) }
		}},
		"a DRA driver": {inventory.NVIDIADriver, func(w *world, node *localcluster.Node) func() {
			offer(w, node, "0")
			w.kubectl(fmt.Sprintf(`{"apiVersion":"resource.k8s.io/v1","kind":"ResourceSlice","metadata":{"name":%[1]q},"spec":{"driver":%[2]q,
				"nodeName":%[1]q,"pool":{"name":%[1]q,"generation":1,"resourceSliceCount":1},"devices":[{"name":"gpu-0"}]}}`, node.Name, inventory.NVIDIADriver), "create", "-f-")
			return func() {
				w.must(cluster.Kube.ResourceV1().ResourceSlices().Delete(w.ctx, node.Name, metav1.DeleteOptions{}))
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := parallel(t)
			node := w.node("a", "dgx-h100:2", offering(inventory.NVIDIAResource, "2"))
			undo := c.setUp(w, node)
			w.awaitEvent("Node", node.Name, c.says)
			j := w.submit("job", 1)
			j.awaitQueued(node.Name, c.says)
			j.staysQueued()
			undo()
			j.expectOn(node)
		})
	}
}
