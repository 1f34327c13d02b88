package scheduler

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func (w *world) wantBorrowers(ids ...JobID) {
	w.Helper()
	got := slices.DeleteFunc(sorted(w.runs), func(id JobID) bool { return w.BorrowStatus(id).ReclaimableAt.IsZero() })
	if !slices.Equal(got, ids) {
		w.Fatalf("%v borrow, want %v", got, ids)
	}
}

func TestAJobBorrowsWholeUntilItFits(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.run("first", 4)
	w.wait(time.Minute)
	w.run("second", 4)
	w.run("guest", 1, in("other"))
	w.wantBorrowers()
	w.guarantee("lab", 6)
	w.wantBorrowers("guest", "second")
	w.run("third", 2)
	w.wantBorrowers("guest", "second")
	w.end("first")
	if notified := w.pass(); !slices.Contains(notified, "second") {
		t.Errorf("only %v were notified", notified)
	}
	w.wantBorrowers("guest")
	w.guarantee("lab", 4)
	w.wantBorrowers("guest", "third")
	w.setTeam("lab", nil)
	w.wantBorrowers()
}

func TestReclaimTakesTheBorrowersThatLoseLeastOnceTheyAreOldEnough(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.guarantee("lab", 4)
	w.run("old", 4, in("guest"), urgent(1000))
	w.wait(time.Minute)
	w.run("young", 4, in("guest"), urgent(1000))
	w.submit("owner", 4)
	w.wantStarted()
	wait := w.wantWait("owner", ReasonInsufficientGPUs, "fits its team's guarantee, and reclaims from borrowers once they have run for 5m")
	if due := epoch.Add(DefaultReclaimAfter); !w.last.Next.Equal(due) || !wait.EstimatedStart.Equal(due) {
		t.Fatalf("the next pass is at %v and the estimate %v, want %v", w.last.Next, wait.EstimatedStart, due)
	}
	w.wait(time.Hour)
	w.wantStarted()
	if w.wantVictims("young"); !w.BorrowStatus("young").Reclaimed {
		t.Error("it is not told that it was reclaimed")
	}
	w.end("young")
	w.submit("young", 4, in("guest"), urgent(1000))
	w.wantStarted("owner")
	w.wait(time.Hour)
	w.pass()
	w.wantVictims()
}

func TestReclaimTakesABorrowerWhoseCPUIsInTheWay(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.guarantee("lab", 4)
	w.run("greedy", 1, in("guest"), cpus(60))
	w.wait(time.Hour)
	w.submit("owner", 4, cpus(8))
	w.pass()
	w.wantVictims("greedy")
}

func TestNobodyIsReclaimedForAJobThatWouldStillNotFit(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.guarantee("lab", 8)
	w.guarantee("other", 1)
	w.run("protected", 1, in("other"))
	w.run("borrower", 7, in("other"))
	w.wait(time.Hour)
	w.submit("owner", 8, urgent(10))
	w.pass()
	w.wantVictims()
	w.wantWait("owner", ReasonInsufficientGPUs, "reclaiming other teams' borrowers would not make room")
}

func TestAJobEvictsAGuaranteedTeammateOnlyToTakeItsPlace(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.guarantee("lab", 8)
	w.run("left", 4, on("a"))
	w.run("right", 4, on("b"))
	w.submit("beyond", 8, workers(2), urgent(2))
	w.pass()
	w.wantVictims()
	w.dequeue("beyond")
	w.submit("within", 8, urgent(1))
	w.pass()
	w.wantVictims("left")
	w.end("left")
	w.wantStarted("within")
	w.wantBorrowers("right")
}

func TestAVictimThatComesToFitItsGuaranteeIsSpared(t *testing.T) {
	w := newWorld(t, box("a", 4), box("b", 2))
	w.guarantee("lab", 4)
	w.guarantee("other", 4)
	w.run("small", 2, in("other"))
	w.run("large", 4, in("other"))
	w.wait(time.Hour)
	w.submit("owner", 4)
	w.pass()
	w.wantVictims("large")
	w.end("small")
	w.wantVictims()
}

func TestAGuaranteeCoversOnlyItsModel(t *testing.T) {
	w := newWorld(t, box("a", 8, ofA100), box("h", 8))
	w.setTeam("lab", &Team{Guaranteed: []Guarantee{{GPUs: 8, Model: "h100"}, {GPUs: 64, Model: "B200"}}})
	w.run("on-h", 8, in("guest"), on("h"))
	w.wait(time.Hour)
	w.run("on-a", 8, in("guest"))
	w.wait(time.Hour)
	w.submit("wants-a", 8, models("A100"))
	w.submit("pinned-to-a", 8, on("a"))
	w.pass()
	w.wantVictims()
	w.wantWait("pinned-to-a", ReasonInsufficientGPUs, "does not fit what is left of its team's guarantee of 72")
	w.submit("any", 8)
	w.pass()
	w.wantVictims("on-h")
}

func TestEntriesOfAGuaranteeAddUp(t *testing.T) {
	w := newWorld(t, box("a", 8, ofA100), box("h", 8))
	w.setTeam("lab", &Team{Guaranteed: []Guarantee{{GPUs: 4}, {GPUs: 4, Model: "H100"}}})
	w.run("wide", 6, models("H100"))
	w.run("fits", 2, models("A100"))
	w.run("beyond", 1, models("A100"))
	w.wantBorrowers("beyond")
}

func TestIdleGPUsOfAnotherModelComeBeforeReclaim(t *testing.T) {
	w := newWorld(t, box("a", 8, ofA100), box("h", 8))
	w.setTeam("lab", &Team{Guaranteed: []Guarantee{{GPUs: 8, Model: "H100"}}})
	w.run("guest", 4, in("guest"), on("h"))
	w.wait(time.Hour)
	w.run("small", 1)
	w.run("large", 6)
	w.wantBorrowers("guest", "large")
}

func TestAnEditBuysABorrowerNoTime(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.guarantee("lab", 8)
	w.run("guest", 8, in("guest"))
	w.submit("owner", 8)
	w.wait(4 * time.Minute)
	w.submit("guest", 8, in("guest"))
	w.pass()
	w.stop("guest")
	w.end("guest")
	w.launch("guest")
	w.wait(time.Minute)
	w.pass()
	w.wantVictims("guest")
}

func TestYoungBorrowersCannotKeepASecondTeamOut(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8), box("c", 4))
	w.guarantee("stuck", 16)
	w.guarantee("lab", 4)
	w.guarantee("other", 16)
	w.run("x", 8, in("other"))
	w.run("y", 8, in("other"))
	w.run("young", 2, in("guest"))
	w.submit("first", 8, in("stuck"), priority(1))
	w.submit("owner", 4)
	w.submit("younger", 2, in("guest"))
	w.wantStarted()
	w.wantWait("younger", ReasonReserved)
}

func TestAnotherTeamsStuckJobDoesNotKeepAGuaranteeFromItsOnlyRoom(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.guarantee("other", 2)
	w.guarantee("large", 16)
	w.guarantee("lab", 8)
	w.run("forever", 2, in("other"))
	w.run("small", 6, in("guest"))
	w.run("whole", 8, in("guest"))
	w.wait(time.Hour)
	w.submit("gang", 8, in("large"), workers(2), priority(1))
	w.submit("owner", 4)
	w.pass()
	w.wantVictims("small")
}

func TestAGuaranteedJobLeavesAnotherTeamsReservationAloneIfOtherRoomIsComing(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 4))
	w.guarantee("other", 2)
	w.guarantee("large", 8)
	w.guarantee("lab", 2)
	w.run("young", 4, in("guest"), on("b"))
	w.run("forever", 2, in("other"))
	w.submit("node", 8, in("large"), priority(1))
	w.submit("owner", 2)
	w.wantStarted()
	w.wait(DefaultReclaimAfter)
	w.wantStarted()
	w.wantVictims("young")
}

func TestARetryKeepsItsPlaceInTheGuarantee(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.guarantee("lab", 8)
	w.run("week", 8)
	w.setRun(Run{ID: "week", Started: w.now, GPUs: []ModelGPUs{{h100, 8}}})
	w.run("extra", 2)
	w.removeHold("claim/week/0")
	w.removeHold("pod/week/0")
	w.stop("week")
	w.submit("week", 8)
	w.pass()
	w.end("week")
	w.launch("week")
	w.wantBorrowers("extra")
}

func TestSpareGPUsGoByRecentUseOfTeamsAndThenUsers(t *testing.T) {
	w := newWorld(t, box("a", 1))
	for _, past := range []struct {
		team, user string
		hours      int
	}{{"lab", "heavy", 3}, {"lab", "light", 1}, {"other", "only", 2}} {
		w.run("past", 1, in(past.team), by(past.user))
		w.wait(time.Duration(past.hours) * time.Hour)
		w.end("past")
	}
	w.submit("heavy", 1, by("heavy"))
	w.submit("light", 1, by("light"))
	w.submit("other", 1, in("other"), by("only"))
	for _, id := range []JobID{"other", "light", "heavy"} {
		w.wantStarted(id)
		w.end(id)
	}
}

func TestAHeavyUsersLargeJobIsNotPassedForEver(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.run("past", 8, by("heavy"))
	w.wait(24 * time.Hour)
	w.run("first", 4, by("light"))
	w.submit("large", 8, by("heavy"))
	w.submit("second", 4, by("light"))
	w.wantStarted("second")
	w.wantStarted()
	w.submit("third", 4, by("light"))
	w.end("past")
	w.wantStarted("large")
}

func TestACapClosesNoKindOfNode(t *testing.T) {
	w := newWorld(t, box("a", 8), box("c", 8, counted))
	w.setTeam("lab", &Team{MaxGPUs: new(int32(16))})
	w.run("guest", 8, in("guest"), on("a"), limit(100*time.Hour))
	w.run("short", 8, limit(time.Hour))
	w.submit("first", 8, limit(time.Hour))
	w.submit("second", 8)
	w.wantStarted()
	if wait, _ := w.Explain("second", w.now); strings.Contains(wait.Message, "keeps it off") || !wait.EstimatedStart.Equal(epoch.Add(2*time.Hour)) {
		t.Errorf("got %+v", wait)
	}
}

func TestCapsHoldForTheTeamAndForEachUser(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.run("before", 6, by("u1"))
	w.setTeam("lab", &Team{MaxGPUs: new(int32(12)), MaxGPUsPerUser: new(int32(4))})
	w.submit("more", 1, by("u1"))
	w.submit("huge", 5, by("u2"))
	w.submit("nameless", 3)
	w.submit("nameless-too", 2)
	w.submit("fits", 2, by("u2"))
	w.submit("over", 2, by("u3"))
	w.wantStarted("nameless", "fits")
	w.wantVictims()
	w.wantWait("more", ReasonQuotaExceeded, "its user's other jobs hold 6 of its quota of 4 (maxGPUsPerUser)")
	w.wantWait("huge", ReasonQuotaExceeded, "needs 5 GPUs, more than its user's whole quota of 4")
	w.wantWait("over", ReasonQuotaExceeded, "the namespace's other jobs hold 11 of its quota of 12 (maxGPUs)")
	w.end("fits")
	w.wantStarted("over")
	w.end("before")
	w.wantStarted("more")
	w.wantWait("nameless-too", ReasonQuotaExceeded, "all jobs that name no user count as one")
}
