// Package cluster translates a cluster's objects into the scheduler's input. The
// controller and `kubectl gpujob why` both use it, so they agree on who holds a
// GPU, which nodes are closed and what a quota allows. It makes no API calls.
package cluster

import (
	"cmp"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	joblisters "github.com/gpujob/gpujob/pkg/generated/listers/gpujob/v1alpha1"
)

// Resource names a type of object that a Cache holds.
type Resource string

// The resources of a Cache.
const (
	Jobs            Resource = "gpujobs"
	Pods            Resource = "pods"
	Claims          Resource = "resourceclaims"
	Slices          Resource = "resourceslices"
	Nodes           Resource = "nodes"
	Namespaces      Resource = "namespaces"
	Quotas          Resource = "resourcequotas"
	PriorityClasses Resource = "priorityclasses"
	VolumeClaims    Resource = "persistentvolumeclaims"
	Volumes         Resource = "persistentvolumes"
	Services        Resource = "services"
	Events          Resource = "events"
)

// Cache reads objects from indexers. Its pods must have passed through TrimPod.
// Lists come in order of name, a missing object is nil, and nothing that it returns may be changed.
type Cache struct {
	indexers map[Resource]cache.Indexer
	jobs     joblisters.GPUJobLister
}

// NewCache takes an indexer for each Resource, and adds the indexes that it needs.
func NewCache(indexers map[Resource]cache.Indexer) (*Cache, error) {
	var errs []error
	for resource, add := range indexes {
		errs = append(errs, indexers[resource].AddIndexers(add))
	}
	return &Cache{indexers: indexers, jobs: joblisters.NewGPUJobLister(indexers[Jobs])}, errors.Join(errs...)
}

// get is a lister's Get without the cost of an error for what is missing.
func get[T any](c *Cache, resource Resource, namespace, name string) *T {
	obj, _, _ := c.indexers[resource].GetByKey(cache.NewObjectName(namespace, name).String())
	typed, _ := obj.(*T)
	return typed
}

func byIndex[T metav1.Object](c *Cache, resource Resource, index, value string) []T {
	found, _ := c.indexers[resource].ByIndex(index, value) // It fails only for an index that does not exist.
	return sorted[T](found)
}

func list[T metav1.Object](c *Cache, resource Resource) []T {
	return sorted[T](c.indexers[resource].List())
}

func sorted[T metav1.Object](found []any) []T {
	objects := make([]T, len(found))
	for i, obj := range found {
		objects[i] = obj.(T)
	}
	return sortByName(objects)
}

// sortByName keeps map order from deciding anything.
func sortByName[T metav1.Object](objects []T) []T {
	slices.SortFunc(objects, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects
}

// Job returns the job with this ID, and not a later one of its name.
func (c *Cache) Job(id scheduler.JobID) *v1alpha1.GPUJob {
	if jobs := byIndex[*v1alpha1.GPUJob](c, Jobs, byJob, string(id)); len(jobs) > 0 {
		return jobs[0]
	}
	return nil
}

// JobNamed returns the job that has this name now.
func (c *Cache) JobNamed(namespace, name string) *v1alpha1.GPUJob {
	return get[v1alpha1.GPUJob](c, Jobs, namespace, name)
}

// JobsIn lists the jobs of a namespace, or of metav1.NamespaceAll.
func (c *Cache) JobsIn(namespace string) []*v1alpha1.GPUJob {
	jobs, _ := c.jobs.GPUJobs(namespace).List(labels.Everything()) // A lister cannot fail.
	return sortByName(jobs)
}

// JobsReferringTo lists the unfinished jobs that depend on an object.
func (c *Cache) JobsReferringTo(ref Reference) []*v1alpha1.GPUJob {
	return byIndex[*v1alpha1.GPUJob](c, Jobs, byReference, ref.String())
}

// Pod returns the pod of this name.
func (c *Cache) Pod(namespace, name string) *corev1.Pod {
	return get[corev1.Pod](c, Pods, namespace, name)
}

// Claim returns the ResourceClaim of this name.
func (c *Cache) Claim(namespace, name string) *resourcev1.ResourceClaim {
	return get[resourcev1.ResourceClaim](c, Claims, namespace, name)
}

// Node returns the node of this name.
func (c *Cache) Node(name string) *corev1.Node { return get[corev1.Node](c, Nodes, "", name) }

// Namespace returns the namespace of this name.
func (c *Cache) Namespace(name string) *corev1.Namespace {
	return get[corev1.Namespace](c, Namespaces, "", name)
}

// Service returns the Service of this name.
func (c *Cache) Service(namespace, name string) *corev1.Service {
	return get[corev1.Service](c, Services, namespace, name)
}

// Quotas lists a namespace's ResourceQuotas.
func (c *Cache) Quotas(namespace string) []*corev1.ResourceQuota {
	return byIndex[*corev1.ResourceQuota](c, Quotas, cache.NamespaceIndex, namespace)
}

// EventsOf lists the cached events about this very pod.
func (c *Cache) EventsOf(pod *corev1.Pod) []*corev1.Event {
	return byIndex[*corev1.Event](c, Events, byPod, pod.Namespace+"/"+string(pod.UID))
}

// Children are some or all of a job's pods and claims.
type Children struct {
	Pods   []*corev1.Pod
	Claims []*resourcev1.ResourceClaim
}

// Empty reports whether there are none.
func (c Children) Empty() bool { return len(c.Pods)+len(c.Claims) == 0 }

// ChildrenOf lists the pods that name the job as their owner, and the claims that have its label.
func (c *Cache) ChildrenOf(id scheduler.JobID) Children {
	return Children{
		Pods:   byIndex[*corev1.Pod](c, Pods, byJob, string(id)),
		Claims: byIndex[*resourcev1.ResourceClaim](c, Claims, byJob, string(id)),
	}
}

// AllClaims lists every ResourceClaim.
func (c *Cache) AllClaims() []*resourcev1.ResourceClaim {
	return list[*resourcev1.ResourceClaim](c, Claims)
}

// ClaimsOn lists the claims that are allocated GPUs of a node.
func (c *Cache) ClaimsOn(node string) []*resourcev1.ResourceClaim {
	return byIndex[*resourcev1.ResourceClaim](c, Claims, byNode, node)
}

// WorkersOn lists the jobs' active pods on a node.
func (c *Cache) WorkersOn(node string) []*corev1.Pod {
	return byIndex[*corev1.Pod](c, Pods, byNode, node)
}

// PodsOf lists the pod that owns a claim and those that it is reserved for. One that is not cached is nil.
func (c *Cache) PodsOf(claim *resourcev1.ResourceClaim) []*corev1.Pod {
	refs := podRefs(claim)
	pods := make([]*corev1.Pod, len(refs))
	for i, ref := range refs {
		if pod := c.Pod(claim.Namespace, ref.name); pod != nil && pod.UID == ref.uid {
			pods[i] = pod
		}
	}
	return pods
}
