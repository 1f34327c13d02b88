package view

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestListAndWhyShowTheSchedulersOrder(t *testing.T) {
	edited := func(j *v1alpha1.GPUJob) { j.Generation++ }
	deleting := func(j *v1alpha1.GPUJob) { j.DeletionTimestamp = &metav1.Time{Time: noon} }
	promised := func(j *v1alpha1.GPUJob) {
		j.Status.Promised = &v1alpha1.Promise{Workers: newJob("a/x", runningOn("n")).Status.Workers}
	}
	for _, c := range []struct {
		name string
		// jobs are in the order wanted. Those from firstWaiting on wait, unless suspended or finished.
		firstWaiting int
		jobs         []*v1alpha1.GPUJob
	}{
		{"priority, then holdings, then age", 1, []*v1alpha1.GPUJob{
			newJob("rich/running", runningOn("n")),
			newJob("rich/urgent", priority(10), age(0)),
			newJob("poor/older", age(2)),
			newJob("poor/sweep-9", inPhase("")),
			newJob("poor/sweep-10"),
			newJob("rich/oldest", age(5)),
			newJob("poor/paused", age(99), inPhase(v1alpha1.PhaseSuspended)),
			newJob("poor/done", age(99), inPhase(v1alpha1.PhaseFailed)),
		}},
		{"a turn outranks fair share, but not priority", 1, []*v1alpha1.GPUJob{
			newJob("rich/running", runningOn("n")),
			newJob("rich/urgent", priority(1)),
			newJob("rich/z", turn(1)),
			newJob("poor/y", turn(2)),
			newJob("poor/old", age(9)),
			newJob("poor/edited", turn(0), edited),
		}},
		{"an edit waits at the priority of its next attempt", 0, []*v1alpha1.GPUJob{
			newJob("a/raised", func(j *v1alpha1.GPUJob) { j.Status.NextPriority = ptr.To[int32](2) }), newJob("a/older", priority(1), age(9)),
		}},
		{"within a second, the namespace and then numbers in names", 0, []*v1alpha1.GPUJob{
			newJob("a/lr-2-seed-9"), newJob("a/lr-2-seed-10"), newJob("a/lr-10-seed-1"), newJob("b/a"),
		}},
		{"jobs that wait for something else come after", 0, []*v1alpha1.GPUJob{
			newJob("a/restarting", age(2), reason(lifecycle.ReasonRestarting)),
			newJob("a/new", age(0), reason(scheduler.ReasonInQueue)),
			newJob("a/quota", priority(-1), reason(scheduler.ReasonQuotaExceeded)),
			newJob("a/large", age(9), reason(scheduler.ReasonTooLarge)),
			newJob("a/after", age(8), reason(lifecycle.ReasonWaitingForJobs)),
			newJob("a/backoff", age(7), reason(lifecycle.ReasonBackoff)),
			newJob("a/refused", age(6), reason(lifecycle.ReasonRefused)),
			newJob("a/deleted", age(5), deleting),
		}},
		{"an edit that lacks room waits with the rest", 2, []*v1alpha1.GPUJob{
			newJob("a/too-large", age(2), runningOn("n"), editWaits(scheduler.ReasonTooLarge)),
			newJob("a/running", runningOn("n")),
			newJob("a/older", age(9)),
			newJob("a/growing", age(5), runningOn("n"), editWaits(scheduler.ReasonInsufficientGPUs)),
			newJob("a/newer"),
		}},
		{"an ended worker does not count against its namespace", 2, []*v1alpha1.GPUJob{
			newJob("a/half-done", gpus(4), runningOn("n", "m"), rankZeroEnded),
			newJob("b/running", gpus(6), runningOn("n")),
			newJob("a/newer"),
			newJob("b/older", age(9)),
		}},
		{"promised room does", 0, []*v1alpha1.GPUJob{
			newJob("a/preemptor", priority(1), reason(lifecycle.ReasonWaitingForStop), promised),
			newJob("b/newer"),
			newJob("a/older", age(9)),
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, cache := slices.Clone(c.jobs), withNodes([]string{"n"})
			slices.Reverse(got)
			for _, job := range got {
				cache.Add(job)
			}
			teams := NewTeams(cache, usage.FairShare{}, noon)
			teams.SortQueue(got)
			for row, job := range got {
				if job != c.jobs[row] {
					t.Errorf("row %d is %s, want %s", row, job.Name, c.jobs[row].Name)
				}
			}
			for place, job := range c.jobs[c.firstWaiting:] {
				ahead := Why(WhyInput{Job: job, Cluster: asAdmin(cache)}, noon).Ahead
				if want := lacksRoom(job) || overQuota(job); (ahead != nil) != want || (want && *ahead != place) {
					t.Errorf("why puts %d ahead of %s, and list %d", ptr.Deref(ahead, -1), job.Name, place)
				}
			}
		})
	}
}

func TestJobsThatAreLeftOutStillCountForFairShare(t *testing.T) {
	jobs := []*v1alpha1.GPUJob{newJob("a/older", age(9)), newJob("b/newer")}
	if NewTeams(withNodes(nil, newJob("a/running", runningOn("n"))), usage.FairShare{}, noon).SortQueue(jobs); jobs[0].Name != "newer" {
		t.Errorf("%s is first", jobs[0].Name)
	}
}
