//go:build e2e && programs

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func checkAllReduce(u *user, job *v1alpha1.GPUJob) {
	u.t.Helper()
	checkOnTwoNodes(u.t, job)
	processes := int(job.Spec.Workers * job.Spec.GPUs)
	for process := range processes {
		u.awaitLog(job.Status.Workers[process/int(job.Spec.GPUs)].Pod,
			fmt.Sprintf("process %d of %d: sum %d\n", process, processes, processes*(processes+1)/2))
	}
}

func TestPyTorchAllReducesAcrossNodesWithNoRendezvousFlags(t *testing.T) {
	u := newUser(t)
	name := u.applyExample("torchrun.yaml", u.withProgram("pytorch"), apart, sized(2, 2), func(spec *v1alpha1.GPUJobSpec) { spec.BackoffLimit = 0 })
	checkAllReduce(u, u.awaitPhase(name, v1alpha1.PhaseSucceeded))
}

func TestPyTorchAllReducesOnCountedNodesBesideADeployment(t *testing.T) {
	useCounted(t, nodeA, nodeC)
	u := newUser(t)
	servers := u.deployOnEach(3, nodeA, nodeC)
	name := u.applyExample("torchrun.yaml", u.withProgram("pytorch"), apart, onShared, sized(2, 2), func(spec *v1alpha1.GPUJobSpec) { spec.BackoffLimit = 0 })
	job := u.awaitPhase(name, v1alpha1.PhaseSucceeded)
	checkAllReduce(u, job)
	for _, server := range servers {
		u.checkStillRuns(server)
		if !slices.ContainsFunc(job.Status.Workers, func(w v1alpha1.WorkerStatus) bool { return w.Node == server.Spec.NodeName }) {
			t.Errorf("no worker ran beside %s on %s", server.Name, server.Spec.NodeName)
		}
	}
}

func TestPyTorchSavesOnSuspendAndResumesWithMoreGPUs(t *testing.T) {
	u := newUser(t)
	name := u.applyExample("checkpoint.yaml", u.withProgram("pytorch"), apart)
	before := u.awaitRunning(name)
	checkOnTwoNodes(t, before)
	logs := u.gpujob("logs", "-f", name, "--rank", "0").start()
	logs.stdout.await(t, "starting at step 0 with 2 processes", "step 20 loss")

	u.gpujob("suspend", name).exits(0)
	u.awaitPhase(name, v1alpha1.PhaseSuspended)
	logs.stdout.await(t, "saved step")
	saved, err := strconv.Atoi(regexp.MustCompile(`saved step (\d+)`).FindStringSubmatch(logs.stdout.String())[1])
	must(t, err)

	u.gpujob("resize", name, "--gpus", "2").exits(0)
	u.gpujob("resume", name).exits(0)
	u.awaitRestart(before, v1alpha1.ReasonSuspended)
	logs.stdout.await(t, fmt.Sprintf("starting at step %d with 4 processes", saved), fmt.Sprintf("step %d loss", saved/10*10+10))
	t.Logf("it saved step %d, and went on from there", saved)
	u.gpujob("cancel", name).exits(0)
	logs.wait()
}

// inline makes the job run this program in place of the example's.
func inline(program string) option {
	return func(spec *v1alpha1.GPUJobSpec) {
		spec.Template.Spec.Containers[0].Command = []string{"torchrun", "--no-python", "python", "-c", program}
	}
}

func TestPyTorchCrashIsRetriedAsAWholeAndItsLogKept(t *testing.T) {
	u := newUser(t)
	name := u.applyExample("torchrun.yaml", u.withProgram("pytorch"), apart, sized(2, 1), inline(`
import os, runpy
if os.environ["GPUJOB_ATTEMPT"] == "1" and os.environ["RANK"] == "1":
    raise RuntimeError("the loss is NaN")
runpy.run_path("/code/all_reduce.py")`))

	job := u.awaitPhase(name, v1alpha1.PhaseSucceeded)
	checkAllReduce(u, job)
	if first := u.record(job, 1); job.Status.Attempt != 2 || job.Status.Failures != 1 || ptr.Deref(first.Rank, 0) != 1 {
		t.Errorf("want two attempts and one failure, of rank 1; got %+v", job.Status)
	}
	must(t, contains(u.gpujob("logs", name, "--attempt", "1").exits(0), "RuntimeError: the loss is NaN"))
}

func TestPyTorchGivesASlowSaveMoreThanItsOwnThirtySeconds(t *testing.T) {
	u := newUser(t)
	name := u.applyExample("checkpoint.yaml", u.withProgram("pytorch"), apart, sized(1, 1), inline(`
import signal, sys, time
def save(*_):
    time.sleep(40)
    print("saved slowly", flush=True)
    sys.exit()
signal.signal(signal.SIGTERM, save)
print("training", flush=True)
time.sleep(3600)`))

	logs := u.gpujob("logs", "-f", name).start()
	logs.stdout.await(t, "training")
	u.gpujob("cancel", name).exits(0)
	logs.wait()
	must(t, contains(logs.stdout.String(), "saved slowly"))
}
