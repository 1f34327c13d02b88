package podset

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/slurm"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const (
	visibleDevices = "NVIDIA_VISIBLE_DEVICES"
	envUID         = "GPUJOB_UID"
	envMasterPort  = "MASTER_PORT"
	// EnvRunID is unique to a job, unless its template sets it. A rerun's does, to the earlier job's.
	EnvRunID = "GPUJOB_RUN_ID"
	// EnvService lets a template spell the Address of any rank. A job of one pod has none.
	EnvService = "GPUJOB_SERVICE"
)

// noVisibleDevices overrides the "all" that CUDA images set, which NVIDIA's runtime
// would honour. A worker's own GPUs arrive through CDI.
var noVisibleDevices = corev1.EnvVar{Name: visibleDevices, Value: "void"}

// RunID is the default of EnvRunID.
func RunID(job *v1alpha1.GPUJob) string { return ServiceName(job) }

// AddressVariable names the variable that has the address of a role's first worker.
func AddressVariable(role string) string {
	return "GPUJOB_" + strings.ToUpper(strings.ReplaceAll(role, "-", "_")) + "_ADDR"
}

// variables are what the GPU container learns of its job. Those for a rendezvous describe its own set.
func variables(job *v1alpha1.GPUJob, own Set, spec *corev1.PodSpec, attempt, rank int32) []corev1.EnvVar {
	var env []corev1.EnvVar
	set := func(name string, value any) { env = append(env, corev1.EnvVar{Name: name, Value: fmt.Sprint(value)}) }

	master, port := "127.0.0.1", masterPort(job, own)
	if own.Workers > 1 {
		master = Address(job, own.FirstRank)
	}
	set("GPUJOB_NAME", job.Name)
	set(envUID, job.UID)
	set(EnvRunID, RunID(job))
	set("GPUJOB_ATTEMPT", attempt)
	set("GPUJOB_RANK", rank)
	set("GPUJOB_WORKERS", own.Workers)
	set("GPUJOB_GPUS", own.GPUs)
	if Count(job) > 1 {
		set(EnvService, ServiceName(job))
	}
	if len(job.Spec.Roles) > 0 {
		set("GPUJOB_ROLE", own.Name())
		for _, s := range Sets(job) {
			set(AddressVariable(s.Name()), Address(job, s.FirstRank))
		}
	}
	// A Slurm script sets up its own rendezvous, and these would change what it means.
	rendezvous := !runsSlurmScript(spec)
	if rendezvous {
		set("PET_NNODES", own.Workers)
		set("PET_NPROC_PER_NODE", max(own.GPUs, 1))
		set("PET_NODE_RANK", rank-own.FirstRank)
		set("PET_MASTER_ADDR", master)
		set("PET_MASTER_PORT", port)
	}
	if restarts := attempt - 1 - job.Status.UnstartedAttempts; restarts > 0 && runsSlurmScript(spec) {
		set(slurm.EnvRestartCount, restarts)
	}
	// torchrun kills its processes 30 s after SIGTERM unless told otherwise.
	set("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", GraceSeconds(spec))
	if job.Spec.StallTimeoutSeconds != nil {
		set("PYTHONUNBUFFERED", 1) // Output that waits in a buffer would pass for a stall.
	}
	if rendezvous && own.Workers > 1 {
		set("MASTER_ADDR", master)
		set(envMasterPort, port)
		set("RANK", rank-own.FirstRank)
		set("WORLD_SIZE", own.Workers)
		set("JAX_COORDINATOR_ADDRESS", master+":"+port)
	}
	return env
}

// masterPort is the user's MASTER_PORT. Without one it is torch's usual port, or one of the set's own where pods share the node's ports.
func masterPort(job *v1alpha1.GPUJob, set Set) string {
	for _, v := range slices.Backward(GPUContainer(&set.Template.Spec).Env) {
		switch {
		case v.Name != envMasterPort:
		case v.ValueFrom != nil || strings.Contains(v.Value, "$("):
			return masterPortReference
		case v.Value != "":
			return v.Value
		}
	}
	if set.Template.Spec.HostNetwork {
		return fmt.Sprint(20000 + crc32.ChecksumIEEE([]byte(string(job.UID)+set.Role))%9500)
	}
	return "29500"
}

// masterPortReference stands for a port that only the kubelet can work out.
const masterPortReference = "$(" + envMasterPort + ")"

// withVariables puts ours first, so that the user's can refer to them, and leaves out those that the user sets.
// Those that refer to the user's MASTER_PORT must follow it.
func withVariables(users, ours []corev1.EnvVar) []corev1.EnvVar {
	var first, afterPort []corev1.EnvVar
	for _, v := range ours {
		switch {
		case setsVariable(users, v.Name):
		case strings.Contains(v.Value, masterPortReference):
			afterPort = append(afterPort, v)
		default:
			first = append(first, v)
		}
	}
	at := len(users)
	for at > 0 && users[at-1].Name != envMasterPort {
		at--
	}
	return slices.Concat(first, users[:at], afterPort, users[at:])
}

func setsVariable(env []corev1.EnvVar, name string) bool {
	return slices.ContainsFunc(env, func(v corev1.EnvVar) bool { return v.Name == name })
}

func withoutVariable(env []corev1.EnvVar, name string) []corev1.EnvVar {
	return slices.DeleteFunc(env, func(v corev1.EnvVar) bool { return v.Name == name })
}
