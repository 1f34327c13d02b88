package controller

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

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

func TestSimulatedStatusFollowsEachPodWhileASweepStillStarts(t *testing.T) {
	simulateStaged(t, 13, func(s *simulation) {
		s.leader.c.options.Workers = 4 // With one, every launch would come before the first status.
		s.weather.apiLag = 40 * time.Millisecond
		var sweep []*simJob
		for range 100 {
			sweep = append(sweep, s.create("a", s.newName(), s.plainSpec(1, 1, ""), s.drawHabits(time.Minute)))
		}
		s.runUntil(func() bool {
			for _, w := range s.workersWhere(func(w *simWorker) bool { return w.stage == simRunning }) {
				if phase := w.job.object.Status.Phase; s.now.Sub(w.startedAt) > 2*time.Second && phase != v1alpha1.PhaseRunning {
					s.fail(simRuleSaysWhy, "%s has run for 2 s, and its job is %q", w.pod.Name, phase)
				}
			}
			return !slices.ContainsFunc(sweep, func(job *simJob) bool { return job.object.Status.Phase != v1alpha1.PhaseRunning })
		})
	})
}

func TestSimulatedNewJobIsToldAtOnceWhenItCanReclaim(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		s.killLeader()
		s.teams = true // Only the next leader watches GPUQuotas.
		s.startLeader()
		s.addNamespace("b", false)
		s.setTeam("a", v1alpha1.GPUQuotaSpec{Guaranteed: []v1alpha1.Guarantee{{GPUs: 8}}})
		spec := s.plainSpec(1, 8, "")
		spec.TimeLimitSeconds = new(int32(4 * 3600))
		s.create("b", "borrower", spec, s.drawHabits(2*time.Minute))
		s.runFor(2 * time.Second)
		s.beforeRequest = func(verb, _ string) {
			if verb == "dry-run pod" {
				s.leader.sleep(200 * time.Millisecond)
			}
		}
		job := s.create("a", "owner", s.plainSpec(1, 8, ""), s.drawHabits(time.Second))
		s.runFor(400 * time.Millisecond)
		if at := job.object.Status.EstimatedStartTime; at == nil || at.After(s.now.Add(simReclaimAfter)) {
			s.fail(simRuleSaysWhy, "a job that can reclaim in %s is to start at %v", simReclaimAfter, at)
		}
	})
}

func TestSimulatedEditIsToldAtOnceThatItCannotFit(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		job := s.create("a", "edited", s.plainSpec(1, 8, ""), s.drawHabits(time.Minute))
		s.runFor(5 * time.Second)
		s.changeSpec(job.object, func(spec *v1alpha1.GPUJobSpec) { spec.Workers = 2 })
		s.runFor(800 * time.Millisecond)
		if c := meta.FindStatusCondition(job.object.Status.Conditions, v1alpha1.ConditionUpToDate); c == nil || c.Reason != scheduler.ReasonTooLarge {
			s.fail(simRuleSaysWhy, "an edit that is too large has the condition %+v", c)
		}
		s.changeSpec(job.object, func(spec *v1alpha1.GPUJobSpec) { spec.Workers = 1 })
	})
}

func TestSimulatedMessageThatKeepsChangingIsWrittenOnceASecondAndArrives(t *testing.T) {
	simulateStaged(t, 2, func(s *simulation) {
		s.create("a", "running", s.plainSpec(2, 5, ""), s.drawHabits(5*time.Minute))
		s.runFor(2 * time.Second)
		job := s.create("a", "waiting", s.plainSpec(1, 8, ""), s.drawHabits(time.Second))
		s.runFor(3 * time.Second)
		writes := 0
		s.beforeRequest = func(verb, name string) {
			if verb == "write status of" && name == "waiting" {
				writes++
			}
		}
		for i := range 101 {
			s.changeNode(s.machines[0], func(node *corev1.Node) { node.Spec.Unschedulable = i%2 == 0 })
			s.runFor(100 * time.Millisecond)
		}
		if s.runFor(2 * time.Second); writes > 12 || !strings.Contains(job.object.Status.Message, "n0 is cordoned") {
			s.fail(simRuleSaysWhy, "after %d writes in 12 s the message is %q", writes, job.object.Status.Message)
		}
	})
}
