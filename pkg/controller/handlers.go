package controller

import (
	"cmp"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const (
	// namespaceDelay gathers a quota's many updates into one look at its jobs.
	namespaceDelay = 500 * time.Millisecond
	occupancyDelay = 2 * time.Second
)

// handlers run after the indexer has been updated. They bring the ledger up to
// date and queue keys; they never call the API server.
func (c *controller) handlers() watched[cache.ResourceEventHandler] {
	return watched[cache.ResourceEventHandler]{
		jobs:       onChange(c.jobChanged),
		pods:       onChange(c.podChanged),
		claims:     onChange(c.claimChanged),
		nodes:      onChange(c.nodeChanged),
		quotas:     onChange(c.quotaChanged),
		slices:     onAny(func(s *resourcev1.ResourceSlice) { c.gpusChanged(ptr.Deref(s.Spec.NodeName, "")) }),
		namespaces: onAny(func(ns *corev1.Namespace) { c.queue.AddAfter(key{namespaceKind, ns.Name}, namespaceDelay) }),
		services:   onAny(func(s *corev1.Service) { c.enqueue(jobOfLabelled(s)) }),
		priorityClasses: onAny(func(class *schedulingv1.PriorityClass) {
			c.enqueueNeeding(needClass(class.Name))
			c.enqueueNeeding(needClass("")) // it may be, or have been, the default
		}),
		volumeClaims: onAny(func(claim *corev1.PersistentVolumeClaim) { c.enqueueNeeding(needVolume(claim.Namespace, claim.Name)) }),
		volumes: onAny(func(volume *corev1.PersistentVolume) {
			if ref := volume.Spec.ClaimRef; ref != nil {
				c.enqueueNeeding(needVolume(ref.Namespace, ref.Name))
			}
		}),
		events: onAny(func(event *corev1.Event) {
			if pod := c.cache.pod(event.Namespace, event.InvolvedObject.Name); pod != nil {
				c.enqueue(jobOfPod(pod))
			}
		}),
	}
}

// onChange calls f with a nil before for a new object, and a nil after for a
// deleted one, whose tombstone it unwraps. The two always have the same UID:
// our informer reports an object that was made again as a delete and an add.
func onChange[T any](f func(before, after *T)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { f(nil, obj.(*T)) },
		UpdateFunc: func(before, after any) { f(before.(*T), after.(*T)) },
		DeleteFunc: func(obj any) {
			if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
				obj = tombstone.Obj
			}
			if before, ok := obj.(*T); ok {
				f(before, nil)
			}
		},
	}
}

// onAny calls f with the latest known state of whatever changed.
func onAny[T any](f func(*T)) cache.ResourceEventHandler {
	return onChange(func(before, after *T) { f(cmp.Or(after, before)) })
}

func (c *controller) enqueue(id scheduler.JobID) {
	if id != "" {
		c.queue.Add(jobKey(id))
	}
}

func (c *controller) enqueueNeeding(need string) {
	for _, job := range c.cache.jobsNeeding(need) {
		c.enqueue(idOf(job))
	}
}

func (c *controller) jobChanged(before, after *v1alpha1.GPUJob) {
	job := cmp.Or(after, before)
	c.enqueue(idOf(job))
	if after == nil {
		// The queue cannot cancel a key's timer, which a time limit may have set weeks ahead, but it brings one forward.
		c.queue.AddAfter(jobKey(idOf(job)), time.Second)
	}
	if before == nil || after == nil || before.Generation != after.Generation ||
		before.Status.Phase != after.Status.Phase || before.Status.Reason != after.Status.Reason {
		c.enqueueNeeding(needJob(job.Namespace, job.Name))
	}
	if promised := job.Status.Promised; promised != nil && before != nil && !equality.Semantic.DeepEqual(before.Status.Promised, promised) {
		for _, w := range promised.Workers { // its victims wait for this
			for _, claim := range c.cache.claimsOn(w.Node) {
				c.enqueue(jobOfLabelled(claim))
			}
		}
	}
}

func (c *controller) podChanged(before, after *corev1.Pod) {
	pod := cmp.Or(after, before)
	id := jobOfPod(pod)
	if id != "" {
		c.memories.witness(id, pod, after == nil)
	}
	if before != nil && jobOfPod(before) != id && jobOfPod(before) != "" {
		c.memories.witness(jobOfPod(before), before, true)
		c.enqueue(jobOfPod(before))
	}
	if before == nil || after == nil || takesOtherRoom(before, after) {
		c.ledger.podChanged(pod.Namespace, pod.Name)
	}
	c.enqueue(id)
	switch {
	case id == "" || after == nil:
	case terminal(after):
		c.queue.AddAfter(key{kind: occupancyKind}, occupancyDelay)
	default:
		c.watchIfUnready(after.Spec.NodeName)
	}
}

// watchIfUnready covers for what arrives on a node after it has stopped answering.
func (c *controller) watchIfUnready(node string) {
	if node != "" && !inventory.Ready(orNil(c.cache.nodes.Get(node))) {
		c.queue.Add(key{nodeKind, node})
	}
}

func takesOtherRoom(before, after *corev1.Pod) bool {
	return before.Spec.NodeName != after.Spec.NodeName || terminal(before) != terminal(after) ||
		abandoned(before) != abandoned(after) || jobOfPod(before) != jobOfPod(after) ||
		!equality.Semantic.DeepEqual(requestsOf(before), requestsOf(after))
}

func (c *controller) claimChanged(before, after *resourcev1.ResourceClaim) {
	claim := cmp.Or(after, before)
	id := jobOfLabelled(claim)
	if after == nil && id != "" {
		c.memories.sawDeleted(id, claim.UID)
	}
	c.ledger.claimChanged(claim)
	c.enqueue(id)
	if before != nil && jobOfLabelled(before) != id {
		c.enqueue(jobOfLabelled(before))
	}
	if node := nodeOfClaim(claim); node != "" || before != nil && nodeOfClaim(before) != "" {
		c.queue.AddAfter(key{kind: occupancyKind}, occupancyDelay)
		c.watchIfUnready(node)
	}
}

func (c *controller) nodeChanged(before, after *corev1.Node) {
	name := cmp.Or(after, before).Name
	if before != nil && after != nil && inventory.Ready(before) == inventory.Ready(after) &&
		before.Spec.Unschedulable == after.Spec.Unschedulable && maps.Equal(before.Annotations, after.Annotations) {
		c.ledger.nodeChanged(name) // nothing that a running job cares about
		return
	}
	c.gpusChanged(name)
	c.queue.Add(key{nodeKind, name})
}

// gpusChanged has the jobs on a node look at it again.
func (c *controller) gpusChanged(node string) {
	if node == "" {
		return
	}
	c.ledger.nodeChanged(node)
	for _, claim := range c.cache.claimsOn(node) {
		c.enqueue(jobOfLabelled(claim))
	}
	c.queue.AddAfter(key{kind: occupancyKind}, occupancyDelay)
}

func (c *controller) quotaChanged(before, after *corev1.ResourceQuota) {
	namespace := cmp.Or(after, before).Namespace
	c.ledger.quotaChanged(namespace)
	if before != nil && after != nil && equality.Semantic.DeepEqual(before.Spec, after.Spec) &&
		equality.Semantic.DeepEqual(withoutGPUs(before.Status.Used), withoutGPUs(after.Status.Used)) {
		return // the scheduler counts GPUs itself
	}
	c.queue.AddAfter(key{namespaceKind, namespace}, namespaceDelay)
}

func withoutGPUs(list corev1.ResourceList) corev1.ResourceList {
	list = maps.Clone(list)
	delete(list, inventory.QuotaKey)
	return list
}
