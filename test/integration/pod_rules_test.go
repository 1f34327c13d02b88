package integration

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

const labelRack = "test.gpujob.dev/rack"

// labelled gives the label a value that no other test's nodes have.
func (w *world) labelled(key, value string) func(*localcluster.NodeSpec) {
	return func(spec *localcluster.NodeSpec) { spec.Labels[key] = w.pool + "-" + value }
}

func app(name string) change {
	return func(s *spec) { s.Template.Labels = map[string]string{"app": name} }
}

func appIs(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
}

func awayFrom(app, key string, namespaces ...string) change {
	terms := []corev1.PodAffinityTerm{{LabelSelector: appIs(app), TopologyKey: key, Namespaces: namespaces}}
	return podSpec(func(p *corev1.PodSpec) {
		p.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}
	})
}

func near(app, key string, namespaces ...string) change {
	terms := []corev1.PodAffinityTerm{{LabelSelector: appIs(app), TopologyKey: key, Namespaces: namespaces}}
	return podSpec(func(p *corev1.PodSpec) {
		p.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}
	})
}

func spreadOver(app, key string) change {
	return podSpec(func(p *corev1.PodSpec) {
		p.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: appIs(app)},
		}
	})
}

func gated(s *spec) {
	s.Template.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/budget"}}
}

func (w *world) liftGate(pod string) {
	patch := []byte(`{"spec": {"schedulingGates": [{"name": "example.com/budget", "$patch": "delete"}]}}`)
	w.ok(cluster.Kube.CoreV1().Pods(w.ns).Patch(w.ctx, pod, types.StrategicMergePatchType, patch, metav1.PatchOptions{}))
}

// awaitUntried waits until the job gives this reason, and checks that it has made no pod.
func (j *job) awaitUntried(reason string, words ...string) {
	j.w.Helper()
	j.await("waits as "+reason, func(s status) bool { return s.Reason == reason && containsAll(s.Message, words) })
	j.staysQueued()
	j.w.expect(len(recorded.podsEver(j.uid)) == 0, "%s made pods", j.name)
}

// expectFirstAttemptOn takes the nodes in any order.
func (j *job) expectFirstAttemptOn(nodes ...*localcluster.Node) {
	j.w.Helper()
	s := j.awaitCurrent()
	var got, want []string
	for i, worker := range s.Workers {
		got, want = append(got, worker.Node), append(want, nodes[i].Name)
	}
	slices.Sort(got)
	j.w.expect(s.Attempt == 1 && slices.Equal(got, slices.Sorted(slices.Values(want))), "attempt %d of %s runs on %v, not %v", s.Attempt, j.name, got, want)
}

func TestAGangThatAntiAffinityKeepsOffOneNodeWaitsWhole(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	w.node("b", "dgx-h100")
	alone := all(app("alone"), awayFrom("alone", corev1.LabelHostname))
	cheap := w.run("cheap", 1, workers(2), alone)
	urgent := w.run("urgent", 1, alone, w.priority(10, corev1.PreemptLowerPriority))
	cheap.awaitQueued("anti-affinity")
	cheap.staysQueued()
	w.expect(len(recorded.podsEver(cheap.uid)) == 2 && urgent.undisturbed(), "a start was tried in vain")
	urgent.exit(0, exit{})
	w.expect(cheap.awaitRestart(v1alpha1.ReasonPreempted).Attempt == 2, "it took more than one attempt")
}

func TestAJobKeepsAwayFromAPodWhoseAntiAffinityMatchesIt(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	w.run("solo", 1, awayFrom("training", corev1.LabelHostname))
	later := w.submit("later", 1, app("training"))
	later.awaitUntried(scheduler.ReasonPodConflict, "anti-affinity rules the job out")
	later.expectFirstAttemptOn(w.node("b", "dgx-h100"))
}

func TestWorkersWithAffinityToEachOtherGoToOneRack(t *testing.T) {
	w := parallel(t)
	a, b := w.node("a", "dgx-h100", w.labelled(labelRack, "a")), w.node("b", "dgx-h100", w.labelled(labelRack, "b"))
	w.run("filler", 4, on(a))
	w.submit("together", 4, workers(2), app("together"), near("together", labelRack)).expectFirstAttemptOn(b, b)
}

func TestTopologySpreadCountsOverAllNodes(t *testing.T) {
	w := parallel(t)
	a, b := w.node("a", "dgx-h100"), w.node("b", "dgx-h100")
	w.submit("spread", 2, workers(4), app("spread"), spreadOver("spread", corev1.LabelHostname), podSpec(func(p *corev1.PodSpec) {
		p.TopologySpreadConstraints[0].MinDomains = new(int32(2))
	})).expectFirstAttemptOn(a, a, b, b)
}

func TestAGatedJobNamesItsGateEvictsNobodyAndStartsWhole(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	low := w.run("low", 1)
	j := w.submit("gated", 1, workers(2), gated, w.priority(10, corev1.PreemptLowerPriority))
	j.awaitUntried(scheduler.ReasonInsufficientGPUs)
	w.stayUndisturbed(low)
	low.exit(0, exit{})
	s := j.await("names the gate", func(s status) bool { return s.Reason == lifecycle.ReasonSchedulingGated })
	w.expectText(s.Message, "example.com/budget")

	w.liftGate(s.Workers[0].Pod)
	first := j.pod(0).Name
	w.consistently("rank 0 waits for its peer", func() bool { return recorded.pod(w.ns, first).Status.Phase == corev1.PodPending })
	w.liftGate(s.Workers[1].Pod)
	j.succeedsIn(1, 0, 1)
	j.delete(metav1.DeletePropagationBackground)
	w.eventually("the barrier has gone with the pods", func() bool {
		left, err := cluster.Kube.CoreV1().ConfigMaps(w.ns).List(w.ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelJobUID})
		return err == nil && len(left.Items) == 0
	})
}

func TestWithinKeepsAGangInOneDomain(t *testing.T) {
	const leaf = "network.topology.nvidia.com/leaf"
	w := parallel(t)
	a1, a2 := w.node("a1", "dgx-h100", w.labelled(leaf, "a")), w.node("a2", "dgx-h100", w.labelled(leaf, "a"))
	w.node("b1", "dgx-h100", w.labelled(leaf, "b"))
	other := w.run("other", 1, on(a1))
	j := w.submit("gang", 8, workers(2), func(s *spec) { s.Topology = &v1alpha1.Topology{Within: "leaf"} })
	j.awaitUntried(scheduler.ReasonFragmented, "no leaf has room")
	w.expect(slices.Equal(j.status().ReservedNodes, []string{a1.Name, a2.Name}), "it reserves %v", j.status().ReservedNodes)
	other.exit(0, exit{})
	j.expectFirstAttemptOn(a1, a2)
}
