package integration

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

func TestOneWorkerOnACountedNodeStartsWithOneWrite(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2", ofKind(inventory.Counted))
	w.awaitChangesSeen()
	j := w.run("job", 2)
	j.expectSharedWorkers(inventory.Counted, 2, 1)
	patches := proxy.Requests(w.writesOf("patch pods"))
	w.expect(len(patches) == 0, "its pod was gated: %v", patches)
	j.succeedsIn(1, 0)
}

func TestAnUngatedPodThatAdmissionMadeTooLargeGoesToAnotherNode(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1", ofKind(inventory.Counted), offering("cpu", "2"))
	large := w.node("b", "dgx-h100", ofKind(inventory.Counted))
	w.mutatePods(`[{"op":"add","path":"/spec/containers/0/resources/requests","value":{"cpu":"3"}}]`)
	j := w.run("job", 1)
	j.expectOn(large)
	w.expect(j.status().Failures == 0 && len(recorded.lives(j.uid)) == 1, "the job is %s", w.asJSON(j.status()))
}

func TestAnUngatedPodThatIsStoredLateMeetsNoSecondAttempt(t *testing.T) {
	w := withoutController(t)
	node := w.node("a", "dgx-h100:2", ofKind(inventory.Counted))
	network, sent, land := w.newProxy(), make(chan struct{}), make(chan struct{})
	doomed := w.startController(localcluster.ControllerOptions{Proxy: network})
	network.Intercept(w.writesOf("create pods"), localcluster.Hook{Before: func(localcluster.Request) localcluster.Verdict {
		close(sent)
		select {
		case <-land:
		case <-t.Context().Done():
		}
		return localcluster.Pass
	}})
	j := w.submit("job", 1)
	<-sent
	doomed.Kill()

	w.startController(localcluster.ControllerOptions{})
	w.deletePod(j.awaitCurrent().Workers[0].Pod, metav1.DeleteOptions{})
	waits := func(s status) bool { return s.Phase == v1alpha1.PhaseQueued && s.Reason == lifecycle.ReasonCleaningUp }
	j.await("waits out the last leader's requests", waits)
	w.eventually("the first pod is gone", func() bool { return len(j.pods()) == 0 })
	// The history lets no rank run twice, so the late pod is left no room.
	w.bystander("other", node, w.asksFor(inventory.Counted, 2))
	close(land)
	w.eventually("the late pod has been deleted", func() bool { return len(recorded.podsEver(j.uid)) == 2 && len(j.pods()) == 0 })
	w.expect(j.status().Attempt == 1, "the job is %s", w.asJSON(j.status()))
}
