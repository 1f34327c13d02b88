package scheduler

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	volumehelpers "k8s.io/component-helpers/storage/volume"
)

// freeVolume is a PersistentVolume that no claim is bound to.
type freeVolume struct {
	object *corev1.PersistentVolume
	// nodes is nil if it can be used anywhere.
	nodes *nodeaffinity.LazyErrorNodeSelector
}

// SetFreeVolume says that a PersistentVolume is available, or with nil that it no longer is.
func (s *Scheduler) SetFreeVolume(name string, volume *corev1.PersistentVolume) {
	if old := s.freeVolumes[name]; old.object == volume {
		return
	}
	free := freeVolume{object: volume}
	if volume == nil {
		delete(s.freeVolumes, name)
	} else {
		if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
			free.nodes = nodeaffinity.NewLazyErrorNodeSelector(affinity.Required)
		}
		s.freeVolumes[name] = free
	}
	for n := range s.allNodes.Ascend {
		n.volumes = slices.DeleteFunc(n.volumes, func(v *corev1.PersistentVolume) bool { return v.Name == name })
		if volume != nil {
			n.offerVolume(free)
		}
	}
	s.forgetConstraints()
}

func (n *node) offerVolume(v freeVolume) {
	if v.nodes != nil {
		// Kubernetes matches a volume's affinity against the labels alone.
		if matches, _ := v.nodes.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: n.object.Labels}}); !matches {
			return
		}
	}
	at, _ := slices.BinarySearchFunc(n.volumes, v.object.Name, func(v *corev1.PersistentVolume, name string) int { return cmp.Compare(v.Name, name) })
	n.volumes = slices.Insert(n.volumes, at, v.object)
}

// volumeBinding is a list of the PersistentVolumes that pods are expected to get. It is never changed, and nil is empty.
type volumeBinding struct {
	earlier *volumeBinding
	wanted  *UnboundVolume
	volume  *corev1.PersistentVolume
}

// bind adds the volumes that one more pod on the node would get, or returns one for which there is none.
func (b *volumeBinding) bind(n *node, wanted []UnboundVolume) (_ *volumeBinding, unmatched *UnboundVolume) {
	bound := b
	for i := range wanted {
		w := &wanted[i]
		volume := bound.volumeOf(w)
		if volume == nil {
			free := slices.DeleteFunc(slices.Clone(n.volumes), bound.has)
			volume, _ = volumehelpers.FindMatchingVolume(w.Claim, free, n.object, nil, true, true) // A malformed selector matches none.
			bound = &volumeBinding{bound, w, volume}
		}
		if !slices.Contains(n.volumes, volume) {
			return b, w
		}
	}
	return bound, nil
}

// volumeOf returns what an earlier pod got for a claim that they share, or nil.
func (b *volumeBinding) volumeOf(w *UnboundVolume) *corev1.PersistentVolume {
	for ; b != nil && !w.Ephemeral; b = b.earlier {
		if !b.wanted.Ephemeral && b.wanted.Claim.Namespace == w.Claim.Namespace && b.wanted.Claim.Name == w.Claim.Name {
			return b.volume
		}
	}
	return nil
}

func (b *volumeBinding) has(volume *corev1.PersistentVolume) bool {
	for ; b != nil; b = b.earlier {
		if b.volume == volume {
			return true
		}
	}
	return false
}
