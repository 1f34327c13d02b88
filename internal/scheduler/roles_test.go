package scheduler

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/inventory"
)

func zone(name string) func(*Node) { return labelled(corev1.LabelTopologyZone, name) }

func TestWhereRolesGo(t *testing.T) {
	counted := func(n *Node) { n.Kind = inventory.Counted }
	for name, tc := range map[string]struct {
		nodes   []Node
		gpus    int
		options []option
		want    string
	}{
		"a launcher keeps off GPU nodes": {
			[]Node{box("a", 8), box("cpu", 0)}, 0, []option{role("w", 4, workers(2))}, "cpu[] a[0 1 2 3] a[4 5 6 7]"},
		"a launcher takes a GPU node if it must": {
			[]Node{box("a", 2), box("cpu", 0, cordoned)}, 0, []option{role("w", 2)}, "a[] a[0 1]"},
		"a role that takes any model leaves the scarce one to another": {
			[]Node{box("a", 4), box("b", 8, ofA100)}, 4, []option{role("w", 2, models("H100"))}, "b[0 1 2 3] a[0 1]"},
		"roles share one zone if they can": {
			[]Node{box("a", 2, zone("east")), box("b", 4, zone("west")), box("c", 4, zone("west")), box("d", 1, zone("east"))}, 2, []option{role("w", 4)}, "c[0 1] b[0 1 2 3]"},
		"within leaves out pods without GPUs": {
			[]Node{box("a", 4, zone("east")), box("cpu", 0, zone("west"))}, 2, []option{within("zone"), role("w", 2), role("data", 0)}, "a[0 1] a[2 3] cpu[]"},
		"a host port keeps roles apart": {
			[]Node{box("a", 4), box("b", 8)}, 1, []option{hostPort(80), role("w", 1, hostPort(80))}, "a[0] b[0]"},
		"a role may follow a smaller one by its affinity": {
			[]Node{box("a", 2), box("b", 8)}, 0, []option{app("head"), on("b"), role("w", 2, near("head", corev1.LabelHostname))}, "b[] b[0 1]"},
		"all GPUs are on one kind of node": {
			[]Node{box("a", 2), box("b", 2, counted)}, 2, []option{role("w", 2)}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, tc.nodes...)
			w.submit("job", tc.gpus, tc.options...)
			w.pass()
			w.wantAt(w.Grant("job").Slots, tc.want)
		})
	}
}

func TestAJobWithRolesSaysWhichHasNoRoom(t *testing.T) {
	w := newWorld(t, box("a", 8), box("cpu", 0))
	w.run("busy", 4)
	w.submit("together", 4, role("w", 4))
	w.submit("model", 1, role("w", 1, models("A100")))
	w.submit("huge", 0, cpus(100), role("w", 1))
	w.submit("never", 8, role("w", 1))
	w.wantStarted()
	w.wantWait("together", ReasonInsufficientGPUs, "needs 4 GPUs on one node for main, 4 GPUs on one node for w", "not for all at once")
	w.wantWait("model", ReasonNoMatchingNode, "for w, no GPU node matches")
	w.wantWait("huge", ReasonTooLarge, "1 worker without GPUs for main", "requests 100 cpu, and the most left is 64")
	w.wantWait("never", ReasonTooLarge, "even the empty cluster")
	if d := w.Diagnose("huge", w.now); d.Role != "main" || len(d.Nodes) != 2 || !slices.Contains(d.Advice, "Lower the CPU, memory or other requests for main: it would then fit once GPUs are free.") {
		t.Errorf("got %+v", d)
	}
}

func TestAJobWhoseRolesRepelEachOtherHoldsUpNoneWithOtherLabels(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.submit("repelled", 1, awayFrom("head", corev1.LabelHostname), role("w", 1, app("head")))
	w.submit("alike", 1, awayFrom("head", corev1.LabelHostname), role("w", 1, app("other")))
	w.wantStarted("alike")
}

func TestAJobWithRolesReservesForAllAndGetsAnEstimate(t *testing.T) {
	w := newWorld(t, box("h", 8), box("a", 8, ofA100), box("cpu", 0))
	w.run("first", 4, models("H100"), limit(time.Hour))
	w.run("second", 4, models("A100"), limit(2*time.Hour))
	w.submit("rl", 0, role("train", 8, models("H100")), role("rollout", 8, models("A100")))
	w.submit("long", 1, limit(3*time.Hour))
	w.submit("short", 1, limit(time.Hour))
	w.wantStarted("short")
	wait := w.wantWait("rl", ReasonInsufficientGPUs, "for train, ")
	if !wait.EstimatedStart.Equal(w.now.Add(2*time.Hour)) || !slices.Equal(wait.ReservedNodes, []string{"a", "cpu", "h"}) {
		t.Errorf("got %+v", wait)
	}
	w.end("short")
	w.end("first")
	w.wantStarted()
	w.end("second")
	w.wantStarted("rl")
}

func TestALauncherDoesNotPutItsJobBehindOneForOtherGPUs(t *testing.T) {
	w := newWorld(t, box("h", 8), box("a", 8, ofA100))
	w.run("h", 4, models("H100"))
	w.run("a", 4, models("A100"))
	w.submit("ahead", 8, models("H100"))
	w.submit("mpi", 0, role("w", 8, models("A100")))
	w.submit("small", 1, models("A100"))
	w.wantStarted()
	w.wantWait("small", ReasonReserved, "mpi")
}

func TestAJobWithRolesEvictsOnlyWhatItNeedsAndACPUStepNobody(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8, ofA100))
	for i := range 8 {
		w.run(numbered("low", i), 2, cpus(16))
		w.wait(time.Minute)
	}
	w.submit("step", 0, cpus(1), urgent(9))
	w.submit("urgent", 2, models("H100"), urgent(5), role("w", 4, models("A100")), role("data", 0, cpus(1)))
	w.wantStarted()
	w.wantVictims()
	w.wantWait("urgent", ReasonInsufficientResources, "for data, ")

	w.setNode(box("cpu", 0))
	w.wantStarted("step")
	w.wantVictims("low3", "low6", "low7")
}

func TestAGuaranteeCountsEachRoleUnderItsModel(t *testing.T) {
	w := newWorld(t, box("h", 8), box("a", 8, ofA100))
	w.setTeam("red", &Team{Guaranteed: []Guarantee{{2, "H100"}, {4, "A100"}}})
	w.run("borrower", 8, in("blue"), role("w", 8))
	w.run("step", 0, in("red"))
	w.wait(time.Hour)
	w.submit("rl", 2, in("red"), role("w", 4))
	w.wantStarted()
	w.wantVictims("borrower")
	w.stop("borrower")
	w.end("borrower")
	w.wantStarted("rl")
	w.wantAt(w.slots["rl"], "h[0 1] a[0 1 2 3]")
	if !w.BorrowStatus("rl").ReclaimableAt.IsZero() || w.BorrowStatus("step").ReclaimableAt.IsZero() {
		t.Errorf("rl is %+v, and step %+v", w.BorrowStatus("rl"), w.BorrowStatus("step"))
	}
}

// fitsSomehow tries every model for every set, and every node for every worker.
func fitsSomehow(free []int, modelOf []string, sets []*PodSet, chosen map[*PodSet]string) bool {
	if len(sets) == 0 {
		return true
	}
	set := sets[0]
	before := chosen[set]
	for n, model := range modelOf {
		if free[n] >= set.GPUs && (before == "" || before == model) && (set.Selector.Models == nil || model == h100) {
			left := slices.Clone(free)
			if left[n], chosen[set] = left[n]-set.GPUs, model; fitsSomehow(left, modelOf, sets[1:], chosen) {
				return true
			}
		}
	}
	chosen[set] = before
	return false
}

func TestRolesArePlacedNearlyWheneverThatIsPossible(t *testing.T) {
	random, possible, missed := rand.New(rand.NewPCG(1, 0)), 0, 0
	for range 2000 {
		w := newWorld(t)
		var free []int
		var modelOf []string
		for n := range 4 {
			node := box(fmt.Sprint("n", n), 1+random.IntN(8), []func(*Node){zone("z"), zone("z"), ofA100}[random.IntN(3)])
			w.setNode(node)
			free, modelOf = append(free, len(node.GPUs)), append(modelOf, node.GPUs[0].Model)
		}
		shape := func() []option {
			return []option{workers(1 + random.IntN(3)), []option{priority(0), priority(0), models("H100")}[random.IntN(3)]}
		}
		options := shape()
		for i := range 1 + random.IntN(2) {
			options = append(options, role(fmt.Sprint("r", i), 1+random.IntN(4), shape()...))
		}
		w.submit("job", 1+random.IntN(4), options...)
		fits := fitsSomehow(free, modelOf, setsByRank(w.waiting["job"]), map[*PodSet]string{})
		switch started := len(w.step()) > 0; {
		case started && !fits:
			t.Fatalf("%v was placed on %v", w.waiting["job"].Demand, free)
		case fits:
			if possible++; !started {
				missed++
			}
		}
	}
	if t.Logf("%d of %d possible placements were missed", missed, possible); missed*100 > possible {
		t.Fail()
	}
}

func TestJobsWithoutGPUsLeaveReservationsToOthers(t *testing.T) {
	w := newWorld(t, box("gpus", 8))
	for i := range maxReservations {
		node := fmt.Sprint("cpu", i)
		w.setNode(box(node, 0))
		w.run(numbered("running", i), 0, on(node), cpus(60))
	}
	w.run("small", 1)
	for i := range maxReservations {
		w.submit(numbered("blocked", i), 0, on(fmt.Sprint("cpu", i)), cpus(60))
	}
	w.submit("large", 8)
	w.submit("later", 1)
	w.wantStarted()
}
