package view

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func role(name string, workers, gpus int32, models ...string) jobOption {
	return func(j *v1alpha1.GPUJob) {
		j.Spec.Roles = append(j.Spec.Roles, v1alpha1.Role{Name: name, Workers: workers, GPUs: gpus, GPUSelector: &v1alpha1.GPUSelector{Models: models}})
	}
}

// launcherOn runs a launcher with no GPU on the node cpu, and a role of one worker with two counted A100s.
func launcherOn(node string) jobOption {
	return func(j *v1alpha1.GPUJob) {
		j.Spec.GPUs = 0
		runningOn("cpu")(j)
		role("rollout", 1, 2)(j)
		j.Status.Workers = append(j.Status.Workers, v1alpha1.WorkerStatus{Rank: 1, Role: "rollout", Node: node})
		j.Status.Roles, j.Status.ActiveWorkers, j.Status.NodeKind = []v1alpha1.RoleStatus{{Name: "rollout", GPUs: 2, Model: "A100"}}, 2, v1alpha1.NodeCounted
	}
}

func TestSizeAndListSumOverRoles(t *testing.T) {
	within := func(j *v1alpha1.GPUJob) { j.Spec.Topology = &v1alpha1.Topology{Within: "leaf"} }
	for want, job := range map[string]*v1alpha1.GPUJob{
		"no GPU": newJob("a/b", gpus(0)),
		"8 GPUs (main: 8 GPUs; servers: 3 workers with no GPU)":                  newJob("a/b", role("servers", 3, 0), within),
		"8 GPUs in one leaf (main: no GPU; rollout: 4 workers of 2 GPUs (A100))": newJob("a/b", gpus(0), role("rollout", 4, 2, "A100"), within),
	} {
		if got := Size(&job.Spec); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if row := RowOf(newJob("a/b", role("rollout", 4, 2)), noon); row.WantedGPUs != 16 || row.Roles != "1 main, 4 rollout" {
		t.Errorf("got %+v", row)
	}
}

func TestWhatRunsIsTakenFromTheStatusWhileAnEditWaits(t *testing.T) {
	job := newJob("a/b", launcherOn("n"), editWaits("InsufficientGPUs"))
	job.Spec.Roles[0].Workers, job.Spec.Roles[0].GPUs = 4, 8
	r := Why(WhyInput{Job: job}, noon)
	if r.RunsWith != "2 GPUs (main: no GPU; rollout: 2 GPUs)" || len(r.Roles) != 2 || r.Roles[1].Ranks() != "1" || r.Roles[1].Model != "A100" {
		t.Errorf("it runs with %q and %+v", r.RunsWith, r.Roles)
	}
	if held := GPUsHeldBy([]*v1alpha1.GPUJob{job}, nil).Nodes; len(held) != 1 || held[0].Name != "n" || len(held[0].GPUs) != 2 {
		t.Errorf("it holds %+v", held)
	}
}

func TestEachRoleMustFitTheGuaranteeOfItsModel(t *testing.T) {
	quota := &v1alpha1.GPUQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: v1alpha1.QuotaName}}
	quota.Spec.Guaranteed = []v1alpha1.Guarantee{{GPUs: 4, Model: "A100"}, {GPUs: 2, Model: "H100"}}
	teams := NewTeams(withNodes(nil, quota, newJob("a/running", launcherOn("n"))), usage.FairShare{}, noon)
	for _, c := range []struct {
		job  *v1alpha1.GPUJob
		fits bool
	}{
		{newJob("a/any-model-leaves-the-a100s", gpus(2), role("r", 1, 2, "A100")), true},
		{newJob("a/two-a100s-are-held", gpus(0), role("r", 3, 1, "A100")), false},
		{newJob("a/roles-add-up", gpus(0), role("r", 1, 2, "H100"), role("s", 1, 1, "H100")), false},
	} {
		if teams.fitsGuarantee(c.job) != c.fits {
			t.Errorf("%s: want %v", c.job.Name, c.fits)
		}
	}
}

func TestAdviceNamesTheRoleThatFailed(t *testing.T) {
	job := newJob("a/b", role("rollout", 1, 1), inPhase(v1alpha1.PhaseFailed))
	job.Status.Attempt, job.Status.History = 1, []v1alpha1.AttemptRecord{{Attempt: 1, Reason: v1alpha1.ReasonOOMKilled, Rank: new(int32(1)), Role: "rollout"}}
	if got := strings.Join(advice(job), "\n"); !strings.Contains(got, "rerun b --role rollout --memory") {
		t.Error(got)
	}
}

func TestTheCorrectionNamesTheRoleAndTheFlags(t *testing.T) {
	memory := func(j *v1alpha1.GPUJob) { j.Spec.Roles[0].GPUSelector.MinMemory = new(resource.MustParse("1T")) }
	model := func(j *v1alpha1.GPUJob) { j.Spec.GPUSelector = &v1alpha1.GPUSelector{Models: []string{"L40S"}} }
	for want, job := range map[string]*v1alpha1.GPUJob{
		"resize b --role srv --gpus any:2'":                        newJob("a/b", gpus(1), role("srv", 1, 2, "L40S")),
		"resize b --gpus any:8'":                                   newJob("a/b", model),
		"resize b --role main --gpus any:8'":                       newJob("a/b", model, role("srv", 1, 0)),
		"rerun b --replace --role srv --gpus any:2 --gpu-memory='": newJob("a/b", gpus(1), role("srv", 1, 2, "L40S"), memory),
		"rerun b --replace --role srv --gpu-memory='":              newJob("a/b", gpus(1), role("srv", 1, 2), memory),
		"rerun b --replace --role srv' with lower values":          newJob("a/b", gpus(1), role("srv", 1, 9)),
	} {
		// The scheduler writes the message, so that a change of its words shows here.
		c := asAdmin(withNodes([]string{"n"}, job))
		s, _, _ := c.newScheduler(job, NewTeams(c.Cache, usage.FairShare{}, noon), noon)
		s.Enqueue(c.waitingJob(job))
		s.Pass(noon)
		wait, _ := s.Explain(cluster.IDOf(job), noon)
		job.Status.Reason, job.Status.Message = wait.Reason, wait.Message
		if got := strings.Join(advice(job), "\n"); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", wait.Message, got, want)
		}
	}
}

func TestARoleCountsTheWorkersThatSucceeded(t *testing.T) {
	job := newJob("a/b", launcherOn("n"))
	job.Status.Workers[1].Phase = corev1.PodSucceeded
	running := Roles(job)
	job.Status.AttemptStartTime, job.Status.ActiveWorkers, job.Status.Phase = nil, 0, v1alpha1.PhaseSucceeded
	for _, roles := range [][]Role{running, Roles(job)} {
		if roles[0].Succeeded != 0 || roles[1].Succeeded != 1 {
			t.Errorf("got %+v", roles)
		}
	}
	if job.Status.Phase = v1alpha1.PhaseQueued; Roles(job)[1].Succeeded != 0 {
		t.Error("a worker that will run again counts as having succeeded")
	}
}
