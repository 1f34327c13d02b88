package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const (
	byJob       = "job"
	byNode      = "node"
	byPod       = "pod"
	byReference = "reference"
	byArray     = "array"
	// byFormerJob has the pods that have a job's label and no job as their owner.
	byFormerJob = "formerJob"
	// byFreeClass has the free PersistentVolumes.
	byFreeClass = "freeClass"
	// byClosedNode has the pods that close their nodes, unless those are counted.
	byClosedNode     = "closedNode"
	byChangingNode   = "changingNode"
	byTaintedNode    = "taintedNode"
	byPlaceholderJob = "placeholderJob"
)

var indexes = map[Resource]cache.Indexers{
	Jobs: {
		byJob:       indexOne(func(job *v1alpha1.GPUJob) string { return string(IDOf(job)) }),
		byReference: indexMany(referencesOf),
		byArray:     indexOne(arrayKeyOf),
	},
	Pods: {
		byJob:            indexOne(func(pod *corev1.Pod) string { return string(OwnerOf(pod)) }),
		byFormerJob:      indexOne(formerJobOf),
		byNode:           indexOne(nodeOfWorker),
		byClosedNode:     indexOne(nodeClosedBy),
		byPlaceholderJob: indexOne(func(pod *corev1.Pod) string { return string(PlaceholderFor(pod)) }),
	},
	Claims: {
		byJob:  indexOne(func(claim *resourcev1.ResourceClaim) string { return string(LabelledJob(claim)) }),
		byNode: indexOne(podset.NodeOf),
		byPod:  indexMany(podKeysOf),
	},
	Volumes: {byFreeClass: indexMany(func(volume *corev1.PersistentVolume) []string {
		if IsFree(volume) {
			return []string{volume.Spec.StorageClassName}
		}
		return nil
	})},
	Slices: {
		byNode:         indexOne(func(slice *inventory.Slice) string { return slice.Node }),
		byChangingNode: indexOne(nodeChangedBy),
	},
	Nodes:  {byTaintedNode: indexOne(nameIfTainted)},
	Events: {byPod: indexOne(func(event *corev1.Event) string { return event.Namespace + "/" + string(event.InvolvedObject.UID) })},
}

func indexMany[T any](values func(T) []string) cache.IndexFunc {
	return func(obj any) ([]string, error) { return values(obj.(T)), nil }
}

// indexOne leaves out objects whose value is empty.
func indexOne[T any](value func(T) string) cache.IndexFunc {
	return indexMany(func(obj T) []string {
		if v := value(obj); v != "" {
			return []string{v}
		}
		return nil
	})
}

// Reference names an object whose change bears on a job. With no Name it may stand for all of a kind.
type Reference struct {
	Resource        Resource
	Namespace, Name string
}

func (r Reference) String() string { return r.Resource.String() + "/" + r.Namespace + "/" + r.Name }

// JobReference is to a job or an array. It shortens the name as an array's label does.
func JobReference(namespace, name string) Reference {
	return Reference{Jobs, namespace, podset.LabelValue(name)}
}

func referencesOf(job *v1alpha1.GPUJob) []string {
	if job.Status.Phase.Finished() {
		return nil
	}
	refs := []string{
		Reference{Resource: Namespaces, Name: job.Namespace}.String(),
		Reference{Resource: PriorityClasses, Name: podset.PriorityClassName(job)}.String(),
	}
	for _, name := range podset.WaitsFor(job) {
		refs = append(refs, JobReference(job.Namespace, name).String())
	}
	for _, set := range podset.Sets(job) {
		for _, name := range podset.VolumeClaims(&set.Template.Spec) {
			refs = append(refs, Reference{VolumeClaims, job.Namespace, name}.String())
		}
		if slices.ContainsFunc(set.Template.Spec.Volumes, IsClaimed) {
			refs = append(refs, Reference{Resource: StorageClasses}.String())
		}
	}
	if job.Status.AttemptStartTime != nil {
		refs = append(refs, Reference{Resource: DisruptionBudgets, Namespace: job.Namespace}.String())
	}
	return refs
}

func formerJobOf(pod *corev1.Pod) string {
	if OwnerOf(pod) != "" {
		return ""
	}
	return string(LabelledJob(pod))
}

func nodeOfWorker(pod *corev1.Pod) string {
	if OwnerOf(pod) == "" && LabelledJob(pod) == "" || !podset.Active(pod) {
		return ""
	}
	return pod.Spec.NodeName
}

type podRef struct {
	name string
	uid  types.UID
}

func podRefs(claim *resourcev1.ResourceClaim) []podRef {
	var refs []podRef
	if owner := metav1.GetControllerOfNoCopy(claim); owner != nil && owner.Kind == "Pod" {
		refs = append(refs, podRef{owner.Name, owner.UID})
	}
	for _, consumer := range claim.Status.ReservedFor {
		if ref := (podRef{consumer.Name, consumer.UID}); !slices.Contains(refs, ref) {
			refs = append(refs, ref)
		}
	}
	return refs
}

func podKeysOf(claim *resourcev1.ResourceClaim) (keys []string) {
	if podset.NodeOf(claim) == "" {
		return nil
	}
	for _, ref := range podRefs(claim) {
		keys = append(keys, claim.Namespace+"/"+ref.name)
	}
	return keys
}
