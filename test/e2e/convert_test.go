//go:build e2e && programs

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// runConverted runs a manifest with IMAGE and PROGRAM filled in, and returns rank 0's log once its first attempt has succeeded.
func (u *user) runConverted(manifest, program, environment string) (*v1alpha1.GPUJob, string) {
	u.t.Helper()
	quoted, err := json.Marshal(program)
	must(u.t, err)
	out := u.gpujob("convert", "-f", "-").withInput(strings.NewReplacer("IMAGE", `"`+image+`"`, "PROGRAM", string(quoted)).Replace(manifest)).exits(0)
	job := &v1alpha1.GPUJob{}
	for document := range strings.SplitSeq(out, "---\n") {
		if strings.Contains(document, "\nkind: GPUJob\n") {
			must(u.t, yaml.UnmarshalStrict([]byte(document), job))
		} else {
			u.apply(document)
		}
	}
	u.create(job, u.withProgram(environment), func(spec *v1alpha1.GPUJobSpec) { spec.BackoffLimit = 0 })
	job = u.awaitPhase(job.Name, v1alpha1.PhaseSucceeded)
	return job, u.kubectl("logs", job.Status.Workers[0].Pod)
}

func TestConvertedMPIJobKeepsItsSlots(t *testing.T) {
	// With one slot on two GPUs, it needs a hostfile of its own.
	for _, c := range []struct {
		environment, implementation string
		slots                       int
	}{{"openmpi", "OpenMPI", 2}, {"openmpi", "OpenMPI", 1}, {"openmpi4", "OpenMPI", 1}, {"mpich", "MPICH", 1}} {
		t.Run(fmt.Sprint(c.environment, "-", c.slots), func(t *testing.T) {
			size := 2 * c.slots
			job, log := newUser(t).runConverted(fmt.Sprintf(`
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: mpi}
spec:
  slotsPerWorker: %d
  mpiImplementation: %s
  mpiReplicaSpecs:
    Launcher:
      template: {spec: {containers: [{name: main, image: IMAGE, command: [mpirun, -np, "%d", python, -c, PROGRAM]}]}}
    Worker:
      replicas: 2
      template: {spec: {containers: [{name: main, image: IMAGE, command: [/usr/sbin/sshd, -De], resources: {limits: {nvidia.com/gpu: 2}}}]}}
`, c.slots, c.implementation, size), `import socket
from mpi4py.MPI import COMM_WORLD as world
print(f"process {world.rank} on {socket.gethostname()}: sum {world.allreduce(1)}")`, c.environment)
			for process := range size {
				must(t, contains(log, fmt.Sprintf("process %d on %s-%d: sum %d", process, podset.ServiceName(job), 1+process/c.slots, size)))
			}
		})
	}
}

func TestConvertedRayJobRunsItsEntrypointOnceAllWorkersAreUp(t *testing.T) {
	for name, command := range map[string]string{"generated": "[]", "own": `[bash, -c, "echo own; $KUBERAY_GEN_RAY_START_CMD"]`} {
		t.Run(name, func(t *testing.T) {
			_, log := newUser(t).runConverted(`
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: ray}
spec:
  entrypoint: PROGRAM
  runtimeEnvYAML: "env_vars: {GREETING: it's $(GPUJOB_NAME)}"
  rayClusterSpec:
    headGroupSpec:
      template: {spec: {containers: [{name: head, image: IMAGE, command: `+command+`}]}}
    workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      template: {spec: {containers: [{name: worker, image: IMAGE, command: `+command+`, resources: {limits: {nvidia.com/gpu: 1}}}]}}
`, `python -c "import os, ray; ray.init(); print(os.environ['GREETING'], 'with', ray.cluster_resources()['GPU'], 'GPUs')"`, "ray")
			must(t, contains(log, "it's $(GPUJOB_NAME) with 2.0 GPUs"))
		})
	}
}

func TestConvertedPyTorchJobWhoseRolesDifferIsOneGroup(t *testing.T) {
	_, log := newUser(t).runConverted(`
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: torch}
spec:
  pytorchReplicaSpecs:
    Master:
      template: {spec: {containers: [{name: pytorch, image: IMAGE, command: [torchrun, --no-python, python, -c, PROGRAM], resources: {limits: {nvidia.com/gpu: 2}}}]}}
    Worker:
      replicas: 2
      template:
        spec:
          initContainers: [{name: wait, image: IMAGE, command: [bash, -c, "until (: </dev/tcp/torch-master-0/23456); do sleep 1; done"]}]
          containers: [{name: pytorch, image: IMAGE, command: [torchrun, --no-python, python, -c, PROGRAM], resources: {limits: {nvidia.com/gpu: 1}}}]
`, `import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print(f"sum {total}")
dist.destroy_process_group()`, "pytorch")
	must(t, contains(log, "sum 10"))
}
