package podset

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/remoteshell"
	"github.com/gpujob/gpujob/internal/slurm"
)

// runsSlurmScript reports whether the pod is one of a job that sbatch has made.
func runsSlurmScript(spec *corev1.PodSpec) bool {
	return setsVariable(GPUContainer(spec).Env, slurm.EnvScript)
}

// addSlurm makes a pod with the remote shell more like a node of a Slurm cluster.
func addSlurm(main *corev1.Container) {
	// A login shell starts with a new PATH.
	mountFile(main, programVolume, programName, "/usr/local/bin/srun")
	mountFile(main, programVolume, programName, "/usr/local/bin/scontrol")
	// Scripts tell other nodes what hostname prints. dnsConfig cannot make that resolve, as only the kubelet knows the cluster's domain.
	mountFile(main, shellVolume, remoteshell.ResolvConf, "/etc/resolv.conf")
}
