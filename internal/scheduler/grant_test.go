package scheduler

import (
	"slices"
	"testing"
	"time"

	"github.com/gpujob/gpujob/pkg/gpu"
)

func TestAGrantBreaksWhenItsRoomGoesBadAndIsKeptUntilReleased(t *testing.T) {
	for detail, change := range map[string]func(*world){
		"a is cordoned":                        func(w *world) { w.setNode(box("a", 2, cordoned)) },
		"a no longer offers GPUs":              func(w *world) { w.RemoveNode("a") },
		"GPU 1 on a is out of service: XID 79": func(w *world) { w.setNode(box("a", 2, faulty(1))) },
		"a no longer has GPU-a-1":              func(w *world) { w.setNode(box("a", 1)) },
		"GPU 0 on a is in use":                 func(w *world) { w.setHold("stray", Hold{Node: "a", GPUs: []string{"gpu-a-0"}}) },
		"needs 32 cpu on a, which has 4 free":  func(w *world) { w.setHold("pod", Hold{Node: "a", Requests: Resources{"cpu": 60_000}}) },
	} {
		t.Run(detail, func(t *testing.T) {
			w := newWorld(t, box("a", 2), box("b", 2))
			w.submit("job", 2, cpus(32))
			w.pass()
			change(w)
			w.wantGrant("job", Broken, detail)
			if !w.Dirty() || !slices.Contains(w.pass(), "job") {
				t.Error("the job was not notified")
			}
			w.wantGrant("job", Broken)
			w.Release("job")
			w.wantStarted("job")
			w.wantAt(w.slots["job"], "b[0 1]")
		})
	}
}

func TestAReleasedJobKeepsItsTurn(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 1))
	w.run("notebook", 1)
	w.run("filler", 4)
	w.submit("job", 4)
	w.pass()
	w.submit("rival", 4, in("modest"))
	w.pass()
	w.Release("job")
	w.wantStarted("job")
}

func TestAGrantFollowsItsCardsThroughAReboot(t *testing.T) {
	w := newWorld(t, box("a", 2))
	w.submit("job", 1)
	w.pass()
	w.setNode(box("a", 2, func(n *Node) { n.GPUs[0].UUID, n.GPUs[1].UUID = n.GPUs[1].UUID, n.GPUs[0].UUID }))
	w.wantAt(w.wantGrant("job", Ready).Slots, "a[1]")
}

func TestAChangedDemandTriesItsOldRoomFirst(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.submit("job", 4)
	w.pass()
	w.submit("rival", 8, priority(5))
	w.submit("job", 6)
	w.wantGrant("job", NoGrant)
	w.pass()
	w.wantAt(w.wantGrant("job", Ready).Slots, "a[0 1 2 3 4 5]")
	w.submit("job", 9)
	w.wantStarted("rival")
	w.wantWait("job", ReasonTooLarge)
}

func TestRefitChargesTheAdmittedPodOrBreaks(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.submit("one", 1, cpus(8))
	w.submit("two", 1, cpus(8))
	w.pass()
	if g := w.Refit("one", w.spec("one", 1, cpus(50)).Demand, Usage{}); g.State != Ready {
		t.Fatalf("got %+v", g)
	}
	w.submit("one", 1, cpus(50))
	w.wantAt(w.wantGrant("one", Ready).Slots, "a[0]")
	w.submit("three", 1, cpus(8))
	w.wantStarted()
	w.Refit("two", w.spec("two", 1, cpus(20)).Demand, Usage{})
	w.wantGrant("two", Broken, "needs 20 cpu on a, which has 14 free")
	w.wantGrant("one", Ready)
	w.Refit("one", w.spec("one", 1, cpus(50), on("b")).Demand, Usage{})
	w.wantGrant("one", Broken, "a does not match its nodeSelector")
}

func TestRestoreRefusesSlotsThatAreNotTheJobs(t *testing.T) {
	w := newWorld(t, box("a", 4))
	slots := []Slot{{Node: "a", GPUs: []gpu.Device{{UUID: "gpu-a-3"}}}}
	w.Restore(w.spec("job", 1), Grant{Slots: slots})
	w.wantAt(w.wantGrant("job", Ready).Slots, "a[3]")
	w.Restore(w.spec("lost", 1), Grant{Slots: []Slot{{Node: "a", GPUs: []gpu.Device{{UUID: "gone"}}}}})
	w.Restore(w.spec("resized", 2), Grant{Slots: slots})
	w.Restore(w.spec("nothing", 1), Grant{})
	// Until a pass has looked for victims, a restored grant is not known to be broken.
	w.wantGrant("lost", NoGrant)
	w.pass()
	w.wantGrant("lost", Broken, "a no longer has gone")
	w.wantGrant("job", Ready)
	w.wantGrant("resized", Broken, "is not 2 GPUs on one node")
	w.wantGrant("nothing", Broken)
}

func TestAJobWhoseRestoredRoomIsTakenIsFirstOfItsPriority(t *testing.T) {
	for name, tc := range map[string]struct {
		gpus    int
		options []option
		want    []JobID
	}{
		"ahead of an older job":                  {1, nil, []JobID{"first", "moved"}},
		"behind a higher priority":               {1, []option{priority(1)}, []JobID{"first", "other"}},
		"behind a higher priority's reservation": {2, []option{priority(1)}, []JobID{"first"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, box("a", 2))
			w.submit("other", tc.gpus, tc.options...)
			for _, id := range []JobID{"first", "moved"} {
				w.Restore(w.spec(id, 1), Grant{Slots: []Slot{{Node: "a", GPUs: []gpu.Device{{UUID: "gpu-a-0"}}}}})
			}
			w.pass()
			got := slices.DeleteFunc([]JobID{"first", "moved", "other"}, func(id JobID) bool { return w.Grant(id).State != Ready })
			if !slices.Equal(got, tc.want) {
				t.Errorf("%v have room, want %v", got, tc.want)
			}
		})
	}
}

func TestAnEditedJobKeepsItsOwnGPUsAndNobodyGetsThemInBetween(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.run("filler", 4, on("a"))
	w.run("before", 2, on("b"))
	w.run("job", 2, on("b"), cpus(60))
	w.end("before")
	w.submit("job", 3, cpus(60))
	w.pass()
	g := w.wantGrant("job", Pending, "its old workers")
	w.wantAt(g.Slots, "b[0 2 3]")
	if g.Others {
		t.Error("only its own workers are in the room")
	}
	w.submit("rival", 8, priority(1))
	w.stop("job")
	w.end("job")
	w.wantStarted("job")
}

func TestAnEditPastTheQuotaRunsOnAndOneThatShrinksGoesAhead(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.setQuota("lab", gpuLimit(6))
	w.run("grows", 4)
	w.run("shrinks", 2)
	w.submit("grows", 8)
	w.setQuota("lab", gpuLimit(3))
	w.submit("shrinks", 1)
	w.pass()
	w.wantGrant("shrinks", Pending)
	w.setQuota("lab", gpuLimit(6))
	w.pass()
	w.wantWait("grows", ReasonQuotaExceeded, "8 GPUs", "quota of 6")
	if _, held, _ := w.Counts(); held != 6 {
		t.Errorf("%d GPUs are held, want 6", held)
	}
}

func TestAnEditedJobThatMustWaitDoesNotStarve(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.run("job", 4)
	w.run("one", 2)
	w.run("two", 2)
	w.submit("job", 8)
	w.submit("three", 2, limit(time.Hour))
	w.stop("one") // A job that finished would leave an estimate, on which the next could backfill.
	w.end("one")
	w.wantStarted()
	w.wantWait("job", ReasonInsufficientGPUs, "the most free is 6, on a")
	w.end("two")
	w.wantStarted()
	w.wantGrant("job", Pending)
}

func TestAnEditedJobMayStayOnAReservedNode(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.run("job", 4, cpus(32))
	w.submit("big", 8, cpus(64), priority(1))
	w.submit("job", 2, cpus(32))
	w.pass()
	w.wantAt(w.wantGrant("job", Pending).Slots, "a[0 1]")
}
