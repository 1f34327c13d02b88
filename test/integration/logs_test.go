package integration

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func prints(output string) change {
	return behaves(behaviour{Exit: exit{Output: output}, StopsCleanly: true})
}

func (j *job) awaitKept(want int) {
	j.w.Helper()
	j.w.eventually(fmt.Sprintf("%s keeps %d pods", j.name, want), func() bool { return len(j.pods()) == want })
}

func TestKeptPodsGiveWayUnderAQuotaOnTheirNumberAndLeaveTheEndOfTheirLog(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	w.quota("count/pods", "4")
	old := w.run("old", 1, workers(3), prints("loss 0.3"))
	old.edit(cancelled)
	old.awaitFailure(v1alpha1.ReasonCancelled)
	old.awaitKept(3)

	first := w.run("first", 1, workers(2), prints("loss 0.2"))
	old.awaitKept(2)
	second := w.run("second", 1)
	old.awaitKept(1)
	w.expect(old.pods()[0].Labels[v1alpha1.LabelRank] == "0" && old.status().History[0].Output == "", "rank 0 did not stay longest")
	w.run("third", 1)
	old.awaitKept(0)
	old.await("has the end of its log", func(s status) bool { return containsAll(s.History[0].Output, []string{"loss 0.3"}) })

	// Now only its own stopped pods are in the way.
	first.edit(gpus(2))
	s := first.awaitRestart(v1alpha1.ReasonEdited)
	w.expectText(s.History[0].Output, "loss 0.2")
	w.stayUndisturbed(second)
}

func TestAPodThatMayNotGetADeadlineIsDeletedAndLeavesTheEndOfItsLog(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	quotas := cluster.Kube.CoreV1().ResourceQuotas(w.ns)
	w.ok(quotas.Create(w.ctx, &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "terminating"}, Spec: corev1.ResourceQuotaSpec{
		Hard: resources("pods", "0"), Scopes: []corev1.ResourceQuotaScope{corev1.ResourceQuotaScopeTerminating},
	}}, metav1.CreateOptions{}))
	w.eventually("the quota is in force", func() bool {
		_, err := w.admit(func(pod *corev1.Pod) { pod.Spec.ActiveDeadlineSeconds = new(int64(1)) })
		return err != nil
	})
	j := w.run("train", 1, prints("loss 0.3"))
	j.edit(suspended(true))
	w.expectText(j.awaitPhase(v1alpha1.PhaseSuspended).History[0].Output, "loss 0.3")
	j.awaitKept(0)
}

func TestAPodInItsGracePeriodStaysInTheQuotaOfPodsWithoutADeadline(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	w.ok(cluster.Kube.CoreV1().ResourceQuotas(w.ns).Create(w.ctx, &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "long"}, Spec: corev1.ResourceQuotaSpec{
		Hard: resources(gpuQuota, "1"), Scopes: []corev1.ResourceQuotaScope{corev1.ResourceQuotaScopeNotTerminating},
	}}, metav1.CreateOptions{}))
	w.awaitChangesSeen()
	slow := w.run("slow", 1, slowToStop)
	next := w.submit("next", 1)
	next.awaitQueued("quota")
	slow.edit(cancelled)
	slow.awaitSignal(0)
	next.staysQueued()
	slow.exit(0, exit{})
	next.awaitCurrent()
}

func TestADrainDeletesOnlyThePodsOfItsNodeAndKeptPodsKeepNoBarrier(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	w.node("b", "dgx-h100:1")
	j := w.run("train", 1, workers(2), prints("loss 0.3"), podSpec(func(pod *corev1.PodSpec) {
		pod.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	}))
	drained := j.node(1)
	w.annotate(drained, v1alpha1.AnnotationDrain, "true")
	s := j.await("has left", func(s status) bool { return len(s.History) == 1 })
	w.expectText(s.History[0].Output, "loss 0.3")
	j.awaitKept(1)
	w.expect(j.pods()[0].Spec.NodeName != drained.Name, "the pod on the drained node is kept")
	w.eventually("the barrier has gone", func() bool {
		list, err := cluster.Kube.CoreV1().ConfigMaps(w.ns).List(w.ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelJobUID})
		return err == nil && len(list.Items) == 0
	})
}

func TestAJobIsCancelledAtItsCancelTime(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	for _, j := range []*job{w.run("running", 1), w.submit("waiting", 2)} {
		w.kubectl("", "annotate", "gpujob", j.name, v1alpha1.AnnotationCancelTime+"="+time.Now().Add(2*time.Second).UTC().Format(time.RFC3339))
		w.expectText(j.awaitFailure(v1alpha1.ReasonCancelled).Message, "went away")
	}
}
