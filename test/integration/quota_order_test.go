package integration

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const gpuQuota = string(inventory.QuotaKey)

func TestUnderAMemoryQuotaJobsStartInQueueOrder(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	high := w.priority(10, corev1.PreemptNever)
	w.quota("requests.memory", "10Gi")
	memory := requests("memory", "10Gi")
	running := w.run("first", 1, memory, timeLimit(3600))
	small := []*job{w.submit("small-1", 1, memory), w.submit("small-2", 1, memory), w.submit("small-3", 1, memory)}
	urgent := w.submit("urgent", 1, memory, high)
	urgent.awaitUntried(scheduler.ReasonQuotaExceeded, "requests.memory")
	w.expect(urgent.status().EstimatedStartTime != nil, "it has no estimate")
	for _, next := range append([]*job{urgent}, small...) {
		running.exit(0, exit{})
		w.expect(next.awaitCurrent().Attempt == 1, "%s took more than one attempt", next.name)
		running = next
	}
}

func TestAHigherPriorityPreemptsItsOwnNamespaceForQuota(t *testing.T) {
	for _, quota := range [][]string{{gpuQuota, "4"}, {"requests.cpu", "4"}} {
		t.Run(quota[0], func(t *testing.T) {
			w := parallel(t)
			w.node("a", "dgx-h100")
			w.node("b", "dgx-h100")
			high := w.priority(10, corev1.PreemptLowerPriority)
			w.quota(quota...)
			stranger, cheap := w.neighbour().run("stranger", 1), w.run("cheap", 4, requests("cpu", "4"))
			urgent := w.run("urgent", 4, requests("cpu", "4"), high)
			w.expect(cheap.awaitQueued("quota").History[0].Reason == v1alpha1.ReasonPreempted, "it was not preempted")
			w.stayUndisturbed(stranger, urgent)
		})
	}
}

func TestAVictimForQuotaIsStoppedWhereverItRuns(t *testing.T) {
	w := parallel(t)
	here, there := w.node("a", "dgx-h100"), w.node("b", "dgx-a100")
	high := w.priority(10, corev1.PreemptLowerPriority)
	w.quota("requests.memory", "1Gi")
	victim := w.run("victim", 8, on(there), requests("memory", "1Gi"))
	w.run("urgent", 8, on(here), requests("memory", "1Gi"), high)
	victim.await("was preempted", func(s status) bool { return len(s.History) == 1 && s.History[0].Reason == "Preempted" })
}

func TestSmallJobsDoNotTakeTheQuotaThatALargeOneWaitsFor(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	w.quota(gpuQuota, "2")
	first, second := w.run("first", 1), w.run("second", 1, timeLimit(3600))
	large := w.submit("large", 2)
	large.awaitUntried(scheduler.ReasonQuotaExceeded)
	small := w.submit("small", 1)
	first.exit(0, exit{})
	small.awaitUntried(scheduler.ReasonReserved, "quota")
	second.exit(0, exit{})
	large.awaitCurrent()
}

func TestAGPUQuotaOnOnePriorityClassLimitsOnlyThat(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	high := w.priority(10, corev1.PreemptLowerPriority)
	w.ok(cluster.Kube.CoreV1().ResourceQuotas(w.ns).Create(w.ctx, &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "high"},
		Spec: corev1.ResourceQuotaSpec{Hard: resources(gpuQuota, "1"), ScopeSelector: &corev1.ScopeSelector{MatchExpressions: []corev1.ScopedResourceSelectorRequirement{{
			ScopeName: corev1.ResourceQuotaScopePriorityClass, Operator: corev1.ScopeSelectorOpIn, Values: []string{w.manifest("", 1, high).Spec.PriorityClassName},
		}}}},
	}, metav1.CreateOptions{}))
	plain := w.run("plain", 4)
	w.run("first", 1, high)
	w.submit("second", 1, high).awaitUntried(scheduler.ReasonQuotaExceeded, "(high)")
	plain.edit(high)
	plain.await("warns that the raise must wait", func(s status) bool { return len(s.Warnings) == 1 && s.Priority == 0 })
}
