package integration

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestACrashOnACountedNodeWhoseCountFallsSpendsNoRetry(t *testing.T) {
	t.Parallel()
	for name, crashFirst := range map[string]bool{"the crash is seen first": true, "the count is seen first": false} {
		t.Run(name, func(t *testing.T) {
			w := parallel(t)
			node := w.node("a", "dgx-h100:4", ofKind(inventory.Counted))
			j, neighbour := w.run("job", 2), w.run("neighbour", 1)
			if crashFirst {
				j.exit(0, exit{ExitCode: 1})
				j.await("has seen the crash", func(s status) bool { return s.Phase != v1alpha1.PhaseRunning })
			}
			w.must(node.SetFault(w.ctx, 0, "XID 79"))
			if !crashFirst {
				// Nobody knows whose card it is.
				w.stayUndisturbed(j, neighbour)
				j.exit(0, exit{ExitCode: 1})
			}
			w.expectText(j.awaitRestart(v1alpha1.ReasonGPUFailed).History[0].Message, node.Name)
			w.expect(neighbour.undisturbed(), "the neighbour was stopped")
		})
	}
}

func TestAJobMovesAtOnceWhenACountedNodeOffersLessThanItHolds(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:2", ofKind(inventory.Counted))
	j := w.run("job", 2, savesAndExitsZero)
	spare := w.node("b", "dgx-h100:2", ofKind(inventory.Counted))
	w.must(node.SetFault(w.ctx, 1, "XID 79"))
	j.awaitRestart(v1alpha1.ReasonGPUFailed)
	j.expectOn(spare)
}

// The count is 0 whenever the device plugin or the kubelet restarts.
func TestAJobRunsOnWhileACountedNodeOffersNothing(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:1", ofKind(inventory.Counted))
	j := w.run("job", 1)
	w.must(node.SetFault(w.ctx, 0, "the plugin is down"))
	w.awaitChangesSeen()
	w.stayUndisturbed(j)
	w.must(node.SetFault(w.ctx, 0, ""))
	j.succeedsIn(1, 0)
}

func TestAJobMovesOffAFailedGPUOfASharedAgent(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:3", ofKind(inventory.SharedAgent))
	j := w.run("job", 1, savesAndExitsZero)
	other := w.runPod("other", w.asksFor(inventory.SharedAgent, 1))
	bad := j.status().Workers[0].Devices[0]
	w.must(node.SetFault(w.ctx, int(bad.Index), "XID 79"))
	s := j.awaitRestart(v1alpha1.ReasonGPUFailed)
	j.expectExactGPUs(s, 1, 1)
	w.expect(s.Workers[0].Devices[0] != bad, "it is on the failed GPU again")
	other.expectUntouched()
}

func TestOnALostSharedNodeOnlyWorkersAreGivenUp(t *testing.T) {
	t.Parallel()
	onSharedKinds(t, func(w *world, kind inventory.Kind) {
		w.attemptsMayOverlap = true
		dead := w.node("a", "dgx-h100:2", ofKind(kind))
		// A claim of NVIDIA's driver stays in the quota until its node is deleted.
		if kind != inventory.SharedNVIDIA {
			w.quota(string(kind.QuotaKey()), "2")
		}
		j := w.run("job", 1, podSpec(func(p *corev1.PodSpec) { p.TerminationGracePeriodSeconds = new(int64(1)) }))
		other := w.runPod("other", w.asksFor(kind, 1))
		spare := w.node("b", "dgx-h100:1", ofKind(kind))
		w.must(dead.PowerOff(w.ctx))
		if kind == inventory.Counted {
			// Kubernetes drops a pod past its grace period at the next recount, within five minutes. A change brings that forward.
			for pods := 10; len(recorded.podsEver(j.uid)) < 2; pods++ {
				w.quota(string(kind.QuotaKey()), "2", "pods", fmt.Sprint(pods))
				if time.Sleep(time.Second); pods > 70 {
					w.Fatal("the job has no new pod")
				}
			}
		}
		j.awaitRestart(v1alpha1.ReasonNodeLost)
		j.expectOn(spare)
		other.expectUntouched()
	})
}
