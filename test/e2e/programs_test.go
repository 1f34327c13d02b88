//go:build e2e && programs

package e2e

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// programClaim makes a claim for an environment of hack/kind/programs.txt, since the restricted profile forbids a hostPath.
// The claim has the environment's name, and must be mounted at prefix. path is a PATH that has its programs.
func (u *user) programClaim(name string) (prefix, path string) {
	u.t.Helper()
	prefix = "/mnt/" + name + "/env"
	volume := u.namespace + "-" + name
	u.t.Cleanup(func() { kubectl(u.t, "delete", "persistentvolume", volume, "--wait=false", "--ignore-not-found") })
	u.apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: ` + volume + `}, spec: {
  capacity: {storage: 1Gi}, accessModes: [ReadOnlyMany], hostPath: {path: ` + prefix + `, type: Directory}}}`)
	u.apply(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: ` + name + `}, spec: {
  volumeName: ` + volume + `, storageClassName: "", accessModes: [ReadOnlyMany], resources: {requests: {storage: 1Gi}}}}`)
	u.kubectl("wait", "--for=jsonpath={.status.phase}=Bound", "--timeout="+patience.String(), "persistentvolumeclaim/"+name)
	return prefix, prefix + "/bin:/usr/local/bin:/usr/bin:/bin"
}

// withProgram swaps the image of every role for an environment of hack/kind/programs.txt.
func (u *user) withProgram(name string) option {
	u.t.Helper()
	prefix, path := u.programClaim(name)
	return inEachTemplate(func(template *corev1.PodTemplateSpec) {
		pod := &template.Spec
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name, ReadOnly: true},
		}})
		main := podset.GPUContainer(pod)
		main.Image, main.ImagePullPolicy = image, corev1.PullIfNotPresent
		main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: prefix})
		main.Env = append(main.Env, corev1.EnvVar{Name: "PATH", Value: path})
	})
}

// apart gives each pod of the top-level template a node of its own.
func apart(spec *v1alpha1.GPUJobSpec) {
	spec.Template.Labels = map[string]string{"app": "apart"}
	spec.Template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: spec.Template.Labels},
		}},
	}}
}
