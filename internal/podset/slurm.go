package podset

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/remoteshell"
	"github.com/gpujob/gpujob/internal/slurm"
)

// runsSlurmScript reports whether the pod is one of a job that sbatch has made.
func runsSlurmScript(spec *corev1.PodSpec) bool {
	return setsVariable(GPUContainer(spec).Env, slurm.EnvScript)
}

var hostfileVariables = []string{"OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile", "HYDRA_HOST_FILE", "HYDRA_LAUNCHER_EXEC"}

// addSlurm makes a pod with the remote shell more like a node of a Slurm cluster.
func addSlurm(main *corev1.Container) {
	// mpirun then takes its hosts and slots from Slurm's variables, and MPICH's starts its proxies with srun.
	main.Env = slices.DeleteFunc(main.Env, func(v corev1.EnvVar) bool {
		return slices.Contains(hostfileVariables, v.Name) && strings.HasPrefix(v.Value, "/gpujob/")
	})
	// A login shell starts with a new PATH.
	mountFile(main, programVolume, programName, "/usr/local/bin/srun")
	mountFile(main, programVolume, programName, "/usr/local/bin/scontrol")
	// Scripts tell other nodes what hostname prints. dnsConfig cannot make that resolve, as only the kubelet knows the cluster's domain.
	mountFile(main, shellVolume, remoteshell.ResolvConf, "/etc/resolv.conf")
}
