package integration

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// expectSharedWorkers checks the pods and claims of a job that runs on shared nodes of this kind.
func (j *job) expectSharedWorkers(kind inventory.Kind, count, workers int) {
	w, s := j.w, j.awaitCurrent()
	w.Helper()
	j.expectExactGPUs(s, count, workers)
	w.expect(s.NodeKind == kind.Name(), "%s runs on nodes of the kind %q", j.name, s.NodeKind)
	for _, worker := range s.Workers {
		pod := j.pod(int(worker.Rank))
		w.expectText(w.asJSON(pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution), worker.Node)
		w.expectText(w.asJSON(pod.Spec.Tolerations), v1alpha1.TaintReserved)
		w.expect(podset.HasBarrier(pod) == (workers > 1), "%s has the volumes %s", pod.Name, w.asJSON(pod.Spec.Volumes))
		if kind == inventory.Counted {
			_, hides := envOf(gpuContainer(pod))["NVIDIA_VISIBLE_DEVICES"]
			w.expect(!hides && len(pod.Spec.ResourceClaims) == 0, "pod %s", w.asJSON(pod.Spec))
			continue
		}
		claim, err := cluster.Kube.ResourceV1().ResourceClaims(w.ns).Get(w.ctx, pod.Name, metav1.GetOptions{})
		w.must(err)
		request := claim.Spec.Devices.Requests[0].Exactly
		w.expect(request.DeviceClassName == kind.Driver() && countedGPUs(pod) == 0, "claim %s of pod %s", w.asJSON(request), w.asJSON(pod.Spec))
		for _, device := range worker.Devices {
			w.expectText(w.asJSON(request.Selectors), device.UUID)
		}
	}
	own := slices.Concat(proxy.Requests(w.writesOf("create pods/binding")), proxy.Requests(w.writesOf("update resourceclaims/status")))
	w.expect(len(own) == 0, "the controller did kube-scheduler's work: %v", own)
}

func TestAJobAndAGangRunBesideOtherPodsOnSharedNodes(t *testing.T) {
	t.Parallel()
	onSharedKinds(t, func(w *world, kind inventory.Kind) {
		a := w.node("a", "dgx-h100:4", ofKind(kind))
		other := w.runPod("other", w.asksFor(kind, 1))
		w.awaitChangesSeen()
		single := w.submit("single", 1)
		single.expectSharedWorkers(kind, 1, 1)
		b := w.node("b", "dgx-h100:3", ofKind(kind))
		gang := w.submit("gang", 2, workers(2))
		gang.expectSharedWorkers(kind, 2, 2)
		gang.expectFirstAttemptOn(a, b)
		gang.expectRendezvous()

		w.runPod("last", w.asksFor(kind, 1))
		late := w.submitPod("late", w.asksFor(kind, 2))
		late.awaitRefused()
		gang.succeedsIn(1, 0, 1)
		late.awaitRunning()
		single.succeedsIn(1, 0)
		other.expectUntouched()
	})
}

func TestAJobOnSharedNodesIsEditedAndRetried(t *testing.T) {
	t.Parallel()
	onSharedKinds(t, func(w *world, kind inventory.Kind) {
		w.node("a", "dgx-h100:4", ofKind(kind))
		j := w.run("job", 1, retries(1), savesAndExitsZero)
		j.edit(gpus(2), workers(2))
		j.awaitRestart(v1alpha1.ReasonEdited)
		j.expectSharedWorkers(kind, 2, 2)
		j.exit(1, exit{ExitCode: 3})
		s := j.await("runs a third time", func(s status) bool { return s.Attempt == 3 && isCurrent(s) })
		w.expect(s.Failures == 1 && slices.ContainsFunc(s.History, func(r v1alpha1.AttemptRecord) bool { return r.Reason == v1alpha1.ReasonWorkerFailed }), "status %s", w.asJSON(s))
		j.succeedsIn(3, 0, 1)
		w.awaitNothingHeld()
	})
}

func TestAGangStaysOnOneKindOfNode(t *testing.T) {
	w := parallel(t)
	var nodes []*localcluster.Node
	for kind := range inventory.NumKinds {
		nodes = append(nodes, w.node(fmt.Sprint(int(kind)), "dgx-h100:1", ofKind(kind)))
	}
	j := w.submit("gang", 1, workers(2))
	j.awaitUntried(scheduler.ReasonTooLarge, "kind of node")
	j.expectFirstAttemptOn(nodes[inventory.SharedNVIDIA], w.node("second", "dgx-h100:1", ofKind(inventory.SharedNVIDIA)))
}

func TestTheSelectorAndTheTopologyPickSharedNodes(t *testing.T) {
	t.Parallel()
	onSharedKinds(t, func(w *world, kind inventory.Kind) {
		h100, v100 := w.node("h100", "dgx-h100:2", ofKind(kind)), w.node("v100", "dgx1-v100:1", ofKind(kind))
		racked := func(name, rack string) *localcluster.Node {
			return w.node(name, "pcie-8:1", ofKind(kind), w.labelled(labelRack, rack))
		}
		a1, _, c1 := racked("1", "a"), racked("2", "b"), racked("3", "a")
		w.awaitChangesSeen()
		w.submit("memory", 1, selects(v1alpha1.GPUSelector{MinMemory: new(resources("memory", "80Gi")["memory"])})).expectOn(h100)
		w.submit("model", 1, selects(v1alpha1.GPUSelector{Models: []string{"b200", "v100"}})).expectOn(v100)
		w.submit("rack", 1, workers(2), func(s *spec) { s.Topology = &v1alpha1.Topology{Within: labelRack} }).expectFirstAttemptOn(a1, c1)
	})
}

func TestNVLinkNeedsTheAgent(t *testing.T) {
	w := parallel(t)
	w.node("counted", "dgx-h100", ofKind(inventory.Counted))
	w.node("nvidia", "dgx-h100", ofKind(inventory.SharedNVIDIA))
	j := w.submit("job", 4, selects(v1alpha1.GPUSelector{NVLink: true}))
	j.awaitUntried(scheduler.ReasonNoMatchingNode, "NVLink", "agent")
	node := w.node("agent", "dgx1-v100", ofKind(inventory.SharedAgent))
	s := j.awaitCurrent()
	j.expectExactGPUs(s, 4, 1)
	for _, a := range s.Workers[0].Devices {
		for _, b := range s.Workers[0].Devices {
			w.expect(a == b || node.Devices()[a.Index].LinkTo(int(b.Index)).NVLinks() > 0, "no NVLink joins %d and %d", a.Index, b.Index)
		}
	}
}

func TestATimeSlicedNodeIsSkippedWithTheReason(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:4", ofKind(inventory.Counted), func(spec *localcluster.NodeSpec) { spec.Labels["nvidia.com/gpu.replicas"] = "4" })
	j := w.submit("job", 1)
	j.awaitUntried(scheduler.ReasonNodesUnavailable, node.Name, "time-sliced")
	w.patchNode(node, `{"metadata":{"labels":{"nvidia.com/gpu.replicas":"1"}}}`)
	j.expectFirstAttemptOn(node)
}

func TestANodeWithNeitherLabelRunsNoWorker(t *testing.T) {
	t.Parallel()
	for _, kind := range []inventory.Kind{inventory.Counted, inventory.SharedNVIDIA} {
		t.Run(string(kind.Name()), func(t *testing.T) {
			w := parallel(t)
			node := w.node("a", "dgx-h100:1", ofKind(kind), func(spec *localcluster.NodeSpec) { spec.Labels[v1alpha1.LabelShared] = "false" })
			j := w.submit("job", 1)
			j.staysQueued()
			w.expect(len(recorded.podsEver(j.uid)) == 0, "it made pods")
			w.patchNode(node, `{"metadata":{"labels":{"gpujob.dev/shared":"true"}}}`)
			j.expectFirstAttemptOn(node)
		})
	}
}

func TestEachQuotaKeyClosesItsOwnKindsOfNode(t *testing.T) {
	t.Parallel()
	onSharedKinds(t, func(w *world, open inventory.Kind) {
		// The keys are spelt out, as an admin would.
		keys := map[inventory.Kind]string{
			inventory.Counted:      "requests.nvidia.com/gpu",
			inventory.SharedAgent:  "gpu.gpujob.dev.deviceclass.resource.k8s.io/devices",
			inventory.SharedNVIDIA: "gpu.nvidia.com.deviceclass.resource.k8s.io/devices",
		}
		var limits []string
		nodes := map[inventory.Kind]*localcluster.Node{}
		for kind, key := range keys {
			nodes[kind] = w.node(fmt.Sprint(int(kind)), "dgx-h100:4", ofKind(kind))
			limits = append(limits, key, map[bool]string{true: "2", false: "0"}[kind == open])
		}
		w.quota(limits...)
		first := w.submit("first", 2)
		first.expectOn(nodes[open])
		second := w.submit("second", 1)
		second.awaitUntried(scheduler.ReasonQuotaExceeded, "quota of 2")
		first.exit(0, exit{})
		second.expectOn(nodes[open])
		w.expect(second.status().Failures == 0, "the quota spent a retry")
	})
}

func TestKubeSchedulersPreemptionOfOneWorkerPreemptsTheJob(t *testing.T) {
	t.Parallel()
	onSharedKinds(t, func(w *world, kind inventory.Kind) {
		w.node("a", "dgx-h100:1", ofKind(kind), offering("cpu", "1"))
		w.node("b", "dgx-h100:1", ofKind(kind), offering("cpu", "1"))
		j := w.run("job", 1, workers(2), requests("cpu", "1"), savesAndExitsZero)
		var class spec
		w.priority(10, corev1.PreemptLowerPriority)(&class)
		// kube-scheduler does not preempt for the devices of a claim.
		needs := func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = resources("cpu", "1") }
		if kind == inventory.Counted {
			needs = w.asksFor(kind, 1)
		}
		urgent := w.runPod("urgent", needs, func(pod *corev1.Pod) { pod.Spec.PriorityClassName = class.PriorityClassName })
		j.awaitQueued()
		w.eventually("all of the job has stopped", j.hasStopped)
		urgent.expectUntouched()
		urgent.finish()
		j.awaitRestart(v1alpha1.ReasonPreempted)
	})
}
