// Package cluster translates a cluster's objects into the scheduler's input. The
// controller and `kubectl gpujob why` both use it, so they agree on who holds a
// GPU, which nodes are closed and what a quota allows. It makes no API calls.
package cluster

import (
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	joblisters "github.com/gpujob/gpujob/pkg/generated/listers/gpujob/v1alpha1"
)

// Resource is a type of object that a Cache holds. For Slices it holds an inventory.Slice of each.
type Resource = reflect.Type

var (
	Jobs              = reflect.TypeFor[*v1alpha1.GPUJob]()
	GPUQuotas         = reflect.TypeFor[*v1alpha1.GPUQuota]()
	Pods              = reflect.TypeFor[*corev1.Pod]()
	Claims            = reflect.TypeFor[*resourcev1.ResourceClaim]()
	Slices            = reflect.TypeFor[*resourcev1.ResourceSlice]()
	Nodes             = reflect.TypeFor[*corev1.Node]()
	Namespaces        = reflect.TypeFor[*corev1.Namespace]()
	Quotas            = reflect.TypeFor[*corev1.ResourceQuota]()
	PriorityClasses   = reflect.TypeFor[*schedulingv1.PriorityClass]()
	VolumeClaims      = reflect.TypeFor[*corev1.PersistentVolumeClaim]()
	Volumes           = reflect.TypeFor[*corev1.PersistentVolume]()
	StorageClasses    = reflect.TypeFor[*storagev1.StorageClass]()
	DisruptionBudgets = reflect.TypeFor[*policyv1.PodDisruptionBudget]()
	Services          = reflect.TypeFor[*corev1.Service]()
	Events            = reflect.TypeFor[*corev1.Event]()
)

// Cache reads objects from indexers. They must have passed through Trim.
// Lists come in order of name, a missing object is nil, and nothing that it returns may be changed.
type Cache struct {
	indexers map[Resource]cache.Indexer
	jobs     joblisters.GPUJobLister
}

// Trim returns what a Cache holds in an object's place. It changes nothing, and may be applied twice.
func Trim(obj runtime.Object) runtime.Object {
	switch obj := obj.(type) {
	case *corev1.Pod:
		return TrimPod(obj)
	case *resourcev1.ResourceSlice:
		return inventory.DecodeSlice(obj)
	}
	return obj
}

func NewCache(indexerOf func(Resource) cache.Indexer) *Cache {
	indexers := map[Resource]cache.Indexer{}
	for _, resource := range []Resource{
		Jobs, GPUQuotas, Pods, Claims, Slices, Nodes, Namespaces, Quotas, PriorityClasses, VolumeClaims, Volumes, StorageClasses, DisruptionBudgets, Services, Events,
	} {
		indexers[resource] = indexerOf(resource)
		utilruntime.Must(indexers[resource].AddIndexers(indexes[resource]))
	}
	return &Cache{indexers: indexers, jobs: joblisters.NewGPUJobLister(indexers[Jobs])}
}

// NewIndexer is for a resource that has no informer.
func NewIndexer() cache.Indexer {
	return cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
}

// NewSnapshot returns a Cache of these objects, for callers that list instead of watching.
func NewSnapshot(objects ...runtime.Object) *Cache {
	c := NewCache(func(Resource) cache.Indexer { return NewIndexer() })
	c.Add(objects...)
	return c
}

// Add is for a snapshot. It replaces objects of the same names.
func (c *Cache) Add(objects ...runtime.Object) {
	for _, obj := range objects {
		utilruntime.Must(c.indexers[reflect.TypeOf(obj)].Update(Trim(obj))) // Every such object has a key.
	}
}

// get is a lister's Get without the cost of an error for what is missing.
func get[T any](c *Cache, namespace, name string) *T {
	obj, _, _ := c.indexers[reflect.TypeFor[*T]()].GetByKey(cache.NewObjectName(namespace, name).String())
	typed, _ := obj.(*T)
	return typed
}

func byIndex[T metav1.Object](c *Cache, index, value string) []T {
	found, _ := c.indexers[reflect.TypeFor[T]()].ByIndex(index, value) // It fails only for an index that does not exist.
	return sorted[T](found)
}

func list[T metav1.Object](c *Cache) []T { return sorted[T](c.indexers[reflect.TypeFor[T]()].List()) }

func sorted[T metav1.Object](found []any) []T { return sortByName(typed[T](found)) }

func typed[T any](found []any) []T {
	objects := make([]T, len(found))
	for i, obj := range found {
		objects[i] = obj.(T)
	}
	return objects
}

// sortByName keeps map order from deciding anything.
func sortByName[T metav1.Object](objects []T) []T {
	slices.SortFunc(objects, func(a, b T) int {
		if order := strings.Compare(a.GetNamespace(), b.GetNamespace()); order != 0 {
			return order
		}
		return strings.Compare(a.GetName(), b.GetName())
	})
	return objects
}

// Job returns the job with this ID, and not a later one of its name.
func (c *Cache) Job(id scheduler.JobID) *v1alpha1.GPUJob {
	if jobs := byIndex[*v1alpha1.GPUJob](c, byJob, string(id)); len(jobs) > 0 {
		return jobs[0]
	}
	return nil
}

func (c *Cache) JobNamed(namespace, name string) *v1alpha1.GPUJob {
	return get[v1alpha1.GPUJob](c, namespace, name)
}

func (c *Cache) JobsIn(namespace string) []*v1alpha1.GPUJob {
	jobs, _ := c.jobs.GPUJobs(namespace).List(labels.Everything()) // A lister cannot fail.
	return sortByName(jobs)
}

// JobsReferringTo lists the unfinished jobs that depend on an object.
func (c *Cache) JobsReferringTo(ref Reference) []*v1alpha1.GPUJob {
	return byIndex[*v1alpha1.GPUJob](c, byReference, ref.String())
}

func (c *Cache) Pod(namespace, name string) *corev1.Pod { return get[corev1.Pod](c, namespace, name) }

func (c *Cache) Claim(namespace, name string) *resourcev1.ResourceClaim {
	return get[resourcev1.ResourceClaim](c, namespace, name)
}

func (c *Cache) Node(name string) *corev1.Node { return get[corev1.Node](c, "", name) }

func (c *Cache) Namespace(name string) *corev1.Namespace {
	return get[corev1.Namespace](c, "", name)
}

func (c *Cache) Service(namespace, name string) *corev1.Service {
	return get[corev1.Service](c, namespace, name)
}

func (c *Cache) Quotas(namespace string) []*corev1.ResourceQuota {
	return byIndex[*corev1.ResourceQuota](c, cache.NamespaceIndex, namespace)
}

// EventsOf lists the cached events about this very pod.
func (c *Cache) EventsOf(pod *corev1.Pod) []*corev1.Event {
	return byIndex[*corev1.Event](c, byPod, pod.Namespace+"/"+string(pod.UID))
}

type Children struct {
	Pods   []*corev1.Pod
	Claims []*resourcev1.ResourceClaim
}

func (c Children) Empty() bool { return len(c.Pods)+len(c.Claims) == 0 }

// ChildrenOf lists the pods that name the job as their owner, and the claims that have its label.
func (c *Cache) ChildrenOf(id scheduler.JobID) Children {
	return Children{
		Pods:   byIndex[*corev1.Pod](c, byJob, string(id)),
		Claims: byIndex[*resourcev1.ResourceClaim](c, byJob, string(id)),
	}
}

// OrphansOf lists the pods that have the job's label and have lost it as their owner.
func (c *Cache) OrphansOf(id scheduler.JobID) []*corev1.Pod {
	return byIndex[*corev1.Pod](c, byFormerJob, string(id))
}

// DeletedJobs lists the jobs that are gone, and that pods or claims still name.
func (c *Cache) DeletedJobs() (ids []scheduler.JobID) {
	pods := c.indexers[Pods]
	named := slices.Concat(pods.ListIndexFuncValues(byJob), pods.ListIndexFuncValues(byFormerJob), c.indexers[Claims].ListIndexFuncValues(byJob))
	slices.Sort(named)
	for _, id := range slices.Compact(named) {
		if c.Job(scheduler.JobID(id)) == nil {
			ids = append(ids, scheduler.JobID(id))
		}
	}
	return ids
}

// HasPods reports whether any pod names the job as its owner.
func (c *Cache) HasPods(id scheduler.JobID) bool {
	pods, _ := c.indexers[Pods].ByIndex(byJob, string(id)) // The index exists.
	return len(pods) > 0
}

func (c *Cache) AllClaims() []*resourcev1.ResourceClaim { return list[*resourcev1.ResourceClaim](c) }

// ClaimsOn lists the claims that are allocated GPUs of a node.
func (c *Cache) ClaimsOn(node string) []*resourcev1.ResourceClaim {
	return byIndex[*resourcev1.ResourceClaim](c, byNode, node)
}

// WorkersOn lists the jobs' active pods on a node, and their orphans.
func (c *Cache) WorkersOn(node string) []*corev1.Pod {
	return byIndex[*corev1.Pod](c, byNode, node)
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
