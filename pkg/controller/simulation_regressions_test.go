package controller

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Races that the random runs reach too seldom to guard, each set up on purpose.

// simulateStaged runs a scenario on nodes of 8 GPUs, with no faults but its own.
func simulateStaged(t *testing.T, nodes int, scenario func(*simulation)) {
	t.Helper()
	simulateMany(t, func(s *simulation) {
		s.weather = simWeather{apiLag: 5 * time.Millisecond, watchLag: 5 * time.Millisecond, worldLag: 5 * time.Millisecond}
		for range nodes {
			s.addMachine("H100", 8)
		}
		s.addNamespace("a", false)
		s.begin()
		scenario(s)
		s.calm()
	}, 3)
}

// stepUntil stops before the controller has made its next write, mostly.
func (s *simulation) stepUntil(done func() bool) { s.runUntilEvery(100*time.Microsecond, done) }

func TestSimulatedJobSucceedsOnceThoughItsClaimIsSeenToGoFirst(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		job := s.create("a", "once", s.plainSpec(1, 1, ""), s.drawHabits(10*time.Second))
		s.runFor(8 * time.Second)
		// The pod's end arrives just as the controller asks the server about it.
		s.pods.feed.stalledUntil, s.weather.catchUp = s.now.Add(time.Minute), 1
		s.runUntil(func() bool { return job.object.Status.Phase.Finished() })
		if len(job.attempts) != 1 {
			s.fail(simRuleTrueCause, "a job that succeeded has run %d times", len(job.attempts))
		}
	})
}

func TestSimulatedWorkerWithoutAClaimIsGivenUpWithItsNode(t *testing.T) {
	simulateStaged(t, 2, func(s *simulation) {
		job := s.create("a", "torn", s.plainSpec(1, 1, ""), s.drawHabits(time.Minute))
		s.runFor(5 * time.Second)
		s.silence(s.machine(job.attempts[0].workers[0].node), true)
		s.tearAway(s.claims.all[0])
		s.runUntil(func() bool { return job.object.Status.Phase == v1alpha1.PhaseSucceeded })
	})
}

func TestSimulatedDeletedJobWithoutAClaimHoldsNothingOnALostNode(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		job := s.create("a", "torn", s.plainSpec(1, 1, ""), s.drawHabits(time.Minute))
		s.runFor(5 * time.Second)
		s.silence(s.machines[0], true)
		s.tearAway(s.claims.all[0])
		s.deleteJob(job.object, "")
	})
}

func TestSimulatedDeadLeadersLateStatusCannotMakeTwoAttemptsOverlap(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		habits := s.drawHabits(time.Minute)
		habits.onSignal = 137
		job := s.create("a", "twice", s.plainSpec(1, 1, ""), habits)
		s.stepUntil(func() bool { return len(job.attempts) > 0 && job.attempts[0].workers[0].stage == simRunning })
		// Before any status tells of this attempt, the last leader's word on an earlier try of it lands.
		late := *job.object
		late.Status = v1alpha1.GPUJobStatus{
			ObservedGeneration: 1, Phase: v1alpha1.PhaseQueued, Reason: reasonRestarting, Attempt: 1,
			History: []v1alpha1.AttemptRecord{{Attempt: 1, Reason: v1alpha1.ReasonPodLost, StartTime: ptr.To(s.stamp()), EndTime: ptr.To(s.stamp())}},
		}
		s.jobs.put(&late)
		s.runUntil(func() bool { return len(job.attempts) > 1 })
	})
}

func TestSimulatedQuotaUsedByAnIdleClaimCausesNoChurn(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		s.setQuota("a")
		quota := s.quotas.all[0].DeepCopy()
		quota.Spec.Hard = corev1.ResourceList{inventory.QuotaKey: resource.MustParse("4")}
		s.quotas.put(quota)

		// A job is orphaned between a claim's creation and its allocation, with no controller to take it back.
		orphaned := s.create("a", "orphaned", s.plainSpec(4, 1, ""), s.drawHabits(time.Second))
		s.stepUntil(func() bool { return len(s.claims.all) > 0 })
		s.killLeader()
		s.deleteJob(orphaned.object, metav1.FinalizerOrphanDependents)
		s.after(5*time.Second, s.startLeader)
		s.create("a", "next", s.plainSpec(1, 4, ""), s.drawHabits(time.Second))
	})
}

func TestSimulatedLargeJobStartsThroughScatteredErrors(t *testing.T) {
	simulateStaged(t, 3, func(s *simulation) {
		s.weather.lost, s.weather.apiLag = 0.15, 2*time.Second
		job := s.create("a", "large", s.plainSpec(24, 1, ""), s.drawHabits(time.Second))
		s.runUntil(func() bool { return len(job.attempts) > 0 })
		if s.seen["take-back"] > 0 {
			s.fail(simRuleProgress, "a launch that was getting on was taken back")
		}
	})
}

func TestSimulatedLargeJobIsTakenBackThroughScatteredErrors(t *testing.T) {
	simulateStaged(t, 3, func(s *simulation) {
		job := s.create("a", "large", s.plainSpec(24, 1, ""), s.drawHabits(time.Second))
		s.stepUntil(func() bool { return len(s.claims.all) == 24 })
		// The launch is cut short by an error, and finds on its next round that it is not wanted.
		s.weather.lost = 1
		s.changeSpec(job.object, func(spec *v1alpha1.GPUJobSpec) { spec.Suspend = true })
		s.runFor(time.Second)
		s.weather.lost = 0.2
		s.runUntil(func() bool { return job.object.Status.Phase == v1alpha1.PhaseSuspended })
	})
}

func TestSimulatedDeletedJobLeavesNoTimerForItsTimeLimit(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		spec := s.plainSpec(1, 1, "")
		spec.TimeLimitSeconds = ptr.To[int32](7 * 24 * 3600)
		job := s.create("a", "week", spec, s.drawHabits(24*time.Hour))
		s.runFor(time.Hour) // past the start timeout, whose timer is the sooner
		s.deleteJob(job.object, "")
	})
}

func TestSimulatedSweepKeepsNoOtherJobWaitingForItsStatus(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		s.addNamespace("b", false)
		submit := func(namespace string) *simJob {
			return s.create(namespace, s.newName(), s.plainSpec(2, 8, ""), s.drawHabits(time.Second))
		}
		isToldSoon := func(job *simJob, when string) {
			if s.runFor(time.Second); job.object.Status.Phase != v1alpha1.PhaseQueued {
				s.fail(simRuleSaysWhy, "%s has no status after a second, %s", simKey(job.object), when)
			}
		}
		var sweep []*simJob
		for range 800 {
			sweep = append(sweep, submit("a"))
		}
		s.runFor(2 * time.Second)
		isToldSoon(submit("b"), "beside another namespace's sweep")
		for _, job := range sweep {
			s.deleteJob(job.object, "")
		}
		s.runFor(2 * time.Second)
		isToldSoon(submit("a"), "after the sweep was deleted")
	})
}

func TestSimulatedSweepHoldsBackOnlyItsOwnGoodNewsAndOnlyWhileItStarts(t *testing.T) {
	simulateStaged(t, 13, func(s *simulation) {
		s.leader.c.options.Workers = 4 // or the queue itself would be the line
		s.addNamespace("b", false)
		s.runFor(time.Second)
		s.weather.apiLag = 40 * time.Millisecond
		submit := func(namespace string) *simJob {
			return s.create(namespace, s.newName(), s.plainSpec(1, 1, ""), s.drawHabits(5*time.Minute))
		}
		told := func(job *simJob) bool { return job.object.Status.Phase != "" }
		unbound := func(job *simJob) bool { return len(job.attempts) == 0 || job.attempts[0].launchedAt.IsZero() }
		var sweep []*simJob
		for range 100 {
			sweep = append(sweep, submit("a"))
		}
		s.runFor(time.Second)
		other := submit("b")
		if s.runFor(2 * time.Second); !told(other) || slices.ContainsFunc(sweep, told) || !slices.ContainsFunc(sweep, unbound) {
			s.fail(simRuleSaysWhy, "while the sweep starts, the other namespace's job and no other should have a status")
		}
		s.runUntil(func() bool { return !slices.ContainsFunc(sweep, unbound) })
		if s.runFor(3 * time.Second); !told(sweep[0]) || !told(sweep[len(sweep)-1]) {
			s.fail(simRuleSaysWhy, "the sweep has started, and its statuses are still held back")
		}
	})
}

func TestSimulatedCrashOnANodeThatWasCutOffAndCameBackSpendsNoRetry(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		job := s.create("a", "blip", s.plainSpec(1, 1, ""), s.drawHabits(time.Minute))
		s.runFor(10 * time.Second)
		comeBack := s.silence(s.machines[0], false)
		s.crashWorker(job.attempts[0].workers[0])
		s.runFor(simHeartbeatGrace + simNodeLostTimeout/2)
		comeBack()
		s.runUntil(func() bool { return job.object.Status.Phase == v1alpha1.PhaseSucceeded })
	})
}

func TestSimulatedDeadLeadersLateAllocationMissesAnOrphansClaim(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		first := s.create("a", "first", s.plainSpec(1, 8, ""), s.drawHabits(time.Minute))
		s.stepUntil(func() bool { return len(s.claims.all) > 0 })
		s.killLeader()
		late := s.claims.all[0]
		s.deleteJob(first.object, metav1.FinalizerOrphanDependents)
		s.runUntil(func() bool { return first.gone })

		second := s.create("a", "second", s.plainSpec(1, 8, ""), s.drawHabits(time.Minute))
		s.startLeader()
		s.runUntil(func() bool { return len(second.attempts) > 0 })
		if _, err := simPrecondition(&s.claims, late, true); err == nil {
			s.fail(simRuleOneClaim, "the dead leader's allocation of %s could still land", late.Name)
		}
	})
}

func TestSimulatedStartThatADeadLeaderLeftHalfMadeKeepsItsTurn(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		spec := s.plainSpec(1, 8, "")
		spec.After = []string{"prepare"}
		older := s.create("a", "older", spec, s.drawHabits(time.Minute))
		s.runFor(2 * time.Second)
		begun := s.create("a", "begun", s.plainSpec(1, 8, ""), s.drawHabits(time.Minute))
		s.stepUntil(func() bool { return len(s.claims.all) > 0 && s.claims.all[0].Status.Allocation != nil })
		s.killLeader()
		unblocked := older.object.DeepCopy()
		unblocked.Spec.After, unblocked.Generation = nil, 2
		s.jobs.put(unblocked)
		s.startLeader()
		if s.runUntil(func() bool { return len(begun.attempts)+len(older.attempts) > 0 }); len(older.attempts) > 0 {
			s.fail(simRuleProgress, "a job lost the GPUs that it had been given to one that it was ahead of")
		}
	})
}
