package podset

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/snapshot"
)

const (
	// CodePath is where the GPU container finds the snapshot of spec.code.
	CodePath = "/gpujob/code"

	partsPath               = "/gpujob/snapshot"
	partsVolume, codeVolume = "gpujob-snapshot", "gpujob-code"
)

// addCode unpacks in the job's image, because only there does our program run as the job's user,
// who must own the files for their modes to hold.
func addCode(spec *corev1.PodSpec, digest string) {
	main, code := GPUContainer(spec), corev1.VolumeMount{Name: codeVolume, MountPath: CodePath}
	spec.Volumes = append(spec.Volumes,
		emptyDir(codeVolume), corev1.Volume{Name: partsVolume, VolumeSource: corev1.VolumeSource{Projected: projectParts(digest)}})

	unpack := initContainer(main, "gpujob-unpack", installedProgram, "unpack", digest, partsPath, CodePath)
	unpack.VolumeMounts = []corev1.VolumeMount{programMount, code, {Name: partsVolume, MountPath: partsPath, ReadOnly: true}}
	spec.InitContainers = slices.Insert(spec.InitContainers, 0, unpack)

	main.VolumeMounts, main.WorkingDir = append(main.VolumeMounts, code), cmp.Or(main.WorkingDir, CodePath)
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
