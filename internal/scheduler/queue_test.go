package scheduler

import (
	"testing"
	"time"
)

func TestOrderIsPriorityThenFairShareThenAge(t *testing.T) {
	w := newWorld(t, box("a", 3))
	w.run("notebook", 1, in("greedy"))
	w.run("first", 1, in("greedy"))
	w.run("second", 1, in("greedy"))
	for _, j := range []Job{
		w.spec("oldest", 1, in("greedy")), w.spec("z-older", 1, in("modest")),
		w.spec("a-newer", 1, in("modest")), w.spec("important", 1, in("greedy"), priority(1)),
	} {
		w.enqueue(j)
		w.wantStarted()
	}
	previous := JobID("first")
	for _, id := range []JobID{"important", "z-older", "a-newer", "oldest"} {
		w.end(previous)
		w.wantStarted(id)
		previous = id
	}
}

func TestAgeIsTheTimeOfCreationNotOfArrival(t *testing.T) {
	w := newWorld(t, box("a", 1))
	w.submit("new", 1)
	w.submit("old", 1, func(j *Job) { j.Created = j.Created.Add(-time.Hour) })
	w.wantStarted("old")
}

func TestJobsOfOneSecondGoByNameWhateverOrderTheyArriveIn(t *testing.T) {
	w := newWorld(t, box("a", 4))
	for _, id := range []JobID{"s2-10", "s10-1", "s2-9", "eval"} {
		w.submit(id, 1, func(j *Job) { j.Created = epoch })
	}
	w.wantStarted("eval", "s2-9", "s2-10", "s10-1")
}

func TestQueueOrder(t *testing.T) {
	later := epoch.Add(time.Second)
	for name, pair := range map[string][2]QueueKey{
		"a guarantee before priority": {{Guaranteed: true}, {Priority: 1}},
		"the team before the user":    {{Share: FairShare{TeamUse: 1, TeamGPUs: 8, UserUse: 9}}, {Share: FairShare{TeamUse: 2}}},
		"priority before a turn":      {{Priority: 1}, {Turn: epoch}},
		"a turn before fair share":    {{Turn: later, Share: FairShare{TeamUse: 8}}, {}},
		"the earlier turn":            {{Turn: epoch, Created: later}, {Turn: later}},
		"fair share before age":       {{Created: later}, {Share: FairShare{UserUse: 1}, Created: epoch}},
		"age before name":             {{Created: epoch, Name: "z"}, {Created: later, Name: "a"}},
		"numbers in numeric order":    {{Name: "run-2-b"}, {Name: "run-10-a"}},
		"the namespace before that":   {{Namespace: "a", Name: "z"}, {Namespace: "b", Name: "a"}},
		"leading zeros break no tie":  {{Name: "run-1"}, {Name: "run-01"}},
	} {
		if pair[0].Compare(pair[1]) >= 0 || pair[1].Compare(pair[0]) <= 0 {
			t.Errorf("%s: %+v is not ahead of %+v", name, pair[0], pair[1])
		}
	}
}

func TestATurnCanBeRestored(t *testing.T) {
	old := newWorld(t, box("a", 8))
	old.run("running", 4)
	old.submit("big", 8)
	old.wantStarted()
	if wait := old.wantWait("big", ReasonInsufficientGPUs); len(wait.ReservedNodes) != 1 || wait.ReservedNodes[0] != "a" {
		t.Errorf("the reservation is on %v", wait.ReservedNodes)
	}
	w := newWorld(t, box("a", 8))
	w.submit("older", 8)
	w.submit("big", 8, func(j *Job) { j.Turn = old.Turn("big") })
	w.wantStarted("big")
}

func TestFairShareHoldsWithinOnePass(t *testing.T) {
	w := newWorld(t, box("a", 4))
	for _, id := range []JobID{"x1", "x2", "x3", "x4", "y1", "y2", "y3"} {
		w.submit(id, 1, in(string(id[:1])))
	}
	w.wantStarted("x1", "y1", "x2", "y2")
}

func TestAJobThatCouldNeverFitHoldsBlocksAndEvictsNothing(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.run("low", 4)
	w.submit("wide", 16, urgent(9))
	w.submit("many", 8, workers(2), urgent(9))
	w.run("small", 4)
	w.wantVictims()
	w.wantWait("wide", ReasonTooLarge, "needs 16 GPUs on one node; the largest node that it may use has 8")
	w.wantWait("many", ReasonTooLarge, "needs 2 workers of 8 GPUs; even the empty cluster has room for only 1")
	w.setNode(box("b", 16))
	w.wantStarted("wide")
}

func TestAJobOverItsQuotaHoldsNoNode(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.setQuota("lab", gpuLimit(6))
	w.run("low", 2)
	w.submit("never", 8, urgent(9))
	w.run("small", 1)
	w.submit("later", 5, priority(9))
	w.run("other", 5, in("elsewhere"))
	w.wantVictims()
	w.wantWait("never", ReasonQuotaExceeded, "needs 8 GPUs, more than the namespace's whole quota of 6")
	w.wantWait("later", ReasonQuotaExceeded, "needs 5 GPUs; the namespace's other jobs hold 3 of its quota of 6")
	w.end("other")
	w.wantStarted()
	w.setQuota("lab")
	w.dequeue("never")
	w.wantStarted("later")
}

func TestGrantsCountAgainstQuotaOnceWhileTheirHoldsAppear(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.setQuota("lab", gpuLimit(4))
	w.submit("one", 2, cpus(32))
	w.pass()
	w.hold("one")
	w.wantGrant("one", Ready)
	w.submit("two", 2, cpus(32))
	w.submit("three", 1)
	w.wantStarted("two")
	w.wantWait("three", ReasonQuotaExceeded, "hold 4 of its quota of 4")
}

func TestRoomThatCameFreeWhileNothingWaitedIsFound(t *testing.T) {
	w := newWorld(t, box("a", 2))
	w.run("running", 1)
	w.submit("granted", 1)
	w.submit("blocked", 1)
	w.pass()
	w.dequeue("blocked")
	w.end("running")
	w.submit("job", 1)
	w.wantStarted("job")
}
