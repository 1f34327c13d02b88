package podset

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/remoteshell"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const (
	// IdleCommand and LeaderCommand are for the GPU container of a job with the remote shell.
	IdleCommand, LeaderCommand = remoteshell.BinDir + "/idle", remoteshell.BinDir + "/leader"

	shellVolume, keyVolume = "gpujob-shell", "gpujob-key"
)

// RemoteShellKey returns the job's Secret, with a new random key at each call.
func RemoteShellKey(job *v1alpha1.GPUJob) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: KeyName(job), Namespace: job.Namespace, Labels: jobLabels(job), OwnerReferences: ownedBy(job)},
		Type:       remoteshell.SecretType,
		Immutable:  new(true),
		Data:       map[string][]byte{remoteshell.KeyFile: remoteshell.NewKey()},
	}
}

// KeyName names the Secret of RemoteShellKey.
func KeyName(job *v1alpha1.GPUJob) string { return ServiceName(job) + "-shell" }

// addRemoteShell has the init container write the hostfile, and the GPU container start the server.
func addRemoteShell(spec *corev1.PodSpec, install *corev1.Container, job *v1alpha1.GPUJob) {
	main, files := GPUContainer(spec), corev1.VolumeMount{Name: shellVolume, MountPath: remoteshell.Dir}
	spec.Volumes = append(spec.Volumes, emptyDir(shellVolume),
		corev1.Volume{Name: keyVolume, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: KeyName(job)}}})

	install.Env = []corev1.EnvVar{fromLabel("RANK", v1alpha1.LabelRank), fromLabel("ATTEMPT", v1alpha1.LabelAttempt)}
	install.Command = append(install.Command, describe(job), "$(RANK)", "$(ATTEMPT)")
	install.VolumeMounts = append(install.VolumeMounts, files)

	main.VolumeMounts = append(main.VolumeMounts, programMount, files, corev1.VolumeMount{Name: keyVolume, MountPath: remoteshell.KeyDir, ReadOnly: true})
	mountFile(main, shellVolume, remoteshell.Hostfile, remoteshell.HostfilePath)
	// DeepSpeed looks for these. A pod cannot add to its image's PATH, but nearly every PATH has this folder.
	mountFile(main, shellVolume, remoteshell.Hostfile, "/job/hostfile")
	mountFile(main, programVolume, programName, "/usr/local/bin/ssh")
	mountFile(main, programVolume, programName, "/usr/local/bin/pdsh")
	main.Env = withVariables(main.Env, launcherVariables(spec))

	// A hook runs in the container whatever its command, which may be the image's and unknown to us.
	main.Lifecycle = cmp.Or(main.Lifecycle, &corev1.Lifecycle{})
	if !runFirst(&main.Lifecycle.PostStart, "start") && len(main.Command) > 0 {
		main.Command = slices.Concat([]string{installedProgram, "start"}, main.Command)
	}
	if runsSlurmScript(spec) {
		addSlurm(main)
		return // Its first process stops the tasks itself, after the signal that the script asks for.
	}
	runFirst(&main.Lifecycle.PreStop, "stop")
}

func fromLabel(name, label string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.labels['" + label + "']"}}}
}

func describe(job *v1alpha1.GPUJob) string {
	description := remoteshell.Job{
		Version: remoteshell.Version, Namespace: job.Namespace, Service: ServiceName(job),
		WaitSeconds: int64(StartTimeoutSeconds(job)),
	}
	for _, set := range Sets(job) {
		spec := &set.Template.Spec
		description.Sets = append(description.Sets, remoteshell.Set{
			Workers: int(set.Workers), GPUs: int(set.GPUs), GraceSeconds: GraceSeconds(spec), HostNetwork: spec.HostNetwork,
		})
	}
	text, _ := json.Marshal(description) // It has only strings and numbers.
	return string(text)
}

// mountFile leaves a place to a volume of the user's that covers it.
func mountFile(c *corev1.Container, volume, file, at string) {
	if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return strings.HasPrefix(at+"/", path.Clean(m.MountPath)+"/") }) {
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: volume, SubPath: file, MountPath: at, ReadOnly: true})
	}
}

// runFirst puts a subcommand of our program ahead of the user's hook, unless that is no command.
func runFirst(hook **corev1.LifecycleHandler, subcommand string) bool {
	*hook = cmp.Or(*hook, &corev1.LifecycleHandler{Exec: &corev1.ExecAction{}})
	exec := (*hook).Exec
	if exec != nil {
		exec.Command = slices.Concat([]string{installedProgram, subcommand}, exec.Command)
	}
	return exec != nil
}

// launcherVariables make plain mpirun work.
func launcherVariables(spec *corev1.PodSpec) []corev1.EnvVar {
	const ssh, hydraHostfile = remoteshell.BinDir + "/ssh", remoteshell.Dir + "/" + remoteshell.HydraHostfile
	env := []corev1.EnvVar{
		{Name: "GPUJOB_HOSTFILE", Value: remoteshell.HostfilePath},
		// Open MPI 4 reads the names with OMPI, and 5 those with PRTE.
		{Name: "OMPI_MCA_plm_rsh_agent", Value: ssh},
		{Name: "PRTE_MCA_plm_ssh_agent", Value: ssh},
		// The pods of a node would all pick its first cores.
		{Name: "OMPI_MCA_hwloc_base_binding_policy", Value: "none"},
		{Name: "PRTE_MCA_hwloc_default_binding_policy", Value: "none"},
		{Name: "OMPI_ALLOW_RUN_AS_ROOT", Value: "1"},
		{Name: "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", Value: "1"},
		{Name: "I_MPI_HYDRA_BOOTSTRAP_EXEC", Value: ssh},
		{Name: "I_MPI_HYDRA_HOST_FILE", Value: hydraHostfile},
	}
	// In a Slurm script mpirun takes its hosts and slots from Slurm's variables, and MPICH's starts its proxies with srun.
	if !runsSlurmScript(spec) {
		env = append(env,
			corev1.EnvVar{Name: "OMPI_MCA_orte_default_hostfile", Value: remoteshell.HostfilePath},
			corev1.EnvVar{Name: "PRTE_MCA_prte_default_hostfile", Value: remoteshell.HostfilePath},
			corev1.EnvVar{Name: "HYDRA_LAUNCHER_EXEC", Value: ssh},
			corev1.EnvVar{Name: "HYDRA_HOST_FILE", Value: hydraHostfile})
	}
	if !spec.HostNetwork {
		// Hydra's proxies would call back to the launcher's short name, which resolves only in its own pod.
		env = append(env, corev1.EnvVar{Name: "HYDRA_IFACE", Value: "eth0"}, corev1.EnvVar{Name: "I_MPI_HYDRA_IFACE", Value: "eth0"})
	}
	return env
}

func remoteShellWarnings(job *v1alpha1.GPUJob, set Set) (warnings []string) {
	if len(set.Template.Spec.Containers) == 0 {
		return nil
	}
	main := GPUContainer(&set.Template.Spec)
	runs := func(command string) bool {
		return slices.Contains(main.Command, command) || slices.Contains(main.Args, command)
	}
	if !job.Spec.RemoteShell {
		if runs(IdleCommand) || runs(LeaderCommand) {
			warnings = append(warnings, "the commands in "+remoteshell.BinDir+" are there only with remoteShell: true")
		}
		return warnings
	}
	if hooks := main.Lifecycle; hooks != nil && hooks.PostStart != nil && hooks.PostStart.Exec == nil && len(main.Command) == 0 {
		warnings = append(warnings, "the remote shell cannot start: give the GPU container a command, or make its postStart hook an exec")
	}
	if set.Role == "" && set.Workers > 1 && runs(LeaderCommand) && job.Spec.SuccessPolicy != v1alpha1.SuccessPolicyLeader {
		warnings = append(warnings, "the job will not end with rank 0, since "+LeaderCommand+" waits on the other ranks: set successPolicy: Leader")
	}
	return warnings
}
