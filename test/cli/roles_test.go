package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// applyRoles submits a launcher with no GPU, two workers of H100s with a template of their own, and a judge on an A100.
func (u *user) applyRoles(name string) {
	u.t.Helper()
	u.kubectl(`
apiVersion: gpujob.dev/v1alpha1
kind: GPUJob
metadata: {name: `+name+`}
spec:
  gpus: 0
  template: {spec: {nodeSelector: {pool: `+u.pool+`}, containers: [{name: main, image: launcher, command: [train]}]}}
  roles:
  - name: worker
    workers: 2
    gpus: 2
    gpuSelector: {models: [H100]}
    template: {spec: {nodeSelector: {pool: `+u.pool+`}, containers: [{name: train, image: worker, command: [train]}]}}
  - {name: judge, gpus: 1, gpuSelector: {models: [A100]}}`, "apply", "-f", "-")
}

func TestCommandsKnowRoles(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100", "dgx-a100")
	u.applyRoles("rl")
	u.reaches("rl", v1alpha1.PhaseRunning)
	u.ok("list").shows(`^rl Running 5/5 .*\(roles: 1 main, 2 worker, 1 judge\)`)
	u.ok("why rl").shows(`^ main 0 1/1 0 - gpu`, `^ worker 1-2 2/2 2 .*H100.* gpu\d+-a$`, `^ judge 3 1/1 1 .*A100.* gpu\d+-b$`)
	u.ok("top").shows(`^rl 2 \(worker\)`, `^rl 3 \(judge\)`, "of 5 GPUs held").hides(`\(main\)`)
	for _, reader := range []*user{u, u.withInventory(), u.admin()} {
		reader.soon("gpus "+u.nodes[0].Name+" "+u.nodes[1].Name, `-a .*0-3 held \S+/rl$`, `-b .* 0 held \S+/rl$`)
	}
	u.ok("usage").shows(" rl Running 5 ")
	u.ok("__complete logs rl --role", "").shows(`^judge\nmain\nworker$`)

	u.ok("exec rl --role worker -- printenv GPUJOB_RANK").shows(`^\[worker rank 1\] 1$`, `^\[worker rank 2\] 2$`).hides("main", "judge")
	u.ok("exec rl --role judge -- printenv GPUJOB_RANK").shows(`\A3\n\z`)
	u.startOn(typed(strings.NewReader("echo $GPUJOB_RANK\n")), "exec rl --role worker -i").exits(0).shows(`\A1\n\z`)
	u.fails("logs rl --role wroker").shows("only judge, main, worker")
	u.fails("logs rl --role worker --rank 0").shows("which has 1-2")
	u.fails("logs rl -c train").shows("in the role main.*--role")

	following := u.start("logs -f rl --role worker")
	u.end("rl", 2, 3, "rollout failed")
	following.exits(0).shows(`^\[worker rank 2\] rollout failed`).hides(`^\[main`, `^\[judge`)
	u.ok("logs rl").shows(`^\[main rank 0\] `, `^\[judge rank 3\] `)
	u.ok("why rl").shows(`rank 2 \(worker\)`, "logs rl --rank 2")
	u.fails("wait rl")
}

func TestResizeAndRerunChangeOneRole(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100", "dgx-a100")
	u.applyRoles("rl")
	id := u.variable("rl", "GPUJOB_RUN_ID")
	u.fails("resize rl --role nope --workers 2").shows("no role")
	u.ok("resize rl --role worker --workers 5").shows(`now asks for 11 GPUs .*worker: 5 workers of 2`)
	u.withInventory().soon("why rl", `Runs with 5 GPUs`, "FOR THE ROLE worker")
	u.ok("resize rl --role worker --workers 1 --gpus A100:4").shows(`worker: 4 GPUs \(A100\)`)
	u.soon("why rl", `^ worker 1 1/1 4 .*A100`)
	u.ok("cancel rl")
	u.reaches("rl", v1alpha1.PhaseFailed)

	u.ok("rerun rl --image new --dry-run=server").shows("as they were: worker;")
	u.admin().ok("rerun rl --dry-run=server").shows("would start now")
	code := t.TempDir()
	must(t, os.WriteFile(filepath.Join(code, "judge.py"), []byte("print()"), 0o600))
	u.ok("rerun rl --role judge --gpus 2 --array 7 --code " + code + " -- python judge.py")
	job := u.reaches("rl-r2-7", v1alpha1.PhaseRunning)
	for rank, want := range []string{"train", "train", "python"} {
		got := u.kubectl("", "get", "pod", job.Status.Workers[rank].Pod, "-o", `jsonpath={range .spec.containers[0]}{.command[0]} {.workingDir} {.env[?(@.name=="GPUJOB_INDEX")].value}{end}`)
		if got != want+" /gpujob/code 7" {
			t.Errorf("rank %d has %q", rank, got)
		}
	}
	u.ok("cancel rl-r2")

	u.ok("rerun rl --replace")
	for _, w := range u.reaches("rl", v1alpha1.PhaseRunning).Status.Workers {
		if got := u.kubectl("", "get", "pod", w.Pod, "-o", `jsonpath={.spec.containers[0].env[?(@.name=="GPUJOB_RUN_ID")].value}`); got != id {
			t.Errorf("rank %d has the run ID %q, not %q", w.Rank, got, id)
		}
	}
}

func TestARoleLosesItsModelAsWhyAdvisesAndFixedCountsAreNoted(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	u.kubectl(`
apiVersion: gpujob.dev/v1alpha1
kind: GPUJob
metadata: {name: picky}
spec:
  gpus: 1
  template: {spec: {nodeSelector: {pool: `+u.pool+`}, containers: [{name: main, image: i, command: [train], env: [{name: WORLD_SIZE, value: "2"}]}]}}
  roles: [{name: srv, gpus: 1, gpuSelector: {models: [L40S]}}]`, "apply", "-f", "-")
	u.soon("why picky", "'kubectl gpujob resize picky --role srv --gpus any:1'")
	u.ok("resize picky --role srv --workers 2 --dry-run").shows("from 2 to 3 workers.*WORLD_SIZE=2")
	u.ok("resize picky --role srv --gpus any:1").hides("L40S", "WORLD_SIZE")
	u.reaches("picky", v1alpha1.PhaseRunning)
	u.end("picky", 1, 0, "")
	u.soon("why picky", `^ main 0 1/1 1 `, `^ srv 1 0/1 \(1 succeeded\)`)
	u.end("picky", 0, 0, "")
	u.reaches("picky", v1alpha1.PhaseSucceeded)
	u.ok("why picky").shows(`^ main 0 0/1 \(1 succeeded\)`, `^ srv 1 0/1 \(1 succeeded\)`)

	u.ok("rerun picky --replace --role srv --gpus L40S:1")
	u.ok("cancel picky")
	u.ok("rerun picky --role srv --gpus 2 --dry-run").shows("L40S")
	u.ok("rerun picky --replace --role srv --gpus any:1 --workers 2").shows("from 2 to 3 workers.*WORLD_SIZE=2").hides("L40S")
	u.reaches("picky", v1alpha1.PhaseRunning)
}

func TestAJobWithNoGPURunsWaitsAndIsListed(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100:1")
	u.ok("run full -- train")
	admin := u.admin()
	admin.ok("run step --gpus 0 --dry-run=server -- train").shows("^step would start now$")
	u.ok("run step --gpus 0 --array 0 -- train").shows("each no GPU")
	u.reaches("step-0", v1alpha1.PhaseRunning)
	u.ok("list step").shows("^step-0 Running 0/0 .* gpu")
	u.ok("exec step -- echo here").shows(`^\[step-0\] here$`)
	u.ok("top step").shows("no jobs .* that hold GPUs")
	u.ok("resize step --gpus 1").shows("restarts if and when")
	u.soon("list step", "edit waits")
	admin.soon("why step-0", "Runs with no GPU", "/full Running")

	// A node with no GPUs and none of gpujob's labels.
	plain, err := cluster.Kubelet.AddNode(t.Context(), localcluster.NodeSpec{Name: u.pool + "-plain", Labels: map[string]string{"pool": u.pool + "-plain"}})
	must(t, err)
	u.pool = plain.Name
	u.ok("run first --gpus 0 --cpu 100 --time 2h -- train")
	u.reaches("first", v1alpha1.PhaseRunning)
	u.ok("run second --gpus 0 --cpu 100 -- train")
	u.reaches("second", v1alpha1.PhaseQueued)
	for _, reader := range []*user{admin, u.withInventory()} {
		reader.soon("why second", "Asks for no GPU", "^ "+plain.Name+" .*28 .*free", "/first Running 0 ")
	}
}
