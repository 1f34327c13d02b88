//go:build e2e && programs

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// sbatch submits the job "batch", in an environment of hack/kind/programs.txt unless that is empty. It asks for little CPU, which the nodes share.
func (u *user) sbatch(script, program string, flags ...string) *process {
	args := []string{"sbatch", script, "--name", "batch", "--image", image, "--cpu", "10m"}
	if program != "" {
		prefix, path := u.programClaim(program)
		args = append(args, "--volume", program+":"+prefix+":ro", "--env", "PATH="+path)
	}
	return u.gpujob(append(args, flags...)...)
}

func writeFiles(t *testing.T, files map[string]string) (dir string) {
	dir = t.TempDir()
	for name, text := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	}
	return dir
}

func TestSbatchExampleAllReducesWithSrunTorchrunOnTwoNodes(t *testing.T) {
	u := newUser(t)
	// Two workers of five GPUs do not fit on one node.
	got := u.sbatch(examples+"torchrun.sh", "pytorch", "--gres", "gpu:5", "--follow").exits(0)
	for process := range 10 {
		must(t, contains(got, fmt.Sprintf("process %d of 10: sum 55\n", process)))
	}
	checkOnTwoNodes(t, u.awaitPhase("batch", v1alpha1.PhaseSucceeded))
}

func TestSbatchTasksOfAFolderMeetByHostnameUnderTheRestrictedProfile(t *testing.T) {
	u := newUser(t)
	kubectl(t, "label", "namespace", u.namespace, "pod-security.kubernetes.io/enforce=restricted")
	dir := writeFiles(t, map[string]string{"job.sh": `#!/bin/bash
#SBATCH -N2 --ntasks-per-node=2 --gpus-per-task=1
echo "gpujob's:${RANK-}${WORLD_SIZE-}${MASTER_ADDR-}${PET_NNODES-}."
export MASTER_ADDR=$(hostname) MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
srun python train.py "$1"
exit 3`, "train.py": `
import os, socket, sys, torch, torch.distributed as dist
rank = int(os.environ["SLURM_PROCID"])
dist.init_process_group("gloo", rank=rank, world_size=int(os.environ["SLURM_NTASKS"]))
total = torch.tensor([rank + 1])
dist.all_reduce(total)
assert socket.gethostname() == os.environ["SLURMD_NODENAME"]
print("task", rank, "in", os.environ["GPUJOB_RANK"], "on", os.environ["CUDA_VISIBLE_DEVICES"], "sum", total.item(), sys.argv[1])
dist.destroy_process_group()`})
	got := u.sbatch(dir+"/job.sh", "pytorch", "--code", dir, "--restricted=4321", "-e", "USER=me", "--follow", "--", "$(HOME) b").exits(3)
	must(t, contains(got, "gpujob's:.", "task 0 in 0 on 0 sum 10 $(HOME) b", "task 1 in 0 on 1 sum 10", "task 2 in 1 on 0 sum 10", "task 3 in 1 on 1 sum 10"))
}

func TestSbatchScriptRunsMpirunOnItsTasks(t *testing.T) {
	dir := writeFiles(t, map[string]string{"job.sh": `#!/bin/bash
#SBATCH -N2 --ntasks-per-node=3 --gres=gpu:1
mpirun python -c 'from mpi4py import MPI; w = MPI.COMM_WORLD; print("sum", w.allreduce(w.rank + 1), flush=True)'`})
	for _, program := range []string{"openmpi", "mpich"} {
		t.Run(program, func(t *testing.T) {
			if got := newUser(t).sbatch(dir+"/job.sh", program, "--follow").exits(0); strings.Count(got, "sum 21") != 6 {
				t.Errorf("want six ranks, got\n%s", got)
			}
		})
	}
}

func TestSbatchTasksGetTheirSignalAndThenTheGracePeriod(t *testing.T) {
	u := newUser(t)
	dir := writeFiles(t, map[string]string{"job.sh": `#!/bin/bash
#SBATCH -N2 --gres=gpu:1 --signal=USR1@3
PATH=/usr/local/bin:/usr/bin:/bin # as after a login shell's profile
srun -l bash -c 'trap "echo warned" USR1; trap "sleep 2; echo saved; exit 0" TERM; echo up; while :; do sleep 0.1; done' 2>/dev/null`})
	u.sbatch(dir+"/job.sh", "").exits(0)
	logs := u.gpujob("logs", "-f", "batch", "--rank", "0").start()
	logs.stdout.await(t, "0: up", "1: up")
	u.gpujob("cancel", "batch").exits(0)
	logs.wait()
	for _, task := range []string{"0: ", "1: "} {
		said := slices.DeleteFunc(strings.Split(logs.stdout.String(), "\n"), func(line string) bool { return !strings.HasPrefix(line, task) })
		if !slices.Equal(said, []string{task + "up", task + "warned", task + "saved"}) {
			t.Errorf("got %q", said)
		}
	}
}
