package scheduler

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/internal/inventory"
)

func counted(n *Node) {
	n.Kind = inventory.Counted
	n.Object.Status.Allocatable[inventory.NVIDIAResource] = *resource.NewQuantity(int64(len(n.GPUs)), resource.DecimalSI)
	for i := range n.GPUs {
		n.GPUs[i].UUID, n.GPUs[i].Links = "", nil
	}
}

// runOtherPod runs a pod that is no job's on a counted node.
func (w *world) runOtherPod(name, node string, gpus int64, stays bool) {
	w.setHold(name, Hold{Namespace: "other", Node: node, Requests: Resources{inventory.NVIDIAResource: gpus}, Stays: stays})
}

func (w *world) wantTainted(nodes ...string) {
	w.Helper()
	if got := sets.List(w.NodesToTaint()); !slices.Equal(got, nodes) {
		w.Fatalf("the nodes to taint are %v, want %v", got, nodes)
	}
}

func TestOnlyNodesThatWillComeFreeAreReservedAndTainted(t *testing.T) {
	w := newWorld(t, box("a", 4, counted), box("b", 4, counted), box("exclusive", 2))
	w.runOtherPod("server", "a", 1, true)
	w.runOtherPod("batch", "b", 2, false)
	w.submit("large", 4)
	w.wantStarted()
	w.wantWait("large", ReasonFragmented, "3 are held by pods that are not GPUJobs")
	w.wantTainted("b")

	w.runOtherPod("batch", "b", 2, true)
	w.wantStarted()
	w.wantWait("large", ReasonHeldByOtherPods)
	w.wantTainted()
	w.run("small", 3)
}

func TestAGangIsToldWhenFreeGPUsDoNotGoTogether(t *testing.T) {
	for want, differs := range map[string]func(*Node){"not on one GPU model": ofA100, "not on one GPU model and kind of node": counted} {
		w := newWorld(t, box("a", 8), box("b", 8))
		w.run("holder", 8)
		w.setNode(box("c", 8, differs))
		w.submit("gang", 8, workers(2))
		w.wantStarted()
		w.wantWait("gang", ReasonInsufficientGPUs, "there is room for 1 of the 2", want)
	}
}

func TestAWorkerLosesARaceOnlyToAnotherPod(t *testing.T) {
	w := newWorld(t, box("a", 4, counted))
	w.setHold("worker", Hold{Job: "job", Namespace: "lab", Node: "a", Requests: Resources{inventory.NVIDIAResource: 3}, Unbound: true})
	lost := func(want ...string) {
		t.Helper()
		if got := w.TakenNodes("job"); !slices.Equal(got, want) {
			t.Fatalf("it has lost %v, want %v", got, want)
		}
	}
	w.runOtherPod("fits", "a", 1, false)
	lost()
	w.runOtherPod("winner", "a", 1, false)
	lost("a")

	w.removeHold("winner")
	restarting := box("a", 4, counted)
	delete(restarting.Object.Status.Allocatable, inventory.NVIDIAResource)
	w.setNode(restarting)
	lost()
}

// Whatever comes and goes, and whoever is preempted, the ready grants fit beside all that is on the node.
func TestCountedNodesAreNeverOverfilled(t *testing.T) {
	ready := 0
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorld(t, box("a", 8, counted), box("b", 4, counted))
		used := func(node string) (gpus int) {
			for _, h := range w.holds {
				if h.Node == node {
					gpus += int(h.Requests[inventory.NVIDIAResource])
				}
			}
			return gpus
		}
		for step := range 60 {
			node, gpus := []string{"a", "b"}[random.IntN(2)], 1+random.IntN(4)
			switch runs := sorted(w.runs); random.IntN(5) {
			case 0, 1:
				w.submit(numbered("j", step), gpus, workers(1+random.IntN(2)), urgent(random.Int32N(3)))
			case 2:
				if used(node)+gpus <= len(w.nodes[node].GPUs) {
					w.runOtherPod(fmt.Sprint("other", step%4), node, int64(gpus), random.IntN(3) == 0)
				}
			case 3:
				w.removeHold(fmt.Sprint("other", random.IntN(4)))
			case 4:
				if len(runs) > 0 {
					w.end(runs[random.IntN(len(runs))])
				}
			}
			w.wait(time.Minute)
			w.pass()
			for _, id := range sorted(w.waiting) {
				if state := w.Grant(id).State; state == Broken {
					w.Release(id)
				} else if state == Ready {
					ready++
					w.launch(id)
				}
			}
			for name, n := range w.nodes {
				if used(name) > len(n.GPUs) {
					t.Fatalf("seed %d, step %d: %d GPUs of %s are in use", seed, step, used(name), name)
				}
			}
		}
	}
	if ready < 500 {
		t.Errorf("only %d jobs started", ready)
	}
}

// submitOnAnyKind counts the GPUs under the key of each kind of node, as the controller does.
func (w *world) submitOnAnyKind(id JobID, gpus int) {
	j := w.spec(id, gpus)
	j.Usage = Usage{}
	for kind := range inventory.NumKinds {
		j.Usage.ByKind[kind] = Resources{kind.QuotaKey(): int64(gpus)}
	}
	w.enqueue(j)
}

func TestAQuotaKeyClosesOnlyItsKindOfNode(t *testing.T) {
	w := newWorld(t, box("counted", 4, counted), box("exclusive", 8))
	w.setQuota("lab", gpuLimit(2))
	w.submitOnAnyKind("first", 4)
	w.wantStarted("first")
	w.wantAt(w.slots["first"], "counted[]")
	w.submitOnAnyKind("second", 4)
	w.wantStarted()
	w.wantWait("second", ReasonInsufficientGPUs, "quota keeps it off exclusive nodes")
	w.submitOnAnyKind("third", 2)
	w.wantStarted("third")
	w.wantAt(w.slots["third"], "exclusive[0 1]")
}

func (w *world) wantScaleUps(maxGPUs int, paused []JobID, want ...JobID) []ScaleUp {
	w.Helper()
	w.pass()
	scaleUps := w.ScaleUps(maxGPUs, func(id JobID) bool { return slices.Contains(paused, id) })
	var got []JobID
	for _, s := range scaleUps {
		got = append(got, s.Job)
	}
	if !slices.Equal(got, want) {
		w.Fatalf("nodes are asked for %v, want %v", got, want)
	}
	return scaleUps
}

func TestScaleUpsKeepToTheQueuesOrderAndTheCap(t *testing.T) {
	w := newWorld(t)
	w.submit("huge", 8, workers(4))
	w.submit("a1", 4)
	w.submit("a2", 4)
	w.submit("a3", 8)
	w.submit("a4", 1)
	w.wantScaleUps(12, nil, "a1", "a2")
	w.wantScaleUps(12, []JobID{"a1"}, "a2", "a3")

	// Jobs that have timed out still count against their namespace, so the newcomer is first.
	w.submit("b1", 4, in("b"))
	w.wantScaleUps(8, nil, "a1", "b1")
	w.wantScaleUps(4, []JobID{"a1"}, "b1")
}

func TestScaleUpsTogetherKeepToTheQuota(t *testing.T) {
	w := newWorld(t)
	w.setQuota("lab", cpuLimit(10))
	for i := range 3 {
		w.submit(numbered("j", i), 1, cpus(4))
	}
	w.wantScaleUps(64, nil, "j0", "j1")
}

func TestNoScaleUpForAJobThatNewNodesMightNotStart(t *testing.T) {
	w := newWorld(t)
	oneNodeVolume := func(j *Job) { j.Demand[0].OneNodeVolumes = []string{"data"} }
	w.submit("unchecked", 1, func(j *Job) { j.SureToStart = false })
	w.submit("nvlink", 2, func(j *Job) { j.Demand[0].Selector.NVLink = true })
	w.submit("rack", 1, workers(2), within("leaf"))
	w.submit("named", 1, on("gone"))
	w.submit("affinity", 1, near("db", corev1.LabelHostname))
	w.submit("unknown-model", 1, models("H100"))
	w.submit("gang-with-disk", 1, workers(2), oneNodeVolume)
	w.submit("disk", 1, oneNodeVolume)
	w.submit("port", 1, workers(2), hostPort(80))
	w.wantScaleUps(64, nil, "disk", "port")
	for id := range w.waiting {
		if why := w.WhyNoScaleUp(id, 64); (why == "") != slices.Contains([]JobID{"unchecked", "disk", "port"}, id) {
			t.Errorf("%s is told %q", id, why)
		}
	}
}

func TestAScaleUpAsksForNodesLikeOneThatSuits(t *testing.T) {
	const key = corev1.LabelInstanceTypeStable
	w := newWorld(t, box("0", 8, counted, cordoned, labelled(key, "sliced"), labelled("nvidia.com/gpu.replicas", "2")),
		box("a", 1, counted, labelled(key, "small")), box("b", 4, counted, ofA100, labelled(key, "old")), box("c", 4, counted, labelled(key, "new")))
	w.run("edited", 4, models("A100"))
	w.runOtherPod("other", "c", 4, false)
	w.submit("edited", 4, workers(3))
	w.submit("model", 2, models("H100"))
	w.submit("any", 2)
	for i, s := range w.wantScaleUps(64, nil, "edited", "model", "any") {
		if got, want := fmt.Sprint(s.PodSet.Workers, s.PodSet.NodeSelector[key]), []string{"2old", "1new", "1"}[i]; got != want {
			t.Errorf("%s asks for %s, want %s", s.Job, got, want)
		}
	}
}

func TestPodsWithNoGPUsThatEndCannotStarveAJobOnASharedNode(t *testing.T) {
	w := newWorld(t)
	// The pod is heard of before its node.
	batch := Hold{Namespace: "other", Node: "a", Requests: Resources{"cpu": 40_000}}
	w.setHold("batch", batch)
	w.setNode(box("a", 4, counted))
	w.submit("job", 1, cpus(32))
	w.wantStarted()
	w.wantWait("job", ReasonInsufficientResources)
	w.wantTainted("a")

	batch.Stays = true
	w.setHold("batch", batch)
	w.wantStarted()
	w.wantWait("job", ReasonTooLarge)
	w.wantTainted()
}

func TestADiagnosisBlamesTheQuotaOnlyForTheNodesThatItCloses(t *testing.T) {
	w := newWorld(t, box("counted", 8, counted), box("exclusive", 8))
	w.runOtherPod("server", "counted", 2, true)
	w.setQuota("lab", gpuLimit(0))
	w.submitOnAnyKind("job", 8)
	w.wantStarted()
	d := w.Diagnose("job", w.now)
	if got := fmt.Sprint(d.Nodes[0].Lacks, "|", d.Nodes[1].Lacks, "|", d.Advice); got != "has 6 of the 8 GPUs free, and 2 are held by pods that are not GPUJobs|"+
		"is closed to it by the namespace's quota on "+inventory.QuotaKey+"|[Ask an admin to raise the quota gpus, under the key "+inventory.QuotaKey+", from 0 to 8 GPUs.]" {
		t.Error(got)
	}
	w.wantWait("job", ReasonQuotaExceeded)
}
