//go:build e2e && programs

package e2e

import (
	"flag"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

var mpiRuns = flag.Int("mpi-runs", 20, "how often examples/mpi.yaml is run")

// newRestrictedUser runs examples/mpi.yaml as a user whom the image does not know.
func newRestrictedUser(t *testing.T) *user {
	u := newUser(t)
	kubectl(t, "label", "namespace", u.namespace, "pod-security.kubernetes.io/enforce=restricted")
	return u
}

// runMPI checks that each GPU had a process in its own pod, and deletes the job. The example has no retries.
func (u *user) runMPI(options ...option) *v1alpha1.GPUJob {
	u.t.Helper()
	job := u.awaitPhase(u.applyExample("mpi.yaml", options...), v1alpha1.PhaseSucceeded)
	log, size, process := u.kubectl("logs", job.Status.Workers[0].Pod), int(podset.TotalGPUs(job)), 0
	for _, worker := range job.Status.Workers {
		host := fmt.Sprintf("%s-%d", podset.ServiceName(job), worker.Rank)
		if job.Spec.Template.Spec.HostNetwork {
			host = worker.Node
		} else if podset.Count(job) == 1 {
			host = worker.Pod
		}
		for range podset.SetOf(job, worker.Rank).GPUs {
			must(u.t, contains(log, fmt.Sprintf("process %d of %d on %s: sum %d", process, size, host, size*(size+1)/2)))
			process++
		}
	}
	if process != size || job.Status.Attempt != 1 {
		u.t.Fatalf("found %d of %d processes, in attempt %d", process, size, job.Status.Attempt)
	}
	u.kubectl("delete", "gpujob", job.Name)
	u.awaitNothingLeft()
	return job
}

func TestMPIAllReducesAcrossNodesEveryTime(t *testing.T) {
	u := newRestrictedUser(t)
	openMPI := u.withProgram("openmpi")
	for run := range *mpiRuns {
		job := u.runMPI(openMPI, apart)
		checkOnTwoNodes(t, job)
		t.Logf("run %d took %s", run+1, job.Status.CompletionTime.Sub(job.CreationTimestamp.Time).Round(time.Second))
	}
	u.awaitNo("secrets")
}

func TestMPIOfOtherMakesAllReduces(t *testing.T) {
	for _, program := range []string{"openmpi4", "mpich"} {
		t.Run(program, func(t *testing.T) {
			u := newRestrictedUser(t)
			checkOnTwoNodes(t, u.runMPI(u.withProgram(program), apart))
		})
	}
}

func TestMPIRunsInOnePodAsRoot(t *testing.T) {
	u := newUser(t)
	u.runMPI(u.withProgram("openmpi"), sized(1, 4), func(spec *v1alpha1.GPUJobSpec) { spec.Template.Spec.SecurityContext = nil })
}

func TestMPIRunsOnTheNodesNetwork(t *testing.T) {
	u := newUser(t)
	u.runMPI(u.withProgram("openmpi"), apart, func(spec *v1alpha1.GPUJobSpec) { spec.Template.Spec.HostNetwork = true })
}

// withLauncher moves the workers into a role, and leaves mpirun in a pod with no GPU.
func withLauncher(spec *v1alpha1.GPUJobSpec) {
	template := spec.Template.DeepCopy()
	template.Spec.Containers[0].Command = []string{podset.IdleCommand}
	spec.Roles = []v1alpha1.Role{{Name: "worker", Workers: spec.Workers, GPUs: spec.GPUs, Template: template}}
	spec.Workers, spec.GPUs, spec.SuccessPolicy = 1, 0, ""
	spec.Template.Labels, spec.Template.Spec.Affinity = nil, nil
}

func TestMPIRunsFromALauncherWithNoGPU(t *testing.T) {
	u := newRestrictedUser(t)
	u.runMPI(u.withProgram("openmpi"), apart, withLauncher, func(spec *v1alpha1.GPUJobSpec) {
		main := &spec.Template.Spec.Containers[0]
		main.Command = main.Command[1:] // plain mpirun
	})
}

// Left to itself, mpirun kills its ranks a second or two after SIGTERM.
func TestMPIRanksHaveTheGracePeriodToSave(t *testing.T) {
	for _, program := range []string{"openmpi", "openmpi4", "mpich"} {
		t.Run(program, func(t *testing.T) {
			u := newRestrictedUser(t)
			job := u.awaitRunning(u.applyExample("mpi.yaml", u.withProgram(program), apart, sized(2, 1), inEachTemplate(func(template *corev1.PodTemplateSpec) {
				template.Spec.Containers[0].Command = []string{podset.LeaderCommand, "mpirun", "python", "-u", "-c", `
import signal, time
from mpi4py import MPI
stopped = []
signal.signal(signal.SIGTERM, lambda *_: stopped.append(1))
print(f"training {MPI.COMM_WORLD.rank}")
while not stopped:
    time.sleep(0.1)
time.sleep(8)
print(f"saved {MPI.COMM_WORLD.rank} after {MPI.COMM_WORLD.allreduce(len(stopped))} signals")`}
			})))
			u.awaitLog(job.Status.Workers[0].Pod, "training 0", "training 1")
			u.gpujob("cancel", job.Name).exits(0)
			u.awaitPhase(job.Name, v1alpha1.PhaseFailed)
			must(t, contains(u.kubectl("logs", job.Status.Workers[0].Pod), "saved 0 after 2 signals", "saved 1 after 2 signals"))
		})
	}
}
