package podset

import (
	"cmp"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/snapshot"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const (
	// CodePath is where the GPU container finds the snapshot of spec.code.
	CodePath = "/gpujob/code"

	// initProgram is where the init image has gpujob-init.
	initProgram                            = "/usr/local/bin/gpujob-init"
	programPath, partsPath                 = "/gpujob/bin", "/gpujob/snapshot"
	programVolume, partsVolume, codeVolume = "gpujob-bin", "gpujob-snapshot", "gpujob-code"
)

// WithCode returns a copy of the job whose template unpacks spec.code, or the job itself if it has none or has finished.
//
// It takes two init containers. The first copies our program out of its image. The second runs it in the
// job's image, because only there is it the job's user, who must own the files for their modes to hold.
func WithCode(job *v1alpha1.GPUJob, initImage string) *v1alpha1.GPUJob {
	if job.Spec.Code == "" || job.Status.Phase.Finished() || len(job.Spec.Template.Spec.Containers) == 0 {
		return job
	}
	copied := *job
	copied.Spec.Template.Spec = *job.Spec.Template.Spec.DeepCopy()
	spec := &copied.Spec.Template.Spec
	main := GPUContainer(spec)

	empty := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	spec.Volumes = append(spec.Volumes,
		corev1.Volume{Name: programVolume, VolumeSource: empty}, corev1.Volume{Name: codeVolume, VolumeSource: empty},
		corev1.Volume{Name: partsVolume, VolumeSource: corev1.VolumeSource{Projected: projectParts(job.Spec.Code)}})
	program, code := corev1.VolumeMount{Name: programVolume, MountPath: programPath}, corev1.VolumeMount{Name: codeVolume, MountPath: CodePath}

	install := initContainer(main, "gpujob-install", initProgram, "install", programPath)
	install.Image, install.ImagePullPolicy, install.VolumeMounts = initImage, corev1.PullIfNotPresent, []corev1.VolumeMount{program}
	unpack := initContainer(main, "gpujob-unpack", path.Join(programPath, path.Base(initProgram)), "unpack", job.Spec.Code, partsPath, CodePath)
	unpack.VolumeMounts = []corev1.VolumeMount{program, code, {Name: partsVolume, MountPath: partsPath, ReadOnly: true}}
	spec.InitContainers = slices.Insert(spec.InitContainers, 0, install, unpack)

	main.VolumeMounts, main.WorkingDir = append(main.VolumeMounts, code), cmp.Or(main.WorkingDir, CodePath)
	return &copied
}

// projectParts names all the parts that a snapshot can have. The first is stored last, so it alone is waited for.
func projectParts(digest string) *corev1.ProjectedVolumeSource {
	volume := &corev1.ProjectedVolumeSource{}
	for part := range snapshot.MaxParts {
		volume.Sources = append(volume.Sources, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: snapshot.SecretName(digest, part)}, Optional: new(part > 0),
		}})
	}
	return volume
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
