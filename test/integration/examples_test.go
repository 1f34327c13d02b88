package integration

import (
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// provision does for the namespace's claims what a cluster's default StorageClass would.
func (w *world) provision() {
	claims, err := cluster.Kube.CoreV1().PersistentVolumeClaims(w.ns).List(w.ctx, metav1.ListOptions{})
	w.must(err)
	for _, claim := range claims.Items {
		w.ok(cluster.Kube.CoreV1().PersistentVolumes().Create(w.ctx, &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{GenerateName: w.ns + "-"},
			Spec: corev1.PersistentVolumeSpec{
				Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes,
				ClaimRef:               &corev1.ObjectReference{Namespace: w.ns, Name: claim.Name, UID: claim.UID},
				PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}},
			},
		}, metav1.CreateOptions{}))
	}
}

// The examples select no node, so no other test may have one.
func TestEveryExampleRunsWithoutAWarning(t *testing.T) {
	w := alone(t)
	for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
		w.node(name, "dgx-h100")
	}
	dir := filepath.Join(cluster.Root, "examples")
	files, err := filepath.Glob(filepath.Join(dir, "*.yaml"))
	w.must(err)
	w.kubectl("", "apply", "--validate=strict", "--warnings-as-errors", "-f", dir)
	w.provision()
	jobs, err := w.jobs().List(w.ctx, metav1.ListOptions{})
	w.must(err)
	w.expect(len(files) > 0 && len(jobs.Items) >= len(files), "%d files made %d jobs", len(files), len(jobs.Items))
	slices.SortFunc(jobs.Items, func(a, b v1alpha1.GPUJob) int { return len(a.Spec.After) - len(b.Spec.After) })
	for _, object := range jobs.Items {
		for _, earlier := range object.Spec.After {
			w.follow(earlier).exit(0, exit{})
		}
		j := w.follow(object.Name)
		s := j.awaitCurrent()
		for _, set := range podset.Sets(&object) {
			part := s
			part.GPUs = usage.RoleOf(&s, set.Role).GPUs
			part.Workers = slices.DeleteFunc(slices.Clone(s.Workers), func(w v1alpha1.WorkerStatus) bool { return w.Role != set.Role })
			j.expectExactGPUs(part, int(set.GPUs), int(set.Workers))
		}
		w.expect(len(s.Warnings) == 0, "%s: %q", j.name, s.Warnings)
	}
}
