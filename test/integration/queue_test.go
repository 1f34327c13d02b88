package integration

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

func selects(selector v1alpha1.GPUSelector) change {
	return func(s *spec) { s.GPUSelector = &selector }
}

func TestTheQueueGoesByPriorityThenByShareThenByAge(t *testing.T) {
	w := alone(t)
	w.node("a", "dgx-h100:2")
	w.run("resident", 1)
	holder := w.run("holder", 1)
	older := w.submit("z-older", 1)
	older.staysQueued() // which also lets a second pass: ages are no finer
	younger, modest := w.submit("a-younger", 1), w.neighbour().submit("modest", 1)
	urgent := w.submit("urgent", 1, w.priority(10, corev1.PreemptNever))
	queue := []*job{urgent, modest, older, younger}
	for _, j := range queue {
		j.awaitQueued()
	}
	for _, next := range queue {
		holder.exit(0, exit{})
		next.awaitCurrent()
		holder = next
	}
}

func TestALargeJobStartsBehindAnEndlessStreamOfSmallOnes(t *testing.T) {
	w := alone(t)
	w.node("a", "dgx-h100")
	// The small jobs end one at a time, and each is replaced, so the node is never empty by chance.
	var small []*job
	for i := range 8 {
		small = append(small, w.submit(fmt.Sprint("small-", i), 1, timeLimit(600)))
	}
	for _, j := range small {
		j.awaitCurrent()
	}
	large := w.submit("large", 8)
	large.awaitQueued()
	for ended := 0; ; ended++ {
		running := -1
		w.eventually("something runs", func() bool {
			running = slices.IndexFunc(small, func(j *job) bool { return isCurrent(j.status()) })
			return running >= 0 || isCurrent(large.status())
		})
		if running < 0 {
			return
		}
		if ended == 24 {
			t.Fatalf("the large job still waits: %s", large.status().Message)
		}
		small = append(small, w.submit(fmt.Sprint("small-", len(small)), 1, timeLimit(900)))
		small[running].exit(0, exit{})
		small[running].awaitPhase(v1alpha1.PhaseSucceeded)
	}
}

func TestOnlyAJobThatEndsInTimeIsBackfilled(t *testing.T) {
	w := alone(t)
	w.node("a", "dgx-h100:4")
	holder := w.run("holder", 2, timeLimit(3600))
	large := w.submit("large", 4)
	estimate := large.await("has an estimate", func(s status) bool { return s.EstimatedStartTime != nil }).EstimatedStartTime
	off := estimate.Sub(holder.status().StartTime.Add(time.Hour))
	w.expect(off.Abs() < 2*time.Minute, "the estimate is %s from the holder's limit", off)

	long := w.submit("long", 1, timeLimit(7200))
	long.awaitQueued("large")
	short := w.run("short", 1, timeLimit(600))
	long.staysQueued()
	holder.exit(0, exit{})
	short.exit(0, exit{})
	large.awaitCurrent()
	w.expect(len(recorded.podsEver(long.uid)) == 0, "the long job delayed the large one")
}

func TestAJobThatCanNeverFitOrIsOverItsQuotaHoldsBlocksAndEvictsNothing(t *testing.T) {
	w := alone(t)
	w.node("a", "dgx-h100")
	limited := w.neighbour()
	limited.quota(inventory.QuotaKey, "2")
	urgent := w.priority(100, corev1.PreemptLowerPriority)
	low := w.run("low", 4)
	w.submit("huge", 16, urgent).awaitQueued("16", "8")
	w.submit("wide", 8, workers(2), urgent).awaitQueued("empty cluster")
	limited.submit("greedy", 8, urgent).awaitQueued("quota", "2")
	w.stayUndisturbed(low, w.run("small", 4))
	w.expect(recorded.held(w.ns) == 8 && recorded.held(limited.ns) == 0, "a waiting job holds GPUs")
}

func TestAJobWaitsForItsNamespacesQuota(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	w.quota(inventory.QuotaKey, "3")
	first, second := w.run("first", 2), w.submit("second", 2)
	second.awaitQueued("quota", "3")
	first.exit(0, exit{})
	w.expect(second.awaitCurrent().Failures == 0, "the quota spent a retry")
}

func TestAWaitingJobSaysThatTheFreeGPUsAreOnNoSingleNode(t *testing.T) {
	w := parallel(t)
	w.run("one", 1, on(w.node("a", "dgx-h100:4")))
	w.run("two", 2, on(w.node("b", "dgx-h100:4")))
	w.submit("job", 4).awaitQueued("in total", "no single node", "3", w.nodes[0].Name)
}

func TestAWaitingJobNamesTheSelectorThatMatchesNothingAndTheModelsThatExist(t *testing.T) {
	w := alone(t)
	w.node("a", "dgx-a100:1")
	w.node("b", "dgx1-v100:1")
	w.submit("model", 1, selects(v1alpha1.GPUSelector{Models: []string{"A10"}})).awaitQueued("models A10", "A100-SXM4", "V100")
	w.submit("label", 1, podSpec(func(p *corev1.PodSpec) { p.NodeSelector["zone"] = "mars" })).awaitQueued("zone=mars", "A100-SXM4", "V100")
	w.submit("affinity", 1, podSpec(func(p *corev1.PodSpec) {
		p.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{selectsNode(&localcluster.Node{Name: "retired"})},
		}}}
	})).awaitQueued("affinity", "retired", "A100-SXM4")
}

func TestTheSelectorAndTheLinksPickTheGPUs(t *testing.T) {
	w := parallel(t)
	h100, v100, pcie := w.node("h100", "dgx-h100:2"), w.node("v100", "dgx1-v100"), w.node("pcie", "pcie-8")
	w.submit("mixed", 8, workers(2)).awaitQueued("one GPU model")
	w.submit("memory", 1, selects(v1alpha1.GPUSelector{MinMemory: new(resources("memory", "80Gi")["memory"])})).expectOn(h100)
	w.submit("model", 1, selects(v1alpha1.GPUSelector{Models: []string{"b200", "l40s"}})).expectOn(pcie)
	linked := w.submit("linked", 4, selects(v1alpha1.GPUSelector{NVLink: true}))
	linked.expectOn(v100)
	devices := linked.status().Workers[0].Devices
	for _, a := range devices {
		for _, b := range devices {
			w.expect(a == b || v100.Devices()[a.Index].LinkTo(int(b.Index)).NVLinks() > 0, "no NVLink joins %d and %d", a.Index, b.Index)
		}
	}
}

func TestASliceWithOnlyUUIDsAndIndicesIsEnough(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "")
	w.kubectl(fmt.Sprintf(`{"apiVersion":"resource.k8s.io/v1","kind":"ResourceSlice","metadata":{"name":%[1]q},"spec":{"driver":%[2]q,"nodeName":%[1]q,
		"pool":{"name":%[1]q,"generation":1,"resourceSliceCount":1},"devices":[{"name":"gpu-1a","attributes":{"uuid":{"string":"GPU-1A"},"index":{"int":5}}}]}}`,
		node.Name, inventory.Driver), "create", "-f-")
	defer func() {
		w.must(cluster.Kube.ResourceV1().ResourceSlices().Delete(w.ctx, node.Name, metav1.DeleteOptions{}))
	}()
	got := w.run("job", 1).status().Workers[0].Devices
	w.expect(slices.Equal(got, []v1alpha1.Device{{Index: 5, UUID: "GPU-1A"}}), "it got %v", got)
}

func TestANewNodeUnderAThousandWaitingJobsCausesNoStormOfStatusWrites(t *testing.T) {
	w := alone(t)
	w.node("a", "dgx-h100")
	jobs := w.submitMany(1000, func(int) change { return gpus(8) })
	count := func(match localcluster.Match) int { return len(proxy.Requests(match)) }
	settle := func(running int) {
		w.eventually("the jobs that fit run", func() bool { return recorded.held(w.ns) == 8*running })
		w.eventually("the writes have stopped", func() bool { before := count(w.writes); time.Sleep(2 * quiet); return count(w.writes) == before })
	}
	for _, j := range jobs {
		j.await("has a status", func(status) bool { return true })
	}
	settle(1)
	statuses := w.writesOf("update gpujobs/status")
	before := count(statuses)
	w.node("b", "dgx-h100")
	settle(2)
	w.expect(count(statuses)-before <= 50, "one node caused %d status writes", count(statuses)-before)
}
