package integration

import (
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestAJobAppliedAgainUnderItsNameInheritsNothing(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:4")
	old := w.run("job", 1, workers(2), slowToStop)
	// The finalizer holds the garbage collector back, which could otherwise delete the pods before the controller does.
	setFinalizers := func(list string) {
		w.ok(w.jobs().Patch(w.ctx, old.name, types.MergePatchType, []byte(`{"metadata":{"finalizers":`+list+`}}`), metav1.PatchOptions{}))
	}
	setFinalizers(`["test.gpujob.dev/hold"]`)
	old.delete(metav1.DeletePropagationBackground)
	old.awaitSignal(0)
	old.awaitSignal(1)
	setFinalizers("null")
	j := w.run("job", 1, workers(2))
	old.exit(0, exit{ExitCode: 1})
	old.exit(1, exit{})
	w.eventually("the old pods are gone", func() bool { return len(old.pods()) == 0 })
	w.stayUndisturbed(j)
	j.expectRendezvous()
	w.expect(len(j.status().History) == 0 && j.status().Failures == 0, "status %s", w.asJSON(j.status()))

	// Each delete and binding names the pod's UID, so none can hit a successor.
	pods := []string{string(j.pod(0).UID), string(j.pod(1).UID), string(old.pod(0).UID), string(old.pod(1).UID)}
	j.edit(suspended(true))
	j.awaitPhase(v1alpha1.PhaseSuspended)
	for _, kind := range []string{"create pods/binding", "delete pods"} {
		requests := proxy.Requests(w.writesOf(kind))
		w.expect(len(requests) >= 2, "only %d of %s", len(requests), kind)
		for _, r := range requests {
			w.expect(slices.ContainsFunc(pods, func(uid string) bool { return strings.Contains(string(r.Body), uid) }), "%s has no UID", r)
		}
	}
}

func TestNothingIsCreatedForAJobDeletedInTheForeground(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:4")
	j := w.run("job", 1, workers(2), slowToStop, retries(3))
	j.delete(metav1.DeletePropagationForeground)
	j.awaitSignal(0)
	j.awaitSignal(1)
	j.exit(0, exit{ExitCode: 1})
	w.consistently("no pod is made", func() bool { return len(recorded.podsEver(j.uid)) == 2 })
	j.exit(1, exit{})
	j.awaitGone()
	w.awaitNothingHeld()
	w.expect(len(recorded.podsEver(j.uid)) == 2, "a pod was made")
}

func TestAnOrphanedPodKeepsItsGPUsUntilItEnds(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	orphan := w.run("job", 1)
	orphan.delete(metav1.DeletePropagationOrphan)
	w.eventually("the job is gone", func() bool {
		_, err := w.jobs().Get(w.ctx, "job", metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	j := w.submit("job", 1)
	j.staysQueued()
	w.expect(!toldToStop(orphan.pod(0)), "the orphan was deleted")
	orphan.exit(0, exit{})
	j.awaitCurrent()
}

func TestANamespaceWithJobsGoesAway(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	doomed := w.neighbour()
	running := doomed.run("running", 1, workers(2), retries(3))
	doomed.submit("waiting", 2).awaitQueued()
	w.must(cluster.Kube.CoreV1().Namespaces().Delete(w.ctx, doomed.ns, metav1.DeleteOptions{}))
	w.eventually("the namespace is gone", func() bool {
		_, err := cluster.Kube.CoreV1().Namespaces().Get(w.ctx, doomed.ns, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	w.run("next", 2)
	w.expect(len(recorded.podsEver(running.uid)) == 2, "a pod was made")
}

func TestAFinalizerOnADeletedJobDoesNotKeepItsWorkersRunning(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	held := w.run("held", 8)
	w.kubectl("", "patch", "gpujob", "held", "--type=merge", "-p", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	held.delete(metav1.DeletePropagationBackground)
	w.run("next", 8)
	w.kubectl("", "patch", "gpujob", "held", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	held.awaitGone()
}
