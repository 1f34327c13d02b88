package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

const waitsForNodes = "waiting for the autoscaler"

// autoscaler runs a stand-in whose pool of counted nodes is this test's.
func (w *world) autoscaler(machine string, maxNodes int) *localcluster.Autoscaler {
	w.Helper()
	a, err := cluster.StartAutoscaler(w.ctx, localcluster.AutoscalerOptions{
		Template: localcluster.NodeSpec{Name: w.ns + "-auto", Machine: machine, Kind: inventory.Counted, Labels: map[string]string{labelWorld: w.pool}},
		MaxNodes: maxNodes, BootTime: 500 * time.Millisecond, IdleTime: 5 * time.Second,
	})
	w.must(err)
	w.Cleanup(func() {
		a.Stop()
		w.nodes = append(w.nodes, a.Nodes()...)
	})
	return a
}

// placeholders returns those that ask for this test's nodes.
func (w *world) placeholders() []corev1.Pod {
	w.Helper()
	pods, err := cluster.Kube.CoreV1().Pods(localcluster.SystemNamespace).List(w.ctx, metav1.ListOptions{LabelSelector: "gpujob.dev/placeholder=true"})
	w.must(err)
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Spec.NodeSelector[labelWorld] != w.pool })
}

func (w *world) awaitPlaceholders(count int) (pods []corev1.Pod) {
	w.Helper()
	w.eventually(fmt.Sprintf("there are %d placeholders", count), func() bool { pods = w.placeholders(); return len(pods) == count })
	return pods
}

func TestAutoscaling(t *testing.T) {
	controller := withoutController(t).startController(localcluster.ControllerOptions{Flags: []string{"--autoscale"}})
	for name, story := range map[string]func(*world){
		"nodes come from zero and go again":                 scaleFromZero,
		"a full pool grows by what the job lacks":           scaleAFullPool,
		"placeholders go with the job's wait":               placeholdersFollowTheirJob,
		"only a job that lacks nothing else asks for nodes": onlyCapacityIsAskedFor,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.controller = controller
			story(w)
		})
	}
}

func scaleFromZero(w *world) {
	tolerant := corev1.Toleration{Key: "example.com/gpu", Operator: corev1.TolerationOpExists}
	j := w.submit("gang", 2, workers(2), requests("cpu", "3"), podSpec(func(p *corev1.PodSpec) { p.Tolerations = []corev1.Toleration{tolerant} }))
	w.expect(j.awaitQueued(waitsForNodes).Reason == "ScalingUp", "the reason is %s", j.status().Reason)
	for _, pod := range w.awaitPlaceholders(2) {
		w.expect(countedGPUs(&pod) == 2 && pod.Spec.Containers[0].Resources.Requests.Cpu().Value() == 3 && slices.Contains(pod.Spec.Tolerations, tolerant) &&
			pod.Spec.NodeSelector[v1alpha1.LabelShared] == "true" && pod.Spec.SchedulerName == "gpujob-placeholder", "placeholder %s", w.asJSON(pod.Spec))
	}

	autoscaler := w.autoscaler("dgx-h100:2", 5)
	j.expectExactGPUs(j.awaitCurrent(), 2, 2)
	w.awaitPlaceholders(0)
	j.succeedsIn(1, 0, 1)
	w.eventually("the idle nodes are gone", func() bool { return len(autoscaler.Nodes()) == 0 })
	w.expect(autoscaler.Asked() == 2, "%d nodes were added", autoscaler.Asked())
}

// The job reserves and taints the node that is there, and half of the gang would fit on it.
func scaleAFullPool(w *world) {
	w.node("a", "dgx-h100:4", ofKind(inventory.Counted))
	holder := w.run("holder", 2)
	autoscaler := w.autoscaler("dgx-h100:4", 5)
	j := w.submit("gang", 2, workers(2))
	j.awaitCurrent()
	w.awaitPlaceholders(0)
	w.stayUndisturbed(holder, j)
	w.expect(autoscaler.Asked() == 1, "%d nodes were added", autoscaler.Asked())
}

func placeholdersFollowTheirJob(w *world) {
	j := w.submit("job", 1, workers(2))
	first := w.awaitPlaceholders(2)[0]
	w.must(cluster.Kube.CoreV1().Pods(first.Namespace).Delete(w.ctx, first.Name, metav1.DeleteOptions{}))
	w.awaitPlaceholders(2)
	j.edit(workers(1), gpus(4))
	w.eventually("the placeholder follows the edit", func() bool { pods := w.placeholders(); return len(pods) == 1 && countedGPUs(&pods[0]) == 4 })
	j.edit(suspended(true))
	w.awaitPlaceholders(0)
	j.edit(suspended(false))
	w.awaitPlaceholders(1)
	j.delete(metav1.DeletePropagationBackground)
	w.awaitPlaceholders(0)
}

func onlyCapacityIsAskedFor(w *world) {
	limited := w.neighbour()
	limited.quota(string(inventory.CountedQuotaKey), "1")
	w.submit("paused", 2, suspended(true)).awaitPhase(v1alpha1.PhaseSuspended)
	jobs := []*job{
		limited.submit("over-quota", 2),
		w.submit("dependent", 2, after("paused")),
		w.submit("refused", 2, podSpec(func(p *corev1.PodSpec) { p.ServiceAccountName = "nobody" })),
		w.submit("nvlink", 2, selects(v1alpha1.GPUSelector{NVLink: true})),
	}
	for _, j := range jobs {
		j.awaitQueued()
	}
	// This one comes last, so the others have had their turn.
	w.submit("lacks-nodes", 3).awaitQueued(waitsForNodes)
	w.eventually("one job has a placeholder", func() bool { pods := w.placeholders(); return len(pods) == 1 && countedGPUs(&pods[0]) == 3 })
	w.consistently("no other has", func() bool { return len(w.placeholders()) == 1 })
	for _, j := range jobs {
		w.expect(!strings.Contains(j.status().Message, waitsForNodes), "%s says %q", j.name, j.status().Message)
	}
}

func TestAutoscalingKeepsToItsCapAndGivesUpAfterItsTimeout(t *testing.T) {
	w := withoutController(t)
	first := w.startController(localcluster.ControllerOptions{Flags: []string{"--autoscale", "--autoscale-max-gpus=6"}})
	huge := w.submit("huge", 8)
	huge.awaitQueued("more than the 6 GPUs that may be asked for")
	front := w.submit("front", 4)
	front.awaitQueued(waitsForNodes)
	behind := w.submit("behind", 3)
	behind.awaitQueued("has yet to ask")
	asksFor := func(gpus int) func() bool {
		return func() bool { pods := w.placeholders(); return len(pods) == 1 && countedGPUs(&pods[0]) == gpus }
	}
	w.eventually("the first job asks", asksFor(4))
	w.consistently("no other job asks", asksFor(4))
	front.edit(cancelled)
	w.eventually("the next job asks", asksFor(3))

	first.Kill()
	second := w.startController(localcluster.ControllerOptions{Flags: []string{"--autoscale", "--autoscale-max-gpus=6", "--autoscale-timeout=2s"}})
	w.awaitPlaceholders(0)
	w.consistently("it does not ask again at once", func() bool { return len(w.placeholders()) == 0 })
	behind.awaitQueued("did not add enough nodes within 2s")

	behind.edit(gpus(2))
	w.consistently("an edit does not end the pause", func() bool { return len(w.placeholders()) == 0 })

	// A placeholder that is refused is reported.
	second.Kill()
	system := &world{T: t, ctx: w.ctx, ns: localcluster.SystemNamespace}
	system.quota("pods", "0")
	third := w.startController(localcluster.ControllerOptions{Flags: []string{"--autoscale"}})
	behind.awaitQueued("cannot be asked", "exceeded quota")
	system.kubectl("", "delete", "quota", "quota")

	// Turning the flag off leaves none behind.
	w.eventually("jobs ask again", func() bool { return len(w.placeholders()) > 0 })
	third.Kill()
	w.startController(localcluster.ControllerOptions{})
	w.awaitPlaceholders(0)
}
