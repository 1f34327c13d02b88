package integration

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// Only eight jobs in a cluster can have a reservation. So these stories, which
// each need one, run beside no other test, and no more than eight at a time.
func TestWaitingOnSharedNodes(t *testing.T) {
	reservations := make(chan struct{}, 8)
	for name, story := range map[string]func(*world, inventory.Kind){
		"other pods count in the fit and the message":   otherPodsCount,
		"pods that always restart are taken to stay":    deploymentsStay,
		"only a job that ends in time is backfilled":    backfillOnSharedNodes,
		"victims are jobs and never other pods":         onlyJobsAreVictims,
		"a job that loses a race keeps its place":       lostRace,
		"a stream of other pods does not starve a gang": streamOfOtherPods,
		"the taint goes with the job that it was for":   taintGoesWithItsJob,
		"a DaemonSet's deleted pod gets past the taint": daemonSetPassesTheTaint,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, kind := range sharedKinds {
				t.Run(string(kind.Name()), func(t *testing.T) {
					t.Parallel()
					reservations <- struct{}{}
					t.Cleanup(func() { <-reservations })
					story(alone(t), kind)
				})
			}
		})
	}
}

func otherPodsCount(w *world, kind inventory.Kind) {
	w.node("a", "dgx-h100:4", ofKind(kind))
	tenant := w.neighbour()
	one, two := w.runPod("one", w.asksFor(kind, 1)), tenant.runPod("two", tenant.asksFor(kind, 2))
	w.awaitChangesSeen()
	j := w.submit("job", 2)
	j.awaitUntried(scheduler.ReasonInsufficientGPUs, "3 are held by pods that are not GPUJobs")
	one.finish()
	j.expectFirstAttemptOn(w.nodes[0])
	two.expectUntouched()
}

func deploymentsStay(w *world, kind inventory.Kind) {
	node := w.node("a", "dgx-h100:3", ofKind(kind))
	w.workload("Deployment", "server", w.asksFor(kind, 1))
	w.awaitChangesSeen()
	j := w.submit("job", 3)
	j.awaitUntried(scheduler.ReasonHeldByOtherPods, "always restart")
	w.expect(j.status().ReservedNodes == nil && !isReserved(recorded.node(node.Name)), "it reserves %v", j.status().ReservedNodes)
	// Nothing stands idle for it.
	small, other := w.run("small", 1), w.runPod("other", w.asksFor(kind, 1))
	small.exit(0, exit{})
	other.finish()
	w.kubectl("", "delete", "deployment", "server")
	j.expectFirstAttemptOn(node)
}

func backfillOnSharedNodes(w *world, kind inventory.Kind) {
	w.node("a", "dgx-h100:4", ofKind(kind))
	holder := w.run("holder", 2, timeLimit(3600))
	large := w.submit("large", 4)
	estimate := large.await("has an estimate", func(s status) bool { return s.EstimatedStartTime != nil }).EstimatedStartTime
	off := estimate.Sub(holder.status().StartTime.Add(time.Hour))
	w.expect(off.Abs() < 2*time.Minute, "the estimate is %s from the holder's limit", off)
	w.awaitTaint(true, w.nodes...)

	long := w.submit("long", 1, timeLimit(7200))
	long.awaitQueued("large")
	short := w.run("short", 1, timeLimit(600))
	holder.exit(0, exit{})
	short.exit(0, exit{})
	large.expectFirstAttemptOn(w.nodes[0])
	w.expect(len(recorded.podsEver(long.uid)) == 0, "the long job delayed the large one")
}

func onlyJobsAreVictims(w *world, kind inventory.Kind) {
	w.node("a", "dgx-h100:3", ofKind(kind))
	low := w.run("low", 2, slowToStop)
	other := w.runPod("other", w.asksFor(kind, 1))
	w.awaitChangesSeen()
	urgent := w.submit("urgent", 3, w.priority(10, corev1.PreemptLowerPriority))
	urgent.awaitUntried(scheduler.ReasonInsufficientGPUs)
	w.expect(low.undisturbed(), "a job was evicted in vain")

	// A worker that came before its victim had gone would make kube-scheduler preempt the other pod.
	urgent.edit(gpus(1))
	low.awaitSignal(0)
	w.awaitTaint(true, w.nodes...)
	thief := w.submitPod("thief", w.asksFor(kind, 2))
	thief.awaitRefused()
	low.exit(0, exit{})
	urgent.expectFirstAttemptOn(w.nodes[0])
	w.expect(low.awaitQueued().History[0].Reason == v1alpha1.ReasonPreempted, "status %s", w.asJSON(low.status()))
	other.expectUntouched()
}

func lostRace(w *world, kind inventory.Kind) {
	// With the resident, the rival's namespace has the smaller share, and would come first.
	w.run("resident", 1, on(w.node("small", "dgx-a100:1", ofKind(kind))))
	a, b := w.node("a", "dgx-h100:2", ofKind(kind)), w.node("b", "dgx-h100:2", ofKind(kind))
	lifting, release := make(chan struct{}), make(chan struct{})
	reached, resume := sync.OnceFunc(func() { close(lifting) }), sync.OnceFunc(func() { close(release) })
	defer resume()
	defer proxy.Intercept(w.writesOf("patch pods"), localcluster.Hook{Before: func(localcluster.Request) localcluster.Verdict {
		reached()
		<-release
		return localcluster.Pass
	}})()
	j := w.submit("gang", 2, workers(2))
	select {
	case <-lifting:
	case <-time.After(patience):
		w.Fatal("no gate was lifted")
	}
	winner := w.runPod("winner", w.asksFor(kind, 1), pinnedTo(b))
	rival := w.neighbour().submit("rival", 2, workers(2))
	rival.awaitQueued()
	resume()

	s := j.await("is back in the queue", func(s status) bool { return s.Phase == v1alpha1.PhaseQueued && len(s.History) > 0 })
	w.expect(s.History[0].Reason == v1alpha1.ReasonGPUsTaken && s.Failures == 0 && s.UnstartedAttempts == 1 && s.RetryTime == nil, "status %s", w.asJSON(s))
	w.eventually("its pods are gone", func() bool { return len(j.pods()) == 0 })
	w.expect(!slices.ContainsFunc(recorded.podsEver(j.uid), recorded.started), "part of the gang started")
	w.awaitTaint(true, a, b)
	winner.expectUntouched()
	winner.finish()
	w.expect(j.awaitRestart(v1alpha1.ReasonGPUsTaken).Attempt == 2 && len(recorded.podsEver(rival.uid)) == 0, "it lost its place")
}

func streamOfOtherPods(w *world, kind inventory.Kind) {
	a, b := w.node("a", "dgx-h100:2", ofKind(kind)), w.node("b", "dgx-h100:2", ofKind(kind))
	var first, later []*otherPod
	for i := range 4 {
		first = append(first, w.submitPod(fmt.Sprint("first-", i), w.asksFor(kind, 1)))
	}
	for _, p := range first {
		p.awaitRunning()
	}
	w.awaitChangesSeen()
	gang := w.submit("gang", 2, workers(2))
	gang.await("has a reservation", func(s status) bool { return len(s.ReservedNodes) == 2 })
	w.awaitTaint(true, a, b)
	for _, node := range w.nodes {
		w.awaitTaintSeen(node)
	}

	// The pods end one at a time, and each has a successor waiting.
	for i, p := range first {
		next := w.submitPod(fmt.Sprint("later-", i), w.asksFor(kind, 1))
		next.awaitRefused()
		p.expectUntouched()
		p.finish()
		later = append(later, next)
	}
	gang.expectFirstAttemptOn(a, b)
	w.awaitTaint(false, a, b)
	gang.succeedsIn(1, 0, 1)
	for _, p := range later {
		p.awaitRunning()
	}
}

// awaitTaintSeen waits until kube-scheduler keeps pods off a node.
func (w *world) awaitTaintSeen(node *localcluster.Node) {
	w.Helper()
	w.eventually("kube-scheduler has seen the taint of "+node.Name, func() bool {
		w.submitPod("probe", pinnedTo(node))
		var pod *corev1.Pod
		w.eventually("the probe has an answer", func() bool { pod = recorded.pod(w.ns, "probe"); return pod != nil && len(pod.Status.Conditions) > 0 })
		w.deletePod(pod.Name, *metav1.NewDeleteOptions(0))
		w.eventually("the probe is gone", func() bool { return recorded.pod(w.ns, pod.Name) == nil })
		return pod.Spec.NodeName == ""
	})
}

func taintGoesWithItsJob(w *world, kind inventory.Kind) {
	own := corev1.Taint{Key: "example.com/own", Effect: corev1.TaintEffectPreferNoSchedule}
	node := w.node("a", "dgx-h100:2", ofKind(kind), func(spec *localcluster.NodeSpec) { spec.Taints = []corev1.Taint{own} })
	w.run("holder", 1)
	j := w.submit("job", 2)
	w.awaitTaint(true, node)
	j.edit(suspended(true))
	w.awaitTaint(false, node)
	j.edit(suspended(false))
	w.awaitTaint(true, node)
	j.delete(metav1.DeletePropagationBackground)
	w.awaitTaint(false, node)
	w.runPod("other", w.asksFor(kind, 1))
	w.eventually("the node has just its own taint", func() bool { return slices.Equal(recorded.node(node.Name).Spec.Taints, []corev1.Taint{own}) })
}

func daemonSetPassesTheTaint(w *world, kind inventory.Kind) {
	node := w.node("a", "dgx-h100:2", ofKind(kind))
	w.workload("DaemonSet", "exporter")
	holder := w.run("holder", 1)
	j := w.submit("job", 2)
	w.awaitTaint(true, node)
	old := w.runningPods("exporter")[0]
	w.deletePod(old.Name, metav1.DeleteOptions{})
	w.eventually("the DaemonSet has a new pod", func() bool { pods := w.runningPods("exporter"); return len(pods) == 1 && pods[0].UID != old.UID })
	w.awaitTaint(true, node)
	holder.exit(0, exit{})
	j.expectFirstAttemptOn(node)
}

func TestTheNextLeaderRemovesLeftoverTaintsAndKeepsThoseInUse(t *testing.T) {
	w := withoutController(t)
	first := w.startController(localcluster.ControllerOptions{})
	var jobs []*job
	for _, name := range []string{"left", "unlabelled", "kept"} {
		node := w.node(name, "dgx-h100:2", ofKind(inventory.Counted))
		w.submit("holder-"+name, 1, on(node))
		w.eventually("the holder has its GPU", func() bool { return recorded.held(w.ns) == len(w.nodes) })
		jobs = append(jobs, w.submit(name, 2, on(node)))
	}
	left, unlabelled, kept := w.nodes[0], w.nodes[1], w.nodes[2]
	w.awaitTaint(true, w.nodes...)
	first.Kill()
	jobs[0].delete(metav1.DeletePropagationBackground)
	w.patchNode(unlabelled, `{"metadata":{"labels":{"gpujob.dev/shared":null}}}`)

	network := w.newProxy()
	w.startController(localcluster.ControllerOptions{Proxy: network})
	w.awaitTaint(false, left, unlabelled)
	w.consistently("the taint in use is not even lifted for a moment", func() bool {
		return len(network.Requests(func(r localcluster.Request) bool { return r.IsWrite() && r.Resource == "nodes" && r.Name == kept.Name })) == 0
	})
}

// It runs alone, because the dry run goes by the kinds of node that the whole cluster has.
func TestNobodyIsEvictedForAPodThatCountedNodesWouldRefuse(t *testing.T) {
	w := alone(t)
	w.node("a", "dgx-h100:4", ofKind(inventory.Counted))
	low, high := w.run("low", 2), w.priority(10, corev1.PreemptLowerPriority)
	w.kubectl(`{apiVersion: v1, kind: LimitRange, metadata: {name: gpus},
  spec: {limits: [{type: Pod, max: {nvidia.com/gpu: 2}}]}}`, "create", "-f-")
	w.eventually("the limit is in force", func() bool { _, err := w.admit(w.asksFor(inventory.Counted, 4)); return err != nil })
	w.submit("urgent", 4, high).awaitQueued("would be refused", "maximum nvidia.com/gpu usage per Pod is 2, but")
	w.stayUndisturbed(low)
}
