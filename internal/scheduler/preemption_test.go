package scheduler

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestPreemptionLosesTheLeastWorkAndTakesNoMoreThanNeeded(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.run("old", 8)
	w.run("older-half", 4)
	w.wait(10 * time.Hour)
	w.run("young", 3)
	w.wait(time.Hour)
	w.run("youngest", 1)
	w.submit("job", 3, urgent(1))
	notified := w.pass()
	w.wantVictims("young")
	if by, _ := w.Preemptor("young"); by.ID != "job" || !slices.Contains(notified, "young") {
		t.Errorf("the victim is told of %q, and %v are notified", by.ID, notified)
	}
}

func TestOneWorkerEvictsWhatBruteForceWould(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorld(t, box("a", 8), box("b", 8))
		for i := range 14 {
			w.submit(numbered("j", i), 1+random.IntN(3), cpus(random.Int64N(20)))
			if w.step() == nil {
				w.dequeue(numbered("j", i))
			}
			w.wait(time.Duration(random.IntN(1000)) * time.Second)
		}
		gpus, cores := 1+random.IntN(8), random.Int64N(60)
		loss := func(id JobID) float64 {
			return (w.now.Sub(w.runs[id].Started).Seconds() + 1) * float64(len(w.slots[id][0].GPUs))
		}
		least := 1e18
		for _, node := range []string{"a", "b"} {
			ids := slices.DeleteFunc(sorted(w.runs), func(id JobID) bool { return w.slots[id][0].Node != node })
			for kept := range uint(1) << len(ids) {
				freeGPUs, freeCPU, lost := 8, int64(64_000), 0.0
				for i, id := range ids {
					if kept>>i&1 == 0 {
						lost += loss(id)
					} else {
						freeGPUs, freeCPU = freeGPUs-len(w.slots[id][0].GPUs), freeCPU-w.holds["pod/"+string(id)+"/0"].Requests["cpu"]
					}
				}
				if freeGPUs >= gpus && freeCPU >= cores*1000 {
					least = min(least, lost)
				}
			}
		}
		w.submit("job", gpus, cpus(cores), urgent(1))
		w.pass()
		lost := 0.0
		for _, id := range w.victims() {
			lost += loss(id)
		}
		if lost != least || w.Grant("job").State == NoGrant {
			t.Errorf("seed %d: %v lose %v GPU-seconds, and the least is %v", seed, w.victims(), lost, least)
		}
	}
}

func TestOneWideVictimIsTakenWhereItIsCheaperThanSeveral(t *testing.T) {
	w := newWorld(t, boxes(4)...)
	w.run("one", 8)
	w.run("two", 8)
	w.wait(20 * time.Minute)
	w.run("wide", 8, workers(2))
	w.wait(40 * time.Minute)
	w.submit("job", 8, workers(2), urgent(1))
	w.pass()
	w.wantVictims("wide")
}

func TestNobodyIsEvictedInVain(t *testing.T) {
	for name, options := range map[string][]option{
		"the room would still be short":     {urgent(5), workers(2)},
		"a run of equal priority is in it":  {urgent(5), on("b")},
		"the job may not preempt":           {priority(5)},
		"the job is of no higher priority":  {urgent(0)},
		"the CPU is held by a pod not ours": {urgent(5), cpus(40)},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, box("a", 8), box("b", 8))
			w.setHold("pod", Hold{Node: "a", Requests: Resources{"cpu": 30_000}})
			w.run("low", 8)
			w.run("low-too", 7)
			w.run("equal", 1, priority(5))
			w.submit("job", 8, options...)
			w.wantStarted()
			w.wantVictims()
			w.wantGrant("job", NoGrant)
		})
	}
}

func TestPreemptionStartsOnceItIsAllowedAndTheVictimRuns(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.submit("low", 8)
	w.pass()
	w.submit("job", 8, priority(1))
	w.pass()
	w.submit("job", 8, urgent(1))
	w.pass()
	w.wantGrant("job", NoGrant)
	w.launch("low")
	w.step()
	w.wantVictims("low")
}

func TestVictimsThatEndAtDifferentTimesLeaveTheirGPUsToThePreemptor(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.run("bystander", 8)
	w.wait(time.Hour)
	w.run("quick", 4)
	w.run("slow", 4)
	w.submit("job", 8, urgent(1))
	w.wantStarted()
	w.wantVictims("quick", "slow")
	w.stop("quick")
	w.stop("slow")
	w.submit("quick", 4)
	w.wantStarted()
	w.end("quick")
	w.submit("small", 1, limit(time.Second))
	w.wantStarted()
	w.wantVictims("slow")
	if !w.wantGrant("job", Pending, "other jobs' workers").Others {
		t.Error("a victim is still in the room")
	}
	w.end("slow")
	w.wantStarted("job")
	w.wantVictims()
}

func TestRoomThatIsComingFreeIsUsedBeforeAnyoneIsEvicted(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.run("young", 8)
	w.run("stopping", 8, priority(9))
	w.stop("stopping")
	w.submit("ordinary", 8)
	w.wantStarted()
	w.wantGrant("ordinary", NoGrant)
	w.submit("job", 8, urgent(1))
	w.wantStarted()
	w.wantVictims()
	w.wantGrant("job", Pending)
	// The run's end is often reported before its claim is freed.
	w.EndRun("stopping", w.now, false)
	w.wantGrant("job", Pending)
}

func TestFreeRoomIsTakenBeforeRoomThatIsComingFree(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.run("stopping", 8)
	w.stop("stopping")
	w.run("job", 8, urgent(1))
}

func TestTwoPreemptorsShareOneVictim(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.run("bystander", 8)
	w.wait(time.Hour)
	w.run("victim", 8)
	w.submit("one", 4, urgent(1))
	w.submit("two", 4, urgent(1))
	w.wantStarted()
	w.wantVictims("victim")
	w.stop("victim")
	w.end("victim")
	w.wantStarted("one", "two")
}

func TestAVictimIsSparedWhenItsRoomIsNoLongerWanted(t *testing.T) {
	for name, change := range map[string]func(*world){
		"the preemptor is deleted":    func(w *world) { w.dequeue("job") },
		"the node goes bad":           func(w *world) { w.setNode(box("a", 8, faulty(0))) },
		"the preemptor's pod is bad":  func(w *world) { w.submit("job", 8, priority(1)) },
		"the preemptor no longer fit": func(w *world) { w.submit("job", 16, urgent(1)) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, box("a", 8))
			w.run("victim", 8)
			w.submit("job", 8, urgent(1))
			w.pass()
			w.wantVictims("victim")
			change(w)
			w.wantVictims()
		})
	}
}

func TestARestoredPreemptorHasTheSameVictimsInAnyOrder(t *testing.T) {
	old := newWorld(t, box("a", 8))
	old.run("bystander", 4)
	old.wait(time.Hour)
	old.run("victim", 4)
	old.submit("job", 4, urgent(1))
	old.pass()
	for seed := range uint64(20) {
		w := newWorld(t)
		steps := []func(){
			func() { w.setNode(box("a", 8)) },
			func() { w.Restore(old.waiting["job"], old.Grant("job")) },
		}
		for _, key := range sorted(old.holds) {
			steps = append(steps, func() { w.setHold(key, old.holds[key]) })
		}
		for _, id := range sorted(old.runs) {
			steps = append(steps, func() { w.setRun(old.runs[id]) })
		}
		for _, i := range rand.New(rand.NewPCG(seed, 0)).Perm(len(steps)) {
			steps[i]()
		}
		w.pass()
		w.wantVictims("victim")
		w.wantGrant("job", Pending)
	}
}

func TestAnEditedPreemptorIsToldWhenOnlyItsOwnWorkersRemain(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.run("job", 4, urgent(1))
	w.run("victim", 4)
	w.submit("job", 8, urgent(1))
	w.pass()
	if !w.wantGrant("job", Pending).Others {
		t.Error("the victim is still in the room")
	}
	w.stop("victim")
	w.end("victim")
	if !slices.Contains(w.pass(), "job") || w.wantGrant("job", Pending).Others {
		t.Error("the job was not told that the victim has gone")
	}
}

func TestAShortPreemptorPassesABlockedOneLikeItToAReservedNode(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.run("low", 2, limit(time.Hour))
	w.run("high", 6, priority(5), limit(time.Hour))
	w.submit("big", 8, priority(2))
	w.submit("long", 2, urgent(1), limit(2*time.Hour))
	w.submit("short", 2, urgent(1), limit(time.Minute))
	w.pass()
	w.wantGrant("long", NoGrant)
	w.wantGrant("short", Pending)
	w.wantVictims("low")
}

func TestAPreemptorTakesRoomThatComesFreeWhileItsVictimsStop(t *testing.T) {
	w := newWorld(t, boxes(2)...)
	w.run("peer", 8, priority(1))
	w.run("slow", 4)
	w.run("spared", 4)
	w.submit("urgent", 8, urgent(1))
	w.submit("younger", 8)
	w.wantStarted()
	w.stop("slow")
	w.end("peer")
	w.wantStarted("urgent")
	w.wantVictims()
}

func TestAJobThatABudgetProtectsIsTheLastVictim(t *testing.T) {
	w := newWorld(t, boxes(2)...)
	w.run("spare", 8)
	w.wait(1000 * time.Hour)
	w.run("guarded", 8)
	r := w.runs["guarded"]
	r.ViolatesPDB = true
	w.setRun(r)
	w.submit("urgent", 8, urgent(1))
	w.wantStarted()
	w.wantVictims("spare")
	w.submit("another", 8, urgent(1))
	w.wantStarted()
	w.wantVictims("guarded", "spare")
}

func TestNobodyIsEvictedBesideRoomThatCameFreeInAPause(t *testing.T) {
	w := newWorld(t, boxes(2)...)
	w.run("low", 8, on("n0000"))
	w.setHold("web", Hold{Node: "n0001", Requests: Resources{"cpu": 1000}})
	w.submit("urgent", 8, urgent(1))
	w.PassWithPauses(w.now, func() { w.RemoveHold("web") })
	w.wantVictims()
	w.wantStarted("urgent")
}
