package controller

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Races that the random runs reach too seldom to guard, each set up on purpose.

// simulateStaged runs a scenario on nodes of 8 GPUs, with no faults but its own.
func simulateStaged(t *testing.T, nodes int, scenario func(*simulation)) {
	t.Helper()
	staged := func(s *simulation) {
		s.weather = simWeather{apiLag: 5 * time.Millisecond, watchLag: 5 * time.Millisecond, worldLag: 5 * time.Millisecond}
		for range nodes {
			s.addMachine("H100", 8)
		}
		s.addNamespace("a", false)
		s.begin()
		scenario(s)
		s.calm()
	}
	for seed := uint64(1); seed <= 3; seed++ {
		if f := simulate(seed, staged, false).failure; f != nil {
			t.Fatalf("seed %d: %s: %s\n%s", seed, f.rule, f.detail, strings.Join(simulate(seed, staged, true).trace, "\n"))
		}
	}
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
	for _, finalizer := range []string{"", metav1.FinalizerOrphanDependents} {
		simulateStaged(t, 1, func(s *simulation) {
			job := s.create("a", "torn", s.plainSpec(1, 1, ""), s.drawHabits(time.Minute))
			s.runFor(5 * time.Second)
			s.silence(s.machines[0], true)
			s.tearAway(s.claims.all[0])
			s.deleteJob(job.object, finalizer)
		})
	}
}

func TestSimulatedClaimThatIsMadeAgainLateGoesWithItsDeletedJob(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		job := s.create("a", "torn", s.plainSpec(1, 1, ""), s.drawHabits(time.Minute))
		s.runFor(5 * time.Second)
		s.silence(s.machines[0], true)
		s.killLeader()
		claim := s.claims.all[0]
		s.tearAway(claim)
		if _, err := s.createClaim(claim); err != nil {
			t.Error(err)
		}
		s.deleteJob(job.object, "")
		s.startLeader()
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
			ObservedGeneration: 1, Phase: v1alpha1.PhaseQueued, Reason: lifecycle.ReasonRestarting, Attempt: 1,
			History: []v1alpha1.AttemptRecord{{Attempt: 1, Reason: v1alpha1.ReasonPodLost, StartTime: ptr.To(s.stamp()), EndTime: ptr.To(s.stamp())}},
		}
		s.jobs.put(&late)
		s.runUntil(func() bool { return len(job.attempts) > 1 })
	})
}

func TestSimulatedDeadLeadersLateStatusDuringALaunchIsNoSuccess(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		job := s.create("a", "twice", s.plainSpec(1, 1, ""), s.drawHabits(time.Minute))
		s.runFor(5 * time.Second)
		s.deletePodAsUser(job.attempts[0].workers[0], true)
		s.stepUntil(func() bool { return len(job.attempts) > 1 })
		s.killLeader()
		lost := job.attempts[1].workers[0]
		s.deletePodAsUser(lost, true)
		s.runFor(2 * time.Minute)

		// The next leader makes attempt 2 again. While it retries, the last one's record of that attempt lands.
		s.beforeRequest = func(verb, _ string) {
			if s.weather.lost = 0; verb == "create pod" {
				s.weather.lost = 1
			}
		}
		s.stormy = true
		s.startLeader()
		s.runFor(time.Second)
		late := job.object.DeepCopy()
		late.Status.Phase, late.Status.AttemptStartTime = v1alpha1.PhaseRunning, new(s.stamp())
		late.Status.Workers = []v1alpha1.WorkerStatus{{Pod: lost.pod.Name, Node: lost.node, Phase: corev1.PodRunning}}
		s.jobs.put(late)
		s.runFor(5 * time.Second)
		s.beforeRequest, s.weather.lost = nil, 0
	})
}

func TestSimulatedKeptPodsGiveWayBesideAPodThatNeverGoes(t *testing.T) {
	simulateStaged(t, 2, func(s *simulation) {
		s.setQuota("a")
		quota := s.quotas.all[0].DeepCopy()
		quota.Spec.Hard = corev1.ResourceList{simCountPods: resource.MustParse("2")}
		s.quotas.put(quota)
		s.create("a", "kept", s.plainSpec(1, 1, ""), s.drawHabits(time.Second))
		stuck := s.create("a", "stuck", s.plainSpec(1, 8, ""), s.drawHabits(time.Minute))
		s.runFor(10 * time.Second)
		s.silence(s.machine(stuck.attempts[0].workers[0].node), true)
		s.runUntil(func() bool { return stuck.object.Status.Phase == v1alpha1.PhaseSucceeded })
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

func TestSimulatedClaimWhoseReplyIsLostIsFoundUnderAFullQuota(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		s.setQuota("a")
		quota := s.quotas.all[0].DeepCopy()
		quota.Spec.Hard = corev1.ResourceList{inventory.QuotaKey: resource.MustParse("4")}
		s.quotas.put(quota)
		s.beforeRequest = func(verb, _ string) {
			if s.weather.unanswered = 0; verb == "create claim" && len(s.claims.all) == 0 {
				s.weather.unanswered = 1
			}
		}
		job := s.create("a", "fills", s.plainSpec(1, 4, ""), s.drawHabits(time.Second))
		if s.runFor(time.Minute); len(job.attempts) != 1 || s.seen["lost reply"] != 1 || s.seen["rollback"] > 0 {
			s.fail(simRuleProgress, "the start was refused for its own claim")
		}
	})
}

func TestSimulatedLargeJobStartsThroughScatteredErrors(t *testing.T) {
	simulateStaged(t, 3, func(s *simulation) {
		s.weather.lost, s.weather.apiLag = 0.15, 2*time.Second
		job := s.create("a", "large", s.plainSpec(24, 1, ""), s.drawHabits(time.Second))
		s.runUntil(func() bool { return len(job.attempts) > 0 })
		if s.seen["rollback"] > 0 {
			s.fail(simRuleProgress, "a launch that was getting on was rolled back")
		}
	})
}

func TestSimulatedLargeJobIsRolledBackThroughScatteredErrors(t *testing.T) {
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

func TestSimulatedJobThatChangesDuringItsLaunchIsRolledBack(t *testing.T) {
	for name, change := range map[string]func(*v1alpha1.GPUJobSpec){
		"suspended": func(spec *v1alpha1.GPUJobSpec) { spec.Suspend = true },
		"edited":    func(spec *v1alpha1.GPUJobSpec) { spec.Workers = 2 },
	} {
		for kind := range inventory.NumKinds {
			t.Run(fmt.Sprint(name, " on ", kind), func(t *testing.T) {
				simulateStaged(t, 0, func(s *simulation) {
					s.kinds = []inventory.Kind{kind}
					s.addMachine("H100", 8)
					s.addMachine("H100", 8)
					job := s.create("a", "large", s.plainSpec(16, 1, ""), s.drawHabits(time.Second))
					s.stepUntil(func() bool { return len(s.pods.all) > 0 })
					s.changeSpec(job.object, change)
					if s.runFor(time.Minute); len(job.attempts) > 0 && len(job.attempts[0].workers) == 16 {
						s.fail(simRuleGang, "a launch went on after its job was %s", name)
					}
				})
			})
		}
	}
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

func TestSimulatedCrashOnANodeThatWasCutOffAndCameBackSpendsNoRetry(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		job := s.create("a", "blip", s.plainSpec(1, 1, ""), s.drawHabits(time.Minute))
		s.runFor(10 * time.Second)
		comeBack := s.silence(s.machines[0], false)
		s.crashWorker(job.attempts[0].workers[0], job.attempts[0].workers[0])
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

func TestSimulatedHalfMadeStartKeepsItsTurnThoughItsFirstSyncIsLate(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		begun := s.create("a", "begun", s.plainSpec(1, 8, ""), s.drawHabits(time.Minute))
		s.stepUntil(func() bool { return len(s.pods.all) > 0 })
		s.killLeader()
		s.runFor(2 * time.Second)
		later := s.create("a", "later", s.plainSpec(1, 8, ""), s.drawHabits(time.Minute))
		s.startLeader()
		s.leader.c.options.Workers = 1
		s.leader.queue.Add(key{kind: occupancyKind})
		s.beforeRequest = func(string, string) {
			s.beforeRequest = nil
			s.leader.sleep(45 * time.Second)
		}
		if s.runUntil(func() bool { return len(begun.attempts)+len(later.attempts) > 0 }); len(later.attempts) > 0 {
			s.fail(simRuleProgress, "a job lost its turn before anything had tried to delete its pod")
		}
	})
}

func TestSimulatedStartKeepsItsRoomWhileAStalledWatchShowsALeftoverThatHasGone(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		begun := s.create("a", "begun", s.plainSpec(1, 8, ""), s.drawHabits(time.Minute))
		s.stepUntil(func() bool { return len(s.claims.all) > 0 })
		s.killLeader()
		s.runFor(2 * time.Second)
		later := s.create("a", "later", s.plainSpec(1, 8, ""), s.drawHabits(time.Minute))
		s.beforeRequest = func(verb, _ string) {
			if verb == "drop the finalizer of" {
				s.beforeRequest = nil
				s.claims.feed.catchUp()
				s.claims.feed.stall(45*time.Second, false)
			}
		}
		s.startLeader()
		if s.runUntil(func() bool { return len(begun.attempts)+len(later.attempts) > 0 }); len(later.attempts) > 0 {
			s.fail(simRuleProgress, "a job lost its room to a claim that only the cache still had")
		}
	})
}

// The kubelet may show a container's exit before it says that it ended the pod itself.
func TestSimulatedExitOnNodeShutdownIsNoOutcomeThoughTheReasonIsMissed(t *testing.T) {
	for name, miss := range map[string]func(s *simulation, w *simWorker, letEnd func()){
		"the pod ends and is deleted before a relist": func(s *simulation, w *simWorker, letEnd func()) {
			s.pods.feed.stall(2*time.Second, true)
			letEnd()
			s.deletePodAsUser(w, false)
		},
		"the pod ends and is deleted while no controller runs": func(s *simulation, w *simWorker, letEnd func()) {
			s.killLeader()
			letEnd()
			s.deletePodAsUser(w, false)
			s.startLeader()
		},
		"the pod is deleted before it ends": func(s *simulation, w *simWorker, letEnd func()) {
			s.deletePodAsUser(w, false)
			s.runFor(10 * time.Second)
			letEnd()
		},
		"the pod is force-deleted": func(s *simulation, w *simWorker, letEnd func()) {
			s.deletePodAsUser(w, true)
			letEnd()
		},
		"the node never answers again": func(s *simulation, w *simWorker, _ func()) { s.silence(s.machine(w.node), true) },
	} {
		for _, code := range []int32{0, 143} {
			t.Run(fmt.Sprintf("%s, exit code %d", name, code), func(t *testing.T) {
				simulateStaged(t, 2, func(s *simulation) {
					job := s.create("a", "shutdown", s.plainSpec(1, 1, ""), simHabits{runTime: 5 * time.Minute, onSignal: code})
					s.runFor(5 * time.Second)
					w := job.attempts[0].workers[0]
					m := s.machine(w.node)
					m.agentDown = true // which keeps the pod from ending
					s.shutDown(w)
					s.runUntil(func() bool { return w.reportedExit })
					s.runFor(2 * time.Second)
					miss(s, w, func() {
						m.agentDown = false
						s.resumeNode(m)
						s.runUntil(func() bool { return w.stage == simDone })
					})
					s.runUntil(func() bool { return job.object.Status.Phase.Finished() })
					if job.object.Status.Phase != v1alpha1.PhaseSucceeded || len(job.attempts) != 2 {
						s.fail(simRuleRetries, "the job should have run again and succeeded: %s", simDescribeJob(job.object))
					}
				})
			})
		}
	}
}

func TestSimulatedClaimThatGoesBeforeTheCachesShowTheLaunchKeepsItsGPUs(t *testing.T) {
	for name, stall := range map[string]func(*simulation){
		"the pod watch is behind":  func(s *simulation) { s.pods.feed.stall(5*time.Second, false) },
		"a relist skips the claim": func(s *simulation) { s.claims.feed.stall(5*time.Second, true) },
	} {
		t.Run(name, func(t *testing.T) {
			simulateStaged(t, 1, func(s *simulation) {
				s.runFor(time.Second)
				stall(s)
				spec := s.plainSpec(1, 8, "")
				spec.Template.Spec.TerminationGracePeriodSeconds = ptr.To[int64](30)
				torn := s.create("a", "torn", spec, simHabits{runTime: time.Minute, onSignal: 137})
				s.runFor(2 * time.Second)
				s.tearAway(s.claims.all[0])
				next := s.create("a", "next", s.plainSpec(1, 8, ""), s.drawHabits(time.Second))
				s.runUntil(func() bool { return !torn.attempts[0].workers[0].live() })
				if len(next.attempts) > 0 && next.attempts[0].launchedAt.Before(s.now.Add(-time.Second)) {
					s.fail(simRuleLivePod, "another job was launched on the GPUs of a live pod")
				}
			})
		})
	}
}

func TestSimulatedVictimThatRestartsBeforeItsOldClaimGoesBreaksNoPromise(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		spec := s.plainSpec(1, 2, "low")
		spec.Template.Spec.TerminationGracePeriodSeconds = ptr.To[int64](90)
		victim := s.create("a", "victim", spec, simHabits{runTime: 5 * time.Minute, onSignal: 137})
		s.runFor(3 * time.Second)
		urgent := s.create("a", "urgent", s.plainSpec(1, 8, "high"), s.drawHabits(time.Second))
		s.runUntil(func() bool { return victim.object.Status.Stopping != nil })
		s.addMachine("H100", 2) // for the victim to go to
		s.runFor(3 * time.Second)
		old := victim.attempts[0].workers[0]
		resume := s.pauseClaimController(old.pod)
		s.deletePodAsUser(old, true)
		s.after(5*time.Second, resume)
		s.runUntil(func() bool { return len(urgent.attempts) > 0 || urgent.object.Status.Promised == nil })
		if len(urgent.attempts) == 0 {
			s.fail(simRulePromise, "the preemptor lost its promise: %s", simDescribeJob(urgent.object))
		}
		if stops := s.seen["stops: "+v1alpha1.ReasonPreempted]; stops != 1 {
			s.fail(simRulePreemption, "the victim was preempted %d times", stops)
		}
	})
}

// Status keeps whole seconds, so the wait is shortest after a crash at the end of one.
func TestSimulatedFaultReportedJustInTimeSpendsNoRetry(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		job := s.create("a", "crashes", s.plainSpec(1, 1, ""), s.drawHabits(time.Minute))
		s.runFor(5900 * time.Millisecond)
		w, m := job.attempts[0].workers[0], s.machines[0]
		m.broken[w.gpus[0]] = true
		s.crashWorker(w, w)
		s.after(simFaultWait-100*time.Millisecond, func() { s.publishSlice(m) })
		if s.runUntil(func() bool { return job.object.Status.Phase.Finished() }); job.object.Status.Failures > 0 {
			s.fail(simRuleRetries, "a fault that was reported in time spent a retry")
		}
	})
}

// The simulation runs no pass in the middle of a sync, so this stops one by hand just after its grant has gone.
func TestSimulatedLaunchedJobKeepsItsTimeLimitAsItsGrantGoes(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		limited := s.plainSpec(1, 4, "")
		limited.TimeLimitSeconds = new(int32(600))
		first := cluster.IDOf(s.create("a", "first", limited, s.drawHabits(time.Minute)).object)
		s.beforeRequest = func(verb, _ string) {
			if verb != "bind pod" && verb != "lift the gate of" {
				return
			}
			for _, f := range s.leader.feeds {
				f.catchUp()
			}
			s.leader.c.newJobSync(first).replaceGrant()
			queue := s.leader.c.scheduler.scheduler
			queue.Enqueue(scheduler.Job{ID: "a/blocked", Namespace: "a", Demand: scheduler.Demand{{Workers: 1, GPUs: 8}}})
			queue.Pass(s.now)
			if wait, _ := queue.Explain("a/blocked", s.now); wait.EstimatedStart.IsZero() {
				s.fail(simRuleBackfill, "the job behind has no start to go by: %+v", wait)
			}
			queue.Dequeue("a/blocked")
		}
	})
}
