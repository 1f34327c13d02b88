package integration

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/test/localcluster"
)

var readWriteOnce = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}

// staticClass makes the namespace's StorageClass, for which nothing makes volumes.
func (w *world) staticClass(mode storagev1.VolumeBindingMode) {
	w.ok(cluster.Kube.StorageV1().StorageClasses().Create(w.ctx, &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: w.ns}, Provisioner: "kubernetes.io/no-provisioner", VolumeBindingMode: &mode,
	}, metav1.CreateOptions{}))
}

// disk makes a volume of that class: a local one on the node, or with nil one that is attached.
func (w *world) disk(node *localcluster.Node) {
	volume := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{GenerateName: w.ns + "-", Labels: map[string]string{labelWorld: w.pool}},
		Spec:       corev1.PersistentVolumeSpec{StorageClassName: w.ns, Capacity: resources("storage", "1Gi"), AccessModes: readWriteOnce},
	}
	if node == nil {
		volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "disk.example.com", VolumeHandle: w.ns}
	} else {
		volume.Spec.Local = &corev1.LocalVolumeSource{Path: "/data"}
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{selectsNode(node)}}}
	}
	volume, err := cluster.Kube.CoreV1().PersistentVolumes().Create(w.ctx, volume, metav1.CreateOptions{})
	w.must(err)
	w.eventually("the volume is available", func() bool {
		now, err := cluster.Kube.CoreV1().PersistentVolumes().Get(w.ctx, volume.Name, metav1.GetOptions{})
		return err == nil && now.Status.Phase != corev1.VolumePending
	})
}

func (w *world) claimSpec() corev1.PersistentVolumeClaimSpec {
	return corev1.PersistentVolumeClaimSpec{
		StorageClassName: &w.ns, AccessModes: readWriteOnce, Resources: corev1.VolumeResourceRequirements{Requests: resources("storage", "1Gi")},
	}
}

func (w *world) volumeClaim() {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: w.ns}, Spec: w.claimSpec()}
	w.ok(cluster.Kube.CoreV1().PersistentVolumeClaims(w.ns).Create(w.ctx, claim, metav1.CreateOptions{}))
}

// claimedDisk makes a disk and a claim for it, and returns the change that mounts it.
func (w *world) claimedDisk(node *localcluster.Node, mode storagev1.VolumeBindingMode) change {
	w.staticClass(mode)
	w.disk(node)
	w.volumeClaim()
	return w.mountsVolume
}

func (w *world) mountsVolume(s *spec) {
	s.Template.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: w.ns},
	}}}
}

// mountsScratch gives each worker a volume of its own.
func (w *world) mountsScratch(s *spec) {
	s.Template.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{
		Ephemeral: &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: w.claimSpec()}},
	}}}
	s.Template.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}}
}

func (w *world) volumeIsBound() bool {
	claim, err := cluster.Kube.CoreV1().PersistentVolumeClaims(w.ns).Get(w.ctx, w.ns, metav1.GetOptions{})
	return err == nil && claim.Status.Phase == corev1.ClaimBound
}

func TestAVolumeThatWaitsForItsFirstConsumerIsBound(t *testing.T) {
	w := parallel(t)
	// Packing prefers the smaller node, where the volume cannot be.
	w.node("a", "dgx-h100:1")
	j := w.submit("job", 1, w.claimedDisk(w.node("b", "dgx-h100:4"), storagev1.VolumeBindingWaitForFirstConsumer))
	j.expectFirstAttemptOn(w.nodes[1])
	j.expectExactGPUs(j.status(), 1, 1)
	j.expectBoundByKubeScheduler()
	w.expect(w.volumeIsBound(), "the claim is not bound")
}

func TestABoundVolumeNarrowsTheChoiceOfNode(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	j := w.submit("job", 1, w.mountsVolume)
	j.awaitQueued(w.ns)
	w.claimedDisk(w.node("b", "dgx-h100:4"), storagev1.VolumeBindingImmediate)
	j.expectOn(w.nodes[1])
	second := w.submit("second", 1, w.mountsVolume)
	second.expectOn(w.nodes[1])
	w.expect(len(recorded.podsEver(second.uid)) == 1, "another node was tried first")
}

func TestEachWorkerGoesWhereALocalVolumeIsFree(t *testing.T) {
	w := parallel(t)
	a, b := w.node("a", "dgx-h100"), w.node("b", "dgx-h100")
	w.staticClass(storagev1.VolumeBindingWaitForFirstConsumer)
	w.disk(a)
	j := w.submit("scratch", 2, workers(2), w.mountsScratch)
	j.awaitUntried(scheduler.ReasonTooLarge, "no free PersistentVolume")
	w.disk(b)
	j.expectFirstAttemptOn(a, b)
}

func TestAReadWriteOnceVolumeKeepsAllWorkersOnOneNode(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:4")
	b := w.node("b", "dgx-h100")
	j := w.submit("wide", 4, workers(3), w.claimedDisk(nil, storagev1.VolumeBindingImmediate))
	j.awaitUntried(scheduler.ReasonTooLarge, "ReadWriteOnce volume "+w.ns)
	j.edit(workers(2))
	j.expectFirstAttemptOn(b, b)
}

func TestAJobWhoseClaimCannotBindEvictsNobodyUntilItCan(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100")
	victim := w.run("victim", 8)
	w.volumeClaim()
	j := w.submit("stuck", 8, w.mountsVolume, w.priority(10, corev1.PreemptLowerPriority))
	j.awaitUntried(lifecycle.ReasonVolumeUnbound, "no StorageClass named")
	w.stayUndisturbed(victim)
	w.staticClass(storagev1.VolumeBindingWaitForFirstConsumer)
	j.awaitUntried(scheduler.ReasonNoMatchingNode, "no free PersistentVolume")
	w.stayUndisturbed(victim)
	w.disk(node)
	j.expectFirstAttemptOn(node)
}
