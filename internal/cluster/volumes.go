package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// ErrUnbound is for a volume that no choice of node would bind.
var ErrUnbound = errors.New("is not bound")

// VolumeNeeds is what a pod's volumes ask of its node.
type VolumeNeeds struct {
	// Nodes must all match.
	Nodes []*corev1.NodeSelector
	// Unbound need a free PersistentVolume there.
	Unbound []scheduler.UnboundVolume
	// OneNode and OnePod name the claims that only one node, or one pod, can mount at a time.
	OneNode, OnePod []string
	// KubeScheduler is set if one is not bound yet, or may count against an attach limit.
	KubeScheduler bool
}

// IsClaimed reports whether a volume is that of a PersistentVolumeClaim.
func IsClaimed(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil }

// IsFree takes nil too.
func IsFree(volume *corev1.PersistentVolume) bool {
	return volume != nil && volume.Status.Phase == corev1.VolumeAvailable && volume.Spec.ClaimRef == nil && !podset.Deleting(volume)
}

// VolumeNeedsOfSets is VolumeNeedsOf for the template of each of a job's sets.
func (c *Cache) VolumeNeedsOfSets(job *v1alpha1.GPUJob) (all []VolumeNeeds, err error) {
	for _, set := range podset.Sets(job) {
		needs, problem := c.VolumeNeedsOf(job.Namespace, &set.Template.Spec)
		all, err = append(all, needs), cmp.Or(err, problem)
	}
	return all, err
}

// VolumeNeedsOf fails if a PersistentVolumeClaim is missing, or with ErrUnbound. It still returns the needs of the rest.
func (c *Cache) VolumeNeedsOf(namespace string, spec *corev1.PodSpec) (needs VolumeNeeds, err error) {
	for _, v := range spec.Volumes {
		var problem error
		switch {
		case v.PersistentVolumeClaim != nil:
			problem = c.addClaim(&needs, namespace, v.PersistentVolumeClaim.ClaimName)
		case v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil:
			problem = c.addEphemeral(&needs, v)
		}
		if err == nil {
			err = problem
		}
	}
	return needs, err
}

func (c *Cache) addClaim(needs *VolumeNeeds, namespace, name string) error {
	claim := get[corev1.PersistentVolumeClaim](c, namespace, name)
	if claim == nil || podset.Deleting(claim) {
		return fmt.Errorf("the PersistentVolumeClaim %q does not exist or is being deleted", name)
	}
	modes, attaches, simple := claim.Spec.AccessModes, true, false
	volume := get[corev1.PersistentVolume](c, "", claim.Spec.VolumeName)
	switch {
	case claim.Status.Phase != corev1.ClaimBound:
		if why := c.addUnbound(needs, name, claim); why != "" {
			return fmt.Errorf("the PersistentVolumeClaim %q %w: %s", name, ErrUnbound, why)
		}
	case volume != nil:
		needs.Nodes = append(needs.Nodes, nodesOf(volume)...)
		modes, attaches = volume.Spec.AccessModes, volume.Spec.NFS == nil && volume.Spec.HostPath == nil
		simple = !attaches || volume.Spec.Local != nil
	default:
		attaches = false // The volume cannot be read, so nothing is assumed of it.
	}
	if slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
		needs.OnePod, simple = append(needs.OnePod, name), false
	} else if attaches && !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany) {
		needs.OneNode = append(needs.OneNode, name)
	}
	needs.KubeScheduler = needs.KubeScheduler || !simple
	return nil
}

// addUnbound says why the claim will not be bound when a pod uses it, if it will not.
func (c *Cache) addUnbound(needs *VolumeNeeds, name string, claim *corev1.PersistentVolumeClaim) (why string) {
	className := volumehelpers.GetPersistentVolumeClaimClass(claim)
	switch class := get[storagev1.StorageClass](c, "", className); {
	case claim.Spec.VolumeName != "":
		return fmt.Sprintf("it waits for the PersistentVolume %q", claim.Spec.VolumeName)
	case className == "":
		return "it has no StorageClass, and no PersistentVolume matches it"
	case class == nil:
		return fmt.Sprintf("there is no StorageClass named %q", className)
	case !bindsLate(class):
		return fmt.Sprintf("the StorageClass %q has not provided a volume yet", className)
	case claim.Annotations[volumehelpers.AnnSelectedNode] != "":
		needs.Nodes = append(needs.Nodes, podset.OnlyNode(claim.Annotations[volumehelpers.AnnSelectedNode]))
	default:
		needs.addLateBinding(class, scheduler.UnboundVolume{Name: name, Claim: claimToMatch(claim.Namespace, name, claim.Spec, className)})
	}
	return ""
}

// addEphemeral is for a claim that is made for each pod.
func (c *Cache) addEphemeral(needs *VolumeNeeds, v corev1.Volume) error {
	spec := v.Ephemeral.VolumeClaimTemplate.Spec
	className := c.storageClassOf(spec)
	needs.KubeScheduler = true
	switch class := get[storagev1.StorageClass](c, "", className); {
	case class != nil && bindsLate(class):
		needs.addLateBinding(class, scheduler.UnboundVolume{Name: v.Name, Claim: claimToMatch("", v.Name, spec, className), Ephemeral: true})
	case class != nil && class.Provisioner != volumehelpers.NotSupportedProvisioner:
	case len(byIndex[*corev1.PersistentVolume](c, byFreeClass, className)) > 0:
	case class == nil && className != "":
		return fmt.Errorf("the ephemeral volume %q %w: there is no StorageClass named %q", v.Name, ErrUnbound, className)
	default:
		return fmt.Errorf("the ephemeral volume %q %w: no PersistentVolume of the StorageClass %q is free, and nothing makes one", v.Name, ErrUnbound, className)
	}
	return nil
}

// storageClassOf falls back on the newest default class, as admission does.
func (c *Cache) storageClassOf(spec corev1.PersistentVolumeClaimSpec) string {
	if spec.StorageClassName != nil {
		return *spec.StorageClassName
	}
	newest := &storagev1.StorageClass{}
	for _, class := range list[*storagev1.StorageClass](c) {
		if class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" && (newest.Name == "" || newest.CreationTimestamp.Before(&class.CreationTimestamp)) {
			newest = class
		}
	}
	return newest.Name
}

func bindsLate(class *storagev1.StorageClass) bool {
	return ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
}

func (needs *VolumeNeeds) addLateBinding(class *storagev1.StorageClass, volume scheduler.UnboundVolume) {
	if class.Provisioner == volumehelpers.NotSupportedProvisioner {
		needs.Unbound = append(needs.Unbound, volume)
		return
	}
	allowed := &corev1.NodeSelector{}
	for _, topology := range class.AllowedTopologies {
		var term corev1.NodeSelectorTerm
		for _, r := range topology.MatchLabelExpressions {
			term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: r.Key, Operator: corev1.NodeSelectorOpIn, Values: r.Values})
		}
		allowed.NodeSelectorTerms = append(allowed.NodeSelectorTerms, term)
	}
	if len(allowed.NodeSelectorTerms) > 0 {
		needs.Nodes = append(needs.Nodes, allowed)
	}
}

// claimToMatch keeps only what decides which PersistentVolume suits a claim.
func claimToMatch(namespace, name string, spec corev1.PersistentVolumeClaimSpec, className string) *corev1.PersistentVolumeClaim {
	spec.StorageClassName = &className
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: spec}
}

// nodesOf reads a volume's affinity, and the labels by which older volumes give their zone.
func nodesOf(volume *corev1.PersistentVolume) (selectors []*corev1.NodeSelector) {
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		selectors = append(selectors, affinity.Required)
	}
	for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelTopologyRegion} {
		if values := volume.Labels[key]; values != "" {
			selectors = append(selectors, &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{
				{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: strings.Split(values, "__")}}},
				{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpDoesNotExist}}},
			}})
		}
	}
	return selectors
}
