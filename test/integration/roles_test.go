package integration

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// withRole adds a role. With changes it has a template of its own, which starts as the job's.
func withRole(name string, workers, gpus int32, changes ...change) change {
	return func(s *spec) {
		role := v1alpha1.Role{Name: name, Workers: workers, GPUs: gpus}
		if own := s.DeepCopy(); len(changes) > 0 {
			all(changes...)(own)
			role.Template, role.GPUSelector = &own.Template, own.GPUSelector
		}
		s.Roles = append(s.Roles, role)
	}
}

func ofModel(model string) change {
	return func(s *spec) { s.GPUSelector = &v1alpha1.GPUSelector{Models: []string{model}} }
}

func TestRolesStartTogetherOnTheirOwnModelsAndEndWithTheLauncher(t *testing.T) {
	t.Parallel()
	for _, kind := range []inventory.Kind{inventory.Exclusive, inventory.Counted, inventory.SharedNVIDIA} {
		t.Run(string(kind.Name()), func(t *testing.T) {
			w := parallel(t)
			cpu, h100 := w.node("cpu", ""), w.node("h", "dgx-h100:2", ofKind(kind))
			j := w.submit("rl", 0, retries(1), withRole("train", 1, 2, ofModel("H100")), withRole("roll-out", 2, 1, ofModel("A100")))
			j.awaitQueued("for roll-out, ", "A100")
			w.expect(len(recorded.podsEver(j.uid)) == 0, "some roles have pods")

			a100 := w.node("a", "dgx-a100:2", ofKind(kind))
			s := j.awaitCurrent()
			var got []string
			for _, worker := range s.Workers {
				pod := j.pod(int(worker.Rank))
				env := envOf(gpuContainer(pod))
				got = append(got, fmt.Sprint(worker.Role, " ", pod.Labels[v1alpha1.LabelRole], " ", pod.Spec.NodeName, " ", env["GPUJOB_GPUS"], " ", env["PET_NODE_RANK"]))
				w.expect(env["GPUJOB_ROLL_OUT_ADDR"] == j.pod(2).Spec.Hostname+"."+pod.Spec.Subdomain, "rank %d has %v", worker.Rank, env)
			}
			want := []string{" main " + cpu.Name + " 0 0", "train train " + h100.Name + " 2 0", "roll-out roll-out " + a100.Name + " 1 0", "roll-out roll-out " + a100.Name + " 1 1"}
			w.expect(slices.Equal(got, want), "got %q, want %q", got, want)
			w.expect(envOf(gpuContainer(j.pod(0)))["NVIDIA_VISIBLE_DEVICES"] == "void" && hasNoGPUs(&podRecord{last: j.pod(0)}), "the launcher is %s", w.asJSON(j.pod(0).Spec))

			j.exit(2, exit{})
			j.exit(3, exit{OOM: true})
			s = j.await("runs again", func(s status) bool { return s.Attempt == 2 && isCurrent(s) })
			first := s.History[0]
			w.expect(first.Role == "roll-out" && *first.Rank == 3 && first.GPUs == 4 && first.GPUsByModel != nil && len(*first.GPUsByModel) == 2, "the first attempt is %s", w.asJSON(first))
			j.succeedsIn(2, 0)
			w.expect(j.hasStopped(), "its roles run on")
			w.awaitNothingHeld()
		})
	}
}

func TestAJobEvictsNobodyUntilItsCPUPodHasRoom(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:2", offering("cpu", "8"))
	w.bystander("web", node, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = resources("cpu", "6") })
	low := w.run("low", 1, withRole("helper", 1, 1))
	urgent := w.submit("urgent", 2, w.priority(100, corev1.PreemptLowerPriority), withRole("data", 1, 0, requests("cpu", "4")))
	s := urgent.awaitQueued("for data, ", "requests 4 cpu", "the most left is 2")
	w.expect(s.Reason == scheduler.ReasonInsufficientResources, "it waits as %s", s.Reason)
	w.stayUndisturbed(low)

	w.node("cpu", "")
	urgent.awaitCurrent()
	w.expect(low.hasStopped() && low.awaitQueued().History[0].Reason == v1alpha1.ReasonPreempted, "the victim is %s", w.asJSON(low.status()))
}

func TestACPUStepUsesOtherDevicesQuotasAndAnyNode(t *testing.T) {
	w := parallel(t)
	const slice = "nvidia.com/mig-1g.10gb"
	w.node("plain", "")
	mig := w.node("mig", "", offering(slice, "1"))
	w.quota("pods", "2")
	asksForASlice := podSpec(func(pod *corev1.PodSpec) { pod.Containers[0].Resources.Limits = resources(slice, "1") })
	first := w.submit("first", 0, asksForASlice)
	first.expectOn(mig)
	_, hidden := envOf(gpuContainer(first.pod(0)))["NVIDIA_VISIBLE_DEVICES"]
	w.expect(!hidden, "its MIG slice is hidden")
	second := w.submit("second", 0, asksForASlice)
	second.awaitQueued("requests 1 " + slice)
	w.submit("pair", 0, withRole("peer", 1, 0)).awaitQueued("needs 2 of pods")

	w.annotate(mig, v1alpha1.AnnotationDrain, "true")
	first.awaitQueued("attempt 1 ended", "drained")
	w.follow("pair").succeedsIn(1, 0)
}

func TestACPUPodOnALostNodeRestartsItsJob(t *testing.T) {
	w := parallel(t)
	w.attemptsMayOverlap = true
	w.node("gpu", "dgx-h100:1", offering("cpu", "1"))
	lost := w.node("a", "")
	j := w.run("job", 1, withRole("data", 1, 0, requests("cpu", "4")))
	spare := w.node("b", "")
	w.must(lost.PowerOff(w.ctx))
	s := j.awaitRestart(v1alpha1.ReasonNodeLost)
	w.expect(s.Workers[1].Node == spare.Name, "it runs on %s", s.Nodes)
}

func TestARolesEditOrRefusalIsTheWholeJobs(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:4")
	j := w.run("job", 1, withRole("eval", 1, 1, image("eval:1")))
	j.edit(func(s *spec) { s.SuccessPolicy, s.StallTimeoutSeconds = v1alpha1.SuccessPolicyLeader, new(int32(900)) })
	w.stayUndisturbed(j)

	j.edit(func(s *spec) { s.Roles[0].Template.Spec.Containers[0].Image = " " })
	w.expect(j.awaitOutdated("would be refused", "image").Reason == lifecycle.ReasonRefused, "it is %s", w.asJSON(j.status()))
	j.edit(func(s *spec) { s.Roles[0].Template, s.Roles[0].Workers = nil, 3 })
	s := j.awaitCurrent()
	w.expect(s.Attempt == 2 && len(s.Workers) == 4 && recorded.held(w.ns) == 4, "it is %s", w.asJSON(s))
}

func TestExitCodesAndASilentLogEndAnAttempt(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:4")
	codes := func(s *spec) { s.ExitCodes = &v1alpha1.ExitCodes{Retry: []int32{75}, Fail: []int32{2}} }
	silent := w.submit("silent", 1, workers(2), func(s *spec) { s.StallTimeoutSeconds = new(int32(2)) })
	fatal := w.run("fatal", 1, retries(5), codes)
	again := w.submit("again", 1, codes, behaves(localcluster.Behaviour{RunFor: 1e8, Exit: exit{ExitCode: 75}}))

	fatal.exit(0, exit{ExitCode: 2})
	w.expect(again.awaitQueued("keeps asking for free retries").Failures == 0, "a retry was spent")
	w.expectText(silent.awaitFailure(v1alpha1.ReasonStalled).Message, "no worker has printed anything for 2s")
	w.expect(fatal.awaitFailure(v1alpha1.ReasonFatalExitCode).Attempt == 1, "it was retried")
}

func TestAStallIsFoundOnEveryKindOfSharedNode(t *testing.T) {
	t.Parallel()
	for _, kind := range []inventory.Kind{inventory.Counted, inventory.SharedAgent, inventory.SharedNVIDIA} {
		t.Run(string(kind.Name()), func(t *testing.T) {
			w := parallel(t)
			w.node("a", "dgx-h100:2", ofKind(kind))
			silent := w.submit("silent", 1, workers(2), func(s *spec) { s.StallTimeoutSeconds = new(int32(2)) })
			w.expectText(silent.awaitFailure(v1alpha1.ReasonStalled).Message, "no worker has printed anything for 2s")
		})
	}
}
