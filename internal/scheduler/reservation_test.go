package scheduler

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// stream keeps the queue full of small jobs, and ends each run when its time is up.
type stream struct {
	*world
	options []option
	lasts   func() time.Duration
	ends    map[JobID]time.Time
	sent    int
}

// advance runs to the next event, and reports whether the job has started.
func (s *stream) advance(job JobID) bool {
	for len(s.waiting) < 20 {
		s.sent++
		s.submit(numbered("small", s.sent), 1, s.options...)
	}
	for _, id := range s.step() {
		if id == job {
			return true
		}
		s.ends[id] = s.now.Add(s.lasts())
	}
	next := s.last.Next
	for _, end := range s.ends {
		if next.IsZero() || end.Before(next) {
			next = end
		}
	}
	s.now = next
	for _, id := range sorted(s.ends) {
		if !s.ends[id].After(s.now) {
			s.end(id)
			delete(s.ends, id)
		}
	}
	return false
}

func TestABigJobBehindAnEndlessStreamStartsInBoundedTime(t *testing.T) {
	for _, unit := range []time.Duration{time.Second, time.Hour} {
		for seed := range uint64(8) {
			random := rand.New(rand.NewPCG(seed, 0))
			longest := 10 * unit
			w := newWorld(t, boxes(3)...)
			// The big job's namespace holds more than the stream's ever can.
			for i := range 30 {
				w.setHold(string(numbered("idle", i)), Hold{Job: "idle", Namespace: "lab", Node: "elsewhere", GPUs: []string{string(numbered("gpu", i))}})
			}
			s := &stream{world: w, options: []option{in("sweep")}, ends: map[JobID]time.Time{}, lasts: func() time.Duration {
				// Most are short, so that the estimate for the rest is wrong.
				if random.IntN(12) > 0 {
					return unit/2 + time.Duration(random.Int64N(int64(unit)))
				}
				return longest
			}}
			if seed%2 == 1 {
				s.options = append(s.options, limit(longest))
			}
			for s.now.Sub(epoch) < 2*longest {
				s.advance("")
			}
			// The stream pauses, so that the big job is for once the first to be blocked.
			for _, id := range sorted(s.waiting) {
				s.dequeue(id)
			}
			s.submit("big", 8, workers(1+int(seed/4)))
			s.pass()
			for submitted := s.now; !s.advance("big"); {
				if s.now.Sub(submitted) > 5*longest {
					t.Fatalf("seed %d: the big job still waits after %v", seed, s.now.Sub(submitted))
				}
			}
		}
	}
}

func TestAJobWithAReservationLeavesANodeWhoseLastJobNeverEnds(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	s := &stream{world: w, ends: map[JobID]time.Time{}}
	s.lasts = func() time.Duration { return time.Hour + time.Duration(s.sent%8)*time.Minute }
	for i := range 8 {
		w.run(numbered("old", i), 1, on("b"))
		s.ends[numbered("old", i)] = epoch.Add(time.Hour + time.Duration(i)*7*time.Minute)
	}
	w.wait(50 * time.Minute)
	w.run("notebook", 1)
	w.submit("big", 8)
	for !s.advance("big") {
		if w.now.Sub(epoch) > 12*time.Hour {
			t.Fatal("the big job still waits for the notebook")
		}
	}
}

func TestABlockedJobTakesTheNodeThatFreesSoonestAndShortJobsUseItMeanwhile(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.run("late", 6, limit(9*time.Hour))
	w.run("soon", 4, limit(2*time.Hour))
	w.submit("big", 8)
	w.submit("long", 3, limit(3*time.Hour))
	w.submit("unknown", 3)
	w.submit("short", 3, limit(2*time.Hour))
	w.submit("elsewhere", 2)
	w.wantStarted("short", "elsewhere")
	w.wantAt(append(w.slots["short"], w.slots["elsewhere"]...), "b[4 5 6] a[6 7]")
	if wait := w.wantWait("big", ReasonInsufficientGPUs); !wait.EstimatedStart.Equal(epoch.Add(2 * time.Hour)) {
		t.Errorf("the blocked job is to start at %v", wait.EstimatedStart)
	}
	w.wait(time.Hour)
	w.end("short")
	w.wantStarted()
	w.wantWait("long", ReasonReserved)
	w.wantWait("unknown", ReasonReserved)
	w.end("soon")
	w.wantStarted("big")
}

func TestWhatTheBlockedJobWillNotNeedIsNotHeld(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.run("running", 4, limit(time.Hour))
	w.submit("blocked", 5, cpus(40))
	w.submit("hungry", 1, cpus(30))
	w.submit("one", 1, cpus(20))
	w.submit("two", 1, cpus(20))
	w.submit("wide", 3)
	w.submit("three", 2)
	w.wantStarted("one", "three")
	w.end("running")
	w.wantStarted("blocked")
}

func TestAnEstimateIsNotRiskedOnAReservedNodeWhileOthersHaveRoom(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.run("sample", 1)
	w.wait(time.Minute)
	w.end("sample")
	w.run("soon", 6, limit(time.Hour))
	w.run("late", 4, limit(9*time.Hour))
	w.submit("big", 8)
	w.run("estimateed", 1)
	w.wantAt(w.slots["estimateed"], "b[4]")
}

func TestAJobWithNoLimitBackfillsOnAnEstimateFromRecentJobs(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.run("long-sample", 4)
	w.wait(10 * time.Hour)
	w.end("long-sample")
	w.run("running", 4)
	w.run("sample", 1)
	w.run("stopped", 2)
	w.submit("big", 8)
	w.submit("like-stopped", 2)
	w.submit("like-sample", 1)
	w.wantStarted()
	w.wait(time.Hour)
	w.end("sample")
	w.stop("stopped")
	w.end("stopped")
	w.wantStarted("like-sample")
	w.submit("too-long", 3)
	w.wantStarted()
}

func TestJobsThatOutstayTheirEstimatesCannotKeepLettingMoreIn(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.run("running", 4)
	w.wait(2 * time.Hour)
	w.run("sample", 1)
	w.wait(time.Minute)
	w.end("sample")
	w.submit("big", 8)
	w.run("outstays", 1)
	w.wait(2 * time.Hour)
	w.end("running")
	// The blocked job is overdue, but a job from before then is still in its way.
	w.wait(100 * time.Hour)
	w.run("outstays-too", 1)
	w.wait(100 * time.Hour)
	w.stop("outstays")
	w.end("outstays")
	w.submit("next", 1)
	w.wantStarted()
	w.end("outstays-too")
	w.wantStarted("big")
}

func TestAHigherPriorityPassesAReservationAndTheBlockedJobKeepsItsTurn(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 1))
	w.run("notebook", 1)
	w.run("running", 4)
	w.submit("blocked", 8)
	w.wantStarted()
	w.run("important", 2, priority(1))
	w.submit("important-too", 8, priority(1))
	w.submit("modest", 8, in("modest"))
	w.end("running")
	w.end("important")
	w.wantStarted("important-too")
	w.end("important-too")
	w.wantStarted("blocked")
}

func TestJobsBlockedOnDifferentModelsEachHoldNodes(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8, ofA100))
	w.run("on-h100", 4, models("H100"))
	w.run("on-a100", 4, models("A100"))
	w.submit("big-h100", 8, models("H100"))
	w.submit("big-a100", 8, models("A100"))
	w.submit("small", 1)
	w.wantStarted()
	w.end("on-a100")
	w.wantStarted("big-a100")
}

func TestLaterJobsCannotPushAJobWithAReservationOverItsQuota(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 2))
	w.setQuota("lab", gpuLimit(8))
	w.run("running", 4, in("other"))
	w.submit("big", 8)
	w.submit("small", 1)
	w.wantStarted()
	w.wantWait("small", ReasonReserved, "quota of 8")
	w.end("running")
	w.wantStarted("big")
}

func TestAJobWithAReservationThatLeavesOrCanNoLongerFitHoldsNothing(t *testing.T) {
	for name, change := range map[string]func(*world){
		"deleted":        func(w *world) { w.dequeue("big") },
		"over quota":     func(w *world) { w.setQuota("lab", gpuLimit(7)) },
		"a GPU has died": func(w *world) { w.setNode(box("a", 8, faulty(7))) },
		"edited to grow": func(w *world) { w.submit("big", 16) },
		"a pod has moved": func(w *world) {
			w.setHold("pod", Hold{Node: "a", Requests: Resources{"cpu": 60_000}})
			w.now = w.last.Next
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, box("a", 8))
			w.run("running", 4)
			w.submit("big", 8, cpus(32))
			w.submit("small", 1)
			w.wantStarted()
			change(w)
			w.wantStarted("small")
		})
	}
}

func TestShortJobsOfMixedSizesKeepTheClusterBusy(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	w, lasts, ends := newWorld(t, boxes(8)...), map[JobID]time.Duration{}, map[JobID]time.Time{}
	var work time.Duration
	for i := range 400 {
		id, gpus := numbered("j", i), []int{1, 1, 1, 1, 1, 2, 2, 4, 4, 8}[random.IntN(10)]
		lasts[id] = time.Second + time.Duration(random.Int64N(int64(2*time.Second)))
		work += lasts[id] * time.Duration(gpus)
		w.submit(id, gpus)
	}
	for ; len(w.waiting)+len(w.runs) > 0; w.wait(10 * time.Millisecond) {
		for _, id := range sorted(w.runs) {
			if !ends[id].After(w.now) {
				w.end(id)
			}
		}
		for _, id := range w.step() {
			ends[id] = w.now.Add(lasts[id])
		}
	}
	if took, ideal := w.now.Sub(epoch), work/64; took > ideal*115/100 {
		t.Errorf("the jobs took %v of virtual time; the ideal is %v", took, ideal)
	}
}

func TestAJobThatChangesDuringAPassKeepsItsPlace(t *testing.T) {
	changes := map[string]func(*world, Job){
		"its dry run ends":    func(w *world, j Job) { j.SureToStart = !j.SureToStart; w.enqueue(j) },
		"its limit is edited": func(w *world, j Job) { j.Limit *= 2; w.enqueue(j) },
		"its pod is edited":   func(w *world, j Job) { j.Demand = slices.Clone(j.Demand); cpus(2)(&j); w.enqueue(j) },
		"it gets a CPU quota": func(w *world, j Job) { w.setQuota(j.Namespace, gpuLimit(32), cpuLimit(64)) },
	}
	for name, change := range changes {
		for _, roomIsFree := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, room is free: %t", name, roomIsFree), func(t *testing.T) {
				inEachPause(t, func(w *world) {
					w.setQuota("red", gpuLimit(32))
					w.run("holder", 4, limit(time.Hour))
					w.submit("large", 8, in("red"), limit(3*time.Hour))
					w.wantStarted()
					w.submit("long", 1, limit(2*time.Hour))
					if roomIsFree {
						w.end("holder")
					}
				}, func(w *world) { change(w, w.waiting["large"]) }, func(w *world) bool { return !w.HasGrant("long") })
			})
		}
	}
}

func TestANewQuotaDuringAPassKeepsWhatWasReserved(t *testing.T) {
	inEachPause(t, func(w *world) {
		w.setQuota("red", gpuLimit(4))
		w.run("holder", 2, in("red"), limit(time.Hour))
		w.submit("large", 4, in("red"))
		w.wantStarted()
		w.submit("long", 1, in("red"), limit(2*time.Hour))
	}, func(w *world) { w.setQuota("red", gpuLimit(4), cpuLimit(64)) }, func(w *world) bool { return !w.HasGrant("long") })
}

func TestAJobThatChangesAfterItsTryEvictsNobodyBesideItsOwnReservation(t *testing.T) {
	inEachPause(t, func(w *world) {
		w.setNode(box("other", 8))
		w.run("small", 1, on("n0000"), limit(time.Hour))
		w.run("whole", 8, on("other"))
		w.submit("urgent", 8, priority(1))
		w.submit("behind", 8, workers(2))
	}, func(w *world) {
		j := w.waiting["urgent"]
		j.MayPreempt = true
		w.enqueue(j)
	}, func(w *world) bool { return slices.Equal(w.victims(), []JobID{"small"}) })
}

func TestAPassEndsAlthoughJobsChangeInEveryPause(t *testing.T) {
	w := newWorld(t, boxes(1)...)
	w.run("holder", 4)
	for i := range 3 {
		w.submit(numbered("edited", i), 8, limit(time.Hour))
	}
	pauses := 0
	w.PassWithPauses(w.now, func() {
		if pauses++; pauses > 100 {
			t.Fatal("the pass does not end")
		}
		for _, id := range sorted(w.waiting) {
			j := w.waiting[id]
			j.SureToStart = !j.SureToStart
			w.enqueue(j)
		}
	})
	if nodes := w.reservedNodes(w.queuedJob("edited0")); len(nodes) != 1 {
		t.Errorf("the first job has reserved %v", nodes)
	}
}

// inEachPause plays a story on one node once for each pause of a pass, with the change in that pause.
func inEachPause(t *testing.T, setUp, change func(*world), holds func(*world) bool) {
	t.Helper()
	for at, pauses := 1, 1; at <= pauses; at++ {
		w := newWorld(t, boxes(1)...)
		setUp(w)
		pauses = 0
		w.PassWithPauses(w.now, func() {
			if pauses++; pauses == at {
				change(w)
			}
		})
		if w.pass(); !holds(w) {
			t.Errorf("it does not hold after a change in pause %d; the victims are %v", at, w.victims())
		}
	}
}
