package controller

import (
	"cmp"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/internal/array"
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// These delays gather many events into one sync.
const (
	dependentsDelay = 100 * time.Millisecond
	namespaceDelay  = 500 * time.Millisecond
	occupancyDelay  = 2 * time.Second
	// workersPerMillisecond gives the largest gang a delay of a tenth of a second.
	workersPerMillisecond = 5
)

// handlers run after the indexer has been updated. They update the scheduler
// cache and queue keys, and never call the API server.
type handlers struct{ *controller }

func newHandlers(c *controller) map[cluster.Resource]cache.ResourceEventHandler {
	h := handlers{c}
	return map[cluster.Resource]cache.ResourceEventHandler{
		cluster.Jobs:      onChange(h.jobChanged),
		cluster.Pods:      onChange(h.podChanged),
		cluster.Claims:    onChange(h.claimChanged),
		cluster.Nodes:     onChange(h.nodeChanged),
		cluster.Quotas:    onChange(h.quotaChanged),
		cluster.GPUQuotas: onChange(h.gpuQuotaChanged),
		cluster.Slices:    onAny(func(s *inventory.Slice) { h.gpusChanged(s.Node) }),
		cluster.Namespaces: onAny(func(ns *corev1.Namespace) {
			h.scheduler.namespaceChanged(ns.Name)
			h.namespaceChanged(ns.Name)
		}),
		cluster.Services: onAny(func(s *corev1.Service) { h.enqueueJob(cluster.LabelledJob(s)) }),
		cluster.PriorityClasses: onAny(func(class *schedulingv1.PriorityClass) {
			h.enqueueReferrers(cluster.Reference{Resource: cluster.PriorityClasses, Name: class.Name}, 0)
			h.enqueueReferrers(cluster.Reference{Resource: cluster.PriorityClasses}, 0) // It may be, or have been, the default.
		}),
		cluster.VolumeClaims: onAny(func(claim *corev1.PersistentVolumeClaim) { h.volumeChanged(claim.Namespace, claim.Name) }),
		cluster.Volumes: onAny(func(volume *corev1.PersistentVolume) {
			h.scheduler.volumeChanged(volume.Name)
			if ref := volume.Spec.ClaimRef; ref != nil {
				h.volumeChanged(ref.Namespace, ref.Name)
			} else {
				h.storageChanged()
			}
		}),
		cluster.StorageClasses:    onAny(func(*storagev1.StorageClass) { h.storageChanged() }),
		cluster.DisruptionBudgets: onChange(h.budgetChanged),
		cluster.Events: onAny(func(event *corev1.Event) {
			if pod := h.cache.Pod(event.Namespace, event.InvolvedObject.Name); pod != nil {
				h.enqueueJob(cluster.OwnerOf(pod))
			}
		}),
	}
}

// onChange calls f with a nil before for a new object, and a nil after for a deleted one.
// The two always have the same UID, because our informer reports an object that was made again as a delete and an add.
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

func (h handlers) jobChanged(before, after *v1alpha1.GPUJob) {
	job := cmp.Or(after, before)
	h.enqueueJob(cluster.IDOf(job))
	h.enqueueTeam(job.Namespace)
	if before == nil {
		h.metrics.gpuSeconds.WithLabelValues(job.Namespace) // Prometheus sees an increase only after a first sample.
	}
	if after == nil {
		// The queue cannot cancel a key's timer, which a time limit may have set weeks ahead. It can bring it forward.
		h.queue.AddAfter(jobKey(cluster.IDOf(job)), time.Second)
	}
	cameOrEnded := before == nil || after == nil || before.Status.Phase.Finished() != after.Status.Phase.Finished()
	if cameOrEnded {
		h.enqueueReferrers(cluster.JobReference(job.Namespace, job.Name), dependentsDelay)
	}
	regrouped := cameOrEnded || before.Generation != after.Generation || !maps.Equal(before.Labels, after.Labels)
	for _, version := range []*v1alpha1.GPUJob{before, after} {
		if version != nil && regrouped {
			h.enqueueGroupsOf(version)
		}
	}
	// A preemptor's victims wait for its promise to be stored. Those for its quota or its rules may be on any node.
	if promised := job.Status.Promised; promised != nil && before != nil && !equality.Semantic.DeepEqual(before.Status.Promised, promised) {
		for _, victim := range h.scheduler.victimsOf(cluster.IDOf(job)) {
			h.enqueueJob(victim)
		}
	}
}

func (h handlers) enqueueGroupsOf(job *v1alpha1.GPUJob) {
	if len(job.Spec.After)+len(job.Spec.AfterAny) > 0 {
		h.queue.AddAfter(key{kind: cyclesKind, namespace: job.Namespace}, namespaceDelay)
	}
	if name := array.NameOf(job); name != "" {
		h.queue.AddAfter(key{kind: arrayKind, namespace: job.Namespace, name: name}, dependentsDelay)
	}
}

func (h handlers) podChanged(before, after *corev1.Pod) {
	pod := cmp.Or(after, before)
	if id := cluster.PlaceholderFor(pod); id != "" {
		h.enqueuePlaceholders()
		h.enqueueJob(id)
	}
	id := cluster.OwnerOf(pod)
	if id != "" {
		h.jobs.get(id).observePod(pod, after == nil)
	}
	if before != nil && cluster.OwnerOf(before) != id && cluster.OwnerOf(before) != "" {
		// To its former owner, an orphaned pod is as good as deleted.
		h.jobs.get(cluster.OwnerOf(before)).observePod(before, true)
		h.enqueueJob(cluster.OwnerOf(before))
	}
	if before == nil || after == nil || cluster.AffectsScheduling(before, after) {
		h.scheduler.podChanged(cmp.Or(before, after))
		h.sharedPodChanged(before, after)
		if id == "" {
			h.enqueueJob(cluster.LabelledJob(pod)) // An orphan counts for its team from when it has a node.
		}
	}
	h.childChanged(id)
	switch {
	case id == "" && cluster.LabelledJob(pod) == "" || after == nil:
	case podset.Terminal(after):
		h.queue.AddAfter(key{kind: occupancyKind}, occupancyDelay)
	default:
		h.enqueueIfNotReady(after.Spec.NodeName)
	}
}

// childChanged gathers a gang's events. Each sync goes over all of its workers, so one for each would take quadratic time.
func (h handlers) childChanged(id scheduler.JobID) {
	// AddAfter counts in workqueue_retries_total even with no delay.
	if job := h.cache.Job(id); job != nil && podset.Count(job) >= workersPerMillisecond {
		h.queue.AddAfter(jobKey(id), time.Duration(podset.Count(job)/workersPerMillisecond)*time.Millisecond)
	} else {
		h.enqueueJob(id)
	}
}

// sharedPodChanged does nothing for a pod that cannot bear on a shared node.
func (h handlers) sharedPodChanged(before, after *corev1.Pod) {
	pod := cmp.Or(after, before)
	if cluster.CountedGPUsOf(pod) > 0 {
		h.queue.AddAfter(key{kind: occupancyKind}, occupancyDelay)
	}
	if cluster.IsDaemonPod(pod) && podset.Live(before) && !podset.Live(after) && hasReservedTaint(h.cache.Node(pod.Spec.NodeName)) {
		h.taintPauses.add(pod.Spec.NodeName, h.clock.Now())
		h.enqueueTaints()
	}
}

func (h handlers) claimChanged(before, after *resourcev1.ResourceClaim) {
	claim := cmp.Or(after, before)
	id := cluster.LabelledJob(claim)
	if after == nil && id != "" {
		h.jobs.get(id).expectations.observeDeletion(claim.UID)
	}
	h.scheduler.claimChanged(claim)
	h.childChanged(id)
	if before != nil && cluster.LabelledJob(before) != id {
		h.enqueueJob(cluster.LabelledJob(before))
	}
	if node := podset.NodeOf(claim); node != "" || before != nil && podset.NodeOf(before) != "" {
		h.queue.AddAfter(key{kind: occupancyKind}, occupancyDelay)
		h.enqueueIfNotReady(node)
	}
}

func (h handlers) nodeChanged(before, after *corev1.Node) {
	name := cmp.Or(after, before).Name
	switch {
	case before == nil:
		h.metrics.earlyCrashes.WithLabelValues(name) // Prometheus sees an increase only after a first sample.
	case after == nil:
		h.metrics.earlyCrashes.DeleteLabelValues(name)
	}
	if hasReservedTaint(before) || hasReservedTaint(after) || after != nil && inventory.LabelledShared(after) {
		h.enqueueTaints()
	}
	if before != nil && after != nil && inventory.Ready(before) == inventory.Ready(after) && inventory.AllocatableGPUs(before) == inventory.AllocatableGPUs(after) &&
		inventory.LabelledShared(before) == inventory.LabelledShared(after) && inventory.Drained(before) == inventory.Drained(after) &&
		before.Spec.Unschedulable == after.Spec.Unschedulable && maps.Equal(before.Annotations, after.Annotations) {
		h.scheduler.nodeChanged(name) // Nothing has changed that a running job cares about.
		if !maps.Equal(before.Labels, after.Labels) {
			h.enqueueTeams() // A counted node's model is in a label.
		}
		return
	}
	h.gpusChanged(name)
	h.queue.Add(key{kind: nodeKind, name: name})
}

func (h handlers) gpusChanged(node string) {
	if node != "" {
		h.scheduler.nodeChanged(node)
		h.enqueueJobsOn(node)
		h.enqueueTeams()
		h.queue.AddAfter(key{kind: occupancyKind}, occupancyDelay)
	}
}

func (h handlers) quotaChanged(before, after *corev1.ResourceQuota) {
	namespace := cmp.Or(after, before).Namespace
	h.scheduler.quotaChanged(namespace)
	// A change in use is the scheduler's matter alone.
	if before == nil || after == nil || !equality.Semantic.DeepEqual(before.Spec, after.Spec) {
		h.namespaceChanged(namespace)
	}
}

func (h handlers) gpuQuotaChanged(before, after *v1alpha1.GPUQuota) {
	namespace := cmp.Or(after, before).Namespace
	if h.enqueueTeam(namespace); before == nil || after == nil || before.Generation != after.Generation {
		h.scheduler.teamChanged(namespace)
		h.namespaceChanged(namespace)
		h.enqueueTeams()
	}
}

func (h handlers) budgetChanged(before, after *policyv1.PodDisruptionBudget) {
	if before == nil || after == nil || before.Generation != after.Generation || before.Status.DisruptionsAllowed != after.Status.DisruptionsAllowed {
		h.enqueueReferrers(cluster.Reference{Resource: cluster.DisruptionBudgets, Namespace: cmp.Or(after, before).Namespace}, dependentsDelay)
	}
}

func (h handlers) storageChanged() {
	h.enqueueReferrers(cluster.Reference{Resource: cluster.StorageClasses}, namespaceDelay)
}

func (h handlers) namespaceChanged(name string) {
	h.queue.AddAfter(key{kind: namespaceKind, namespace: name}, namespaceDelay)
}

func (h handlers) volumeChanged(namespace, claim string) {
	h.enqueueReferrers(cluster.Reference{Resource: cluster.VolumeClaims, Namespace: namespace, Name: claim}, 0)
}

func (h handlers) enqueueJobsOn(node string) {
	for _, claim := range h.cache.ClaimsOn(node) {
		h.enqueueJob(cluster.LabelledJob(claim))
	}
	for _, pod := range h.cache.WorkersOn(node) {
		h.enqueueJob(cluster.OwnerOf(pod))
	}
}

// enqueueIfNotReady covers pods and claims that arrive on a node after it has stopped answering.
func (h handlers) enqueueIfNotReady(node string) {
	if node != "" && !inventory.Ready(h.cache.Node(node)) {
		h.queue.Add(key{kind: nodeKind, name: node})
	}
}
