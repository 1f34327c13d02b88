//go:build e2e && programs

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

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

func TestPyTorchTrainsOnWhatACPUStepPrepared(t *testing.T) {
	u := newUser(t)
	u.applyExample("pipeline.yaml", u.withProgram("pytorch"), apart)
	prepare, fit := u.awaitPhase("prepare", v1alpha1.PhaseSucceeded), u.awaitPhase("fit", v1alpha1.PhaseSucceeded)
	checkOnTwoNodes(t, fit)
	must(t, contains(u.gpujob("logs", "fit").exits(0), "[rank 0] y = 3.00 x", "[rank 1] y = 3.00 x"))
	if ended, began := u.record(prepare, 1).EndTime, u.record(fit, 1).StartTime; began.Before(ended) || prepare.Status.GPUSeconds != 0 {
		t.Errorf("the step ended at %v and used %d GPU-seconds, and training began at %v", ended, prepare.Status.GPUSeconds, began)
	}
}

func TestPyTorchIsRestartedSoonAfterARankIsStopped(t *testing.T) {
	u := newUser(t)
	name := u.applyExample("stall.yaml", u.withProgram("pytorch"), apart)
	before := u.awaitRunning(name)
	log := u.awaitLog(before.Status.Workers[1].Pod, "step 2: sum 2")
	u.gpujob("exec", name, "--rank", "1", "--", "sh", "-c", regexp.MustCompile(`kill -STOP \d+`).FindString(log)).exits(0)
	stopped := time.Now()

	job := u.await(name, "run again", func(s *v1alpha1.GPUJobStatus) bool { return s.Phase == v1alpha1.PhaseRunning && s.Attempt == 2 })
	took, timeout := time.Since(stopped), time.Duration(*job.Spec.StallTimeoutSeconds)*time.Second
	u.awaitLog(job.Status.Workers[1].Pod, "step 0: sum 2")
	t.Logf("with a stall timeout of %v, the next attempt ran %.1f s after SIGSTOP, and made its first step after %.1f s", timeout, took.Seconds(), time.Since(stopped).Seconds())
	if took > timeout+30*time.Second {
		t.Error("that is more than 30 s past the timeout")
	}
	if ended := u.record(job, 1); ended.Reason != v1alpha1.ReasonStalled || job.Status.Failures != 1 {
		t.Errorf("the attempt ended as %s (%s), and failures is %d", ended.Reason, ended.Message, job.Status.Failures)
	}
}
