package cluster

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// NewSnapshot returns a Cache of these objects, for callers that list instead of watching.
func NewSnapshot(objects ...runtime.Object) *Cache {
	indexers := map[Resource]cache.Indexer{}
	for _, resource := range []Resource{Jobs, Pods, Claims, Slices, Nodes, Namespaces, Quotas, PriorityClasses, VolumeClaims, Volumes, Services, Events} {
		indexers[resource] = cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	}
	c, err := NewCache(indexers)
	utilruntime.Must(err) // The indexers are new, so no index clashes.
	c.Add(objects...)
	return c
}

// Add puts objects in a snapshot, or replaces those of their names.
func (c *Cache) Add(objects ...runtime.Object) {
	for _, obj := range objects {
		if pod, ok := obj.(*corev1.Pod); ok {
			obj = TrimPod(pod)
		}
		utilruntime.Must(c.indexers[resourceOf(obj)].Update(obj)) // Every such object has a key.
	}
}

func resourceOf(obj runtime.Object) Resource {
	switch obj.(type) {
	case *v1alpha1.GPUJob:
		return Jobs
	case *corev1.Pod:
		return Pods
	case *resourcev1.ResourceClaim:
		return Claims
	case *resourcev1.ResourceSlice:
		return Slices
	case *corev1.Node:
		return Nodes
	case *corev1.Namespace:
		return Namespaces
	case *corev1.ResourceQuota:
		return Quotas
	case *schedulingv1.PriorityClass:
		return PriorityClasses
	case *corev1.PersistentVolumeClaim:
		return VolumeClaims
	case *corev1.PersistentVolume:
		return Volumes
	case *corev1.Service:
		return Services
	case *corev1.Event:
		return Events
	}
	panic(fmt.Sprintf("cluster: a cache does not hold %T", obj))
}
