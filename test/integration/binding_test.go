package integration

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

func selectsNode(node *localcluster.Node) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Name}},
	}}
}

func hostPort(p *corev1.PodSpec) {
	p.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 8888, HostPort: 8888}}
}

func (j *job) expectBoundByKubeScheduler() {
	j.w.Helper()
	j.w.expect(j.pod(0).Spec.SchedulerName == corev1.DefaultSchedulerName && len(proxy.Requests(j.w.writesOf("create pods/binding"))) == 0,
		"%s was not left to kube-scheduler", j.name)
}

func TestWorkersWithAHostPortGoToSeparateNodes(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	w.node("b", "dgx-h100")
	j := w.submit("job", 1, workers(2), podSpec(hostPort))
	s := j.awaitCurrent()
	j.expectExactGPUs(s, 1, 2)
	j.expectBoundByKubeScheduler()
	w.expect(s.Workers[0].Node != s.Workers[1].Node && s.Attempt == 1, "status %s", w.asJSON(s))
}

func TestANodeWhoseHostPortIsTakenIsNotTried(t *testing.T) {
	w := parallel(t)
	w.bystander("squatter", w.node("a", "dgx-h100:1"), func(pod *corev1.Pod) { hostPort(&pod.Spec) })
	j := w.submit("job", 1, podSpec(hostPort))
	j.awaitQueued("host port 8888")
	j.expectFirstAttemptOn(w.node("b", "dgx-h100"))
}

func TestWhenKubeSchedulerRefusesOneWorkerNoneStarts(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	w.node("b", "dgx-h100:1")
	j := w.submit("job", 1, workers(2), podSpec(hostPort), gated)
	s := j.await("is gated", func(s status) bool { return s.Reason == lifecycle.ReasonSchedulingGated })
	// The gate gives a pod the time to take the port after gpujob has chosen the node.
	w.bystander("squatter", cluster.Kubelet.Node(s.Workers[1].Node), func(pod *corev1.Pod) { hostPort(&pod.Spec) })
	w.liftGate(s.Workers[0].Pod)
	w.liftGate(s.Workers[1].Pod)
	first := j.pod(0)
	s = j.awaitQueued()
	w.expect(s.Failures == 0 && s.History[0].Reason == v1alpha1.ReasonUnschedulable, "status %s", w.asJSON(s))
	w.expect(!strings.Contains(recorded.story(w.ns), first.Name+" "+first.Spec.NodeName+" Running"), "rank 0 ran")
	w.awaitNothingHeld()
}

func TestPodAntiAffinitySpreadsTheWorkers(t *testing.T) {
	w := parallel(t)
	for i := range 3 {
		w.node(fmt.Sprint(i), "dgx-h100")
	}
	j := w.submit("job", 1, workers(3), func(s *spec) {
		s.Template.Labels = map[string]string{"app": "spread"}
		s.Template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: s.Template.Labels}},
			},
		}}
	})
	s := j.awaitCurrent()
	j.expectExactGPUs(s, 1, 3)
	j.expectBoundByKubeScheduler()
	w.expect(len(map[string]bool{s.Workers[0].Node: true, s.Workers[1].Node: true, s.Workers[2].Node: true}) == 3, "status %s", w.asJSON(s))
}

func TestAHandedOverPodIsPinnedInEveryTermOfItsOwnAffinity(t *testing.T) {
	w := parallel(t)
	a, b := w.node("a", "dgx-h100:2"), w.node("b", "dgx-h100:2")
	w.node("c", "dgx-h100:1")
	j := w.submit("job", 1, podSpec(hostPort), podSpec(func(p *corev1.PodSpec) {
		p.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{selectsNode(a), selectsNode(b)}},
		}}
	}))
	s := j.awaitCurrent()
	j.expectExactGPUs(s, 1, 1)
	w.expect(j.node(0) == a || j.node(0) == b, "it runs on %s", j.node(0).Name)
	for _, term := range j.pod(0).Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		w.expectText(w.asJSON(term.MatchFields), j.node(0).Name)
	}
}

func TestTheLiftOfAGateIsRefusedAndRepeatedIfThePodHasChanged(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	var once sync.Once
	defer proxy.Intercept(w.writesOf("patch pods"), localcluster.Hook{Before: func(r localcluster.Request) localcluster.Verdict {
		once.Do(func() {
			if err := w.patchPod(cluster.Kube, r.Name, `{"metadata":{"annotations":{"example.com/seen":"true"}}}`); err != nil {
				t.Error(err)
			}
		})
		return localcluster.Pass
	}})()
	w.run("job", 1, podSpec(hostPort))
	lifts := proxy.Requests(w.writesOf("patch pods"))
	w.expect(len(lifts) > 1 && lifts[0].Status == http.StatusConflict, "the gate was lifted with %v", lifts)
}
