package podset

import (
	"fmt"
	"hash/crc32"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const (
	visibleDevices = "NVIDIA_VISIBLE_DEVICES"
	// EnvRunID is unique to a job, unless its template sets it. A rerun's does, to the earlier job's.
	EnvRunID = "GPUJOB_RUN_ID"
)

// RunID is the default of EnvRunID.
func RunID(job *v1alpha1.GPUJob) string { return ServiceName(job) }

// variables are what the GPU container learns of its job.
func variables(job *v1alpha1.GPUJob, attempt, rank int32) []corev1.EnvVar {
	var env []corev1.EnvVar
	set := func(name string, value any) { env = append(env, corev1.EnvVar{Name: name, Value: fmt.Sprint(value)}) }

	workers, master, port := Count(job), "127.0.0.1", masterPort(job)
	if workers > 1 {
		master = hostname(job, 0) + "." + ServiceName(job)
	}
	set("GPUJOB_NAME", job.Name)
	set("GPUJOB_UID", job.UID)
	set(EnvRunID, RunID(job))
	set("GPUJOB_ATTEMPT", attempt)
	set("GPUJOB_RANK", rank)
	set("GPUJOB_WORKERS", workers)
	set("GPUJOB_GPUS", job.Spec.GPUs)
	set("PET_NNODES", workers)
	set("PET_NPROC_PER_NODE", job.Spec.GPUs)
	set("PET_NODE_RANK", rank)
	set("PET_MASTER_ADDR", master)
	set("PET_MASTER_PORT", port)
	// torchrun kills its processes 30 s after SIGTERM unless told otherwise.
	set("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", GraceSeconds(&job.Spec.Template.Spec))
	if workers > 1 {
		set("MASTER_ADDR", master)
		set("MASTER_PORT", port)
		set("RANK", rank)
		set("WORLD_SIZE", workers)
		set("JAX_COORDINATOR_ADDRESS", fmt.Sprintf("%s:%d", master, port))
	}
	return env
}

// masterPort is torch's usual port, or one of the job's own where jobs share the node's ports.
func masterPort(job *v1alpha1.GPUJob) uint32 {
	if job.Spec.Template.Spec.HostNetwork {
		return 20000 + crc32.ChecksumIEEE([]byte(job.UID))%9500
	}
	return 29500
}

// withVariables puts ours first, so that the user's can refer to them, and
// leaves out those that the user sets.
func withVariables(users, ours []corev1.EnvVar) []corev1.EnvVar {
	return append(slices.DeleteFunc(ours, func(v corev1.EnvVar) bool { return setsVariable(users, v.Name) }), users...)
}

func setsVariable(env []corev1.EnvVar, name string) bool {
	return slices.ContainsFunc(env, func(v corev1.EnvVar) bool { return v.Name == name })
}

// hideOtherGPUs overrides the "all" that CUDA images set, which NVIDIA's runtime
// would honour. A worker's own GPUs arrive through CDI.
func hideOtherGPUs(env []corev1.EnvVar) []corev1.EnvVar {
	env = slices.DeleteFunc(env, func(v corev1.EnvVar) bool { return v.Name == visibleDevices })
	return append(env, corev1.EnvVar{Name: visibleDevices, Value: "void"})
}
