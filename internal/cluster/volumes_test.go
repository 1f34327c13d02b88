package cluster

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"
)

func ephemeral(class string) corev1.Volume {
	return corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
		VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &class, Resources: corev1.VolumeResourceRequirements{Requests: resources("storage", "1Ki")},
		}},
	}}}
}

func cacheWithVolumes() *Cache {
	late := new(storagev1.VolumeBindingWaitForFirstConsumer)
	zone := []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: "zone", Values: []string{"a"}}}}}
	cache := NewSnapshot(
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "at-once"}, Provisioner: "example.com/disks"},
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "zonal"}, Provisioner: "example.com/disks", VolumeBindingMode: late, AllowedTopologies: zone},
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "static"}, Provisioner: volumehelpers.NotSupportedProvisioner, VolumeBindingMode: late},
	)
	add := func(name string, mode corev1.PersistentVolumeAccessMode, volume *corev1.PersistentVolumeSpec, change func(*corev1.PersistentVolumeClaim)) {
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name}}
		if claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{mode}; volume != nil {
			claim.Spec.VolumeName, claim.Status.Phase, volume.AccessModes = name, corev1.ClaimBound, claim.Spec.AccessModes
			cache.Add(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: *volume})
		}
		if change != nil {
			change(claim)
		}
		cache.Add(claim)
	}
	const once = corev1.ReadWriteOnce
	pinned := &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{}}
	nfs := &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{}}}
	disk := &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{}}, NodeAffinity: pinned}
	add("nfs", once, nfs, nil)
	add("local", once, &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{}}, NodeAffinity: pinned}, nil)
	add("disk", once, disk, nil)
	add("shared", corev1.ReadWriteMany, disk, nil)
	add("sole", corev1.ReadWriteOncePod, nfs, nil)
	add("classless", once, nil, nil)
	add("binding", once, nfs, func(c *corev1.PersistentVolumeClaim) { c.Status.Phase = corev1.ClaimPending })
	add("deleting", once, nfs, func(c *corev1.PersistentVolumeClaim) { c.DeletionTimestamp = &metav1.Time{} })
	add("elsewhere", once, nfs, func(c *corev1.PersistentVolumeClaim) { c.Namespace = "other" })
	for _, class := range []string{"at-once", "zonal", "static", "typo"} {
		add(class, once, nil, func(c *corev1.PersistentVolumeClaim) { c.Spec.StorageClassName = &class })
	}
	return cache
}

func TestWhatVolumesAskOfANode(t *testing.T) {
	cache := cacheWithVolumes()
	// A name that begins with + is the class of an ephemeral volume.
	for names, want := range map[string]string{
		"":               "0 selectors, 0 unbound, one node [], one pod [], kube-scheduler false",
		"nfs":            "0 selectors, 0 unbound, one node [], one pod [], kube-scheduler false",
		"local":          "1 selectors, 0 unbound, one node [local], one pod [], kube-scheduler false",
		"disk local nfs": "2 selectors, 0 unbound, one node [disk local], one pod [], kube-scheduler true",
		"shared":         "1 selectors, 0 unbound, one node [], one pod [], kube-scheduler true",
		"sole":           "0 selectors, 0 unbound, one node [], one pod [sole], kube-scheduler true",
		"zonal":          "1 selectors, 0 unbound, one node [zonal], one pod [], kube-scheduler true",
		"static":         "0 selectors, 1 unbound, one node [static], one pod [], kube-scheduler true",
		"+static":        "0 selectors, 1 unbound, one node [], one pod [], kube-scheduler true",
		"+at-once":       "0 selectors, 0 unbound, one node [], one pod [], kube-scheduler true",
		"+":              "nothing makes one",
		"+typo":          "there is no StorageClass named",
		"typo":           `there is no StorageClass named "typo"`,
		"at-once":        "has not provided a volume yet",
		"classless":      "it has no StorageClass",
		"binding":        "it waits for the PersistentVolume",
		"deleting":       "is being deleted",
		"elsewhere":      "does not exist",
	} {
		var spec corev1.PodSpec
		for name := range strings.FieldsSeq(names) {
			volume := corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}
			if class, isEphemeral := strings.CutPrefix(name, "+"); isEphemeral {
				volume = ephemeral(class)
			}
			spec.Volumes = append(spec.Volumes, volume)
		}
		needs, err := cache.VolumeNeedsOf("team", &spec)
		got := fmt.Sprintf("%d selectors, %d unbound, one node %v, one pod %v, kube-scheduler %v",
			len(needs.Nodes), len(needs.Unbound), needs.OneNode, needs.OnePod, needs.KubeScheduler)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", names, got, want)
		}
	}
}
