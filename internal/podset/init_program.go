package podset

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/remoteshell"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const (
	programName = "gpujob-init"
	// programInImage is where the init image has it, and installedProgram where it copies itself to.
	programInImage, installedProgram = "/usr/local/bin/" + programName, remoteshell.BinDir + "/" + programName
	programVolume                    = "gpujob-bin"
)

var programMount = corev1.VolumeMount{Name: programVolume, MountPath: remoteshell.BinDir}

// WithInitProgram returns a copy of the job whose templates have spec.code and the remote shell. The first
// init container copies our program out of its image. A job that has neither, or has finished, is returned as it is.
func WithInitProgram(job *v1alpha1.GPUJob, initImage string) *v1alpha1.GPUJob {
	if job.Spec.Code == "" && !job.Spec.RemoteShell || job.Status.Phase.Finished() {
		return job
	}
	return EditTemplates(job, func(template *corev1.PodTemplateSpec) {
		spec := &template.Spec
		if len(spec.Containers) == 0 {
			return
		}
		install := initContainer(GPUContainer(spec), "gpujob-install", programInImage, "install", remoteshell.BinDir)
		install.Image, install.ImagePullPolicy, install.VolumeMounts = initImage, corev1.PullIfNotPresent, []corev1.VolumeMount{programMount}
		spec.Volumes = append(spec.Volumes, emptyDir(programVolume))
		if job.Spec.Code != "" {
			addCode(spec, job.Spec.Code)
		}
		if job.Spec.RemoteShell {
			addRemoteShell(spec, &install, job)
		}
		spec.InitContainers = slices.Insert(spec.InitContainers, 0, install)
	})
}

func emptyDir(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
}

// initContainer is like main in all that Pod Security, a quota or a LimitRange judges. It runs alone, so it adds no request to the pod.
func initContainer(main *corev1.Container, name string, command ...string) corev1.Container {
	standard := func(all corev1.ResourceList) corev1.ResourceList {
		list := corev1.ResourceList{}
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
			if amount, ok := all[name]; ok {
				list[name] = amount
			}
		}
		return list
	}
	return corev1.Container{
		Name: name, Command: command, Image: main.Image, ImagePullPolicy: main.ImagePullPolicy, SecurityContext: main.SecurityContext,
		Resources: corev1.ResourceRequirements{Requests: standard(main.Resources.Requests), Limits: standard(main.Resources.Limits)},
	}
}
