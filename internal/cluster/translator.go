package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
)

// Translator keeps a scheduler's nodes, holds and quotas equal to a Cache. It is told
// which object changed and reads that from the cache, so the order of calls does not matter.
// It is not safe for concurrent use.
type Translator struct {
	// OnOtherGPUManager, if set, is called when one appears on a node with gpujob's GPUs.
	OnOtherGPUManager func(node *corev1.Node, how string)

	cache     *Cache
	scheduler *scheduler.Scheduler
	// claims are the allocated ones. One that is deleted while allocated stays until its pod ends.
	claims map[types.NamespacedName]*trackedClaim
}

type trackedClaim struct {
	claim *resourcev1.ResourceClaim
	// freed stays set, because a pod that ended may leave the cache long before its claim does.
	freed bool
}

func NewTranslator(c *Cache, s *scheduler.Scheduler) *Translator {
	return &Translator{cache: c, scheduler: s, claims: map[types.NamespacedName]*trackedClaim{}}
}

func (t *Translator) SyncAll() {
	for _, node := range list[*corev1.Node](t.cache) {
		t.SyncNode(node.Name)
	}
	for _, quota := range list[*corev1.ResourceQuota](t.cache) {
		t.SyncQuota(quota.Namespace)
	}
	t.SyncChildren(Children{Pods: list[*corev1.Pod](t.cache), Claims: t.cache.AllClaims()})
}

func (t *Translator) SyncNode(name string) {
	in := scheduler.Node{Object: t.cache.Node(name)}
	if in.Object != nil {
		in.GPUs = t.cache.GPUs(in.Object)
	}
	if len(in.GPUs) == 0 {
		t.scheduler.RemoveNode(name)
		return
	}
	in.Closed = t.cache.ClosedReason(in.Object)
	if was := t.scheduler.SetNode(in); was != in.Closed && t.OnOtherGPUManager != nil && t.cache.OtherGPUManager(in.Object) != "" {
		t.OnOtherGPUManager(in.Object, in.Closed)
	}
}

func (t *Translator) SyncQuota(namespace string) {
	gpus, limited := GPUQuota(t.cache.Quotas(namespace))
	t.scheduler.SetQuota(namespace, gpus, limited)
}

func (t *Translator) SyncChildren(children Children) {
	for _, claim := range children.Claims {
		t.syncClaim(types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name})
	}
	for _, pod := range children.Pods {
		t.syncPod(types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name})
	}
}

// SyncPod follows a change of a pod. It takes the last version before the change, or the first of a new pod.
func (t *Translator) SyncPod(seen *corev1.Pod) {
	key := types.NamespacedName{Namespace: seen.Namespace, Name: seen.Name}
	t.syncPod(key)
	t.syncClaim(key)
	for _, claim := range byIndex[*resourcev1.ResourceClaim](t.cache, byPod, key.String()) {
		if claim.Name != key.Name {
			t.syncClaim(types.NamespacedName{Namespace: key.Namespace, Name: claim.Name})
		}
	}
	if node := nodeClosedBy(seen); node != "" {
		t.SyncNode(node)
	}
}

// AffectsScheduling reports whether SyncPod is needed for an update. Most updates change only a pod's status.
func AffectsScheduling(before, after *corev1.Pod) bool {
	return before.Spec.NodeName != after.Spec.NodeName || podset.Terminal(before) != podset.Terminal(after) ||
		podset.Abandoned(before) != podset.Abandoned(after) || OwnerOf(before) != OwnerOf(after) ||
		!equality.Semantic.DeepEqual(requestsOf(before), requestsOf(after))
}

// SyncClaim follows a change of a claim. It takes the latest version seen, which is all that is left of a deleted one.
func (t *Translator) SyncClaim(seen *resourcev1.ResourceClaim) {
	key := types.NamespacedName{Namespace: seen.Namespace, Name: seen.Name}
	cached, tracked := t.cache.Claim(key.Namespace, key.Name), t.claims[key]
	if podset.NodeOf(seen) != "" && (cached == nil || cached.UID != seen.UID) && (tracked == nil || tracked.claim.UID == seen.UID) {
		t.claims[key] = &trackedClaim{claim: seen}
	}
	t.syncClaim(key)
	t.syncPod(key)
}

// HoldsGPUsFor reports whether a claim holds GPUs for the pod, if only a deleted one.
func (t *Translator) HoldsGPUsFor(pod *corev1.Pod) bool {
	tracked := t.claims[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}]
	return tracked != nil && podset.Serves(tracked.claim, pod)
}

func (t *Translator) TrackedClaims() int { return len(t.claims) }

func (t *Translator) syncClaim(key types.NamespacedName) {
	holdKey := "claim/" + key.String()
	claim, tracked := t.cache.Claim(key.Namespace, key.Name), t.claims[key]
	if tracked != nil && (claim == nil || claim.UID != tracked.claim.UID) {
		// A claim that is deleted under a running pod keeps its GPUs. An abandoned pod closes its whole node instead.
		if slices.ContainsFunc(t.cache.PodsOf(tracked.claim), podset.Active) {
			claim = tracked.claim
		} else {
			tracked = nil
		}
	}
	if claim == nil || podset.NodeOf(claim) == "" {
		delete(t.claims, key)
		t.scheduler.RemoveHold(holdKey)
		return
	}
	stillFreed := tracked != nil && tracked.freed && !slices.ContainsFunc(t.cache.PodsOf(claim), podset.Live)
	tracked = &trackedClaim{claim: claim, freed: stillFreed || !t.cache.HoldsGPUs(claim)}
	if t.claims[key] = tracked; tracked.freed {
		t.scheduler.RemoveHold(holdKey)
		return
	}
	node, devices := inventory.Claimed(claim)
	t.scheduler.SetHold(holdKey, scheduler.Hold{Job: LabelledJob(claim), Namespace: key.Namespace, Node: node, GPUs: devices})
}

// HoldsGPUs reports whether a claim is allocated and not all of its pods are known
// to have ended. A pod that the cache lacks may not have reached it yet.
func (c *Cache) HoldsGPUs(claim *resourcev1.ResourceClaim) bool {
	pods := c.PodsOf(claim)
	return podset.NodeOf(claim) != "" &&
		(len(pods) == 0 || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod == nil || podset.Live(pod) }))
}

func (t *Translator) syncPod(key types.NamespacedName) {
	pod, node := t.cache.Pod(key.Namespace, key.Name), ""
	if podset.Live(pod) {
		node = pod.Spec.NodeName
		// A worker needs its CPU and memory from when it has its GPUs, however long binding takes.
		if claim := t.cache.Claim(key.Namespace, key.Name); node == "" && podset.Serves(claim, pod) {
			node = podset.NodeOf(claim)
		}
	}
	if node == "" {
		t.scheduler.RemoveHold(key.String())
		return
	}
	hold := scheduler.Hold{Namespace: key.Namespace, Node: node, Requests: scheduler.RequestsOf(requestsOf(pod))}
	// Any user can name a job as a pod's owner. So the pod must have GPUs, or its job a grant, since the claim may be cached late.
	if owner := OwnerOf(pod); !podset.Abandoned(pod) && (t.HoldsGPUsFor(pod) || t.scheduler.Grant(owner).State != scheduler.NoGrant) {
		hold.Job = owner
	}
	t.scheduler.SetHold(key.String(), hold)
	if nodeClosedBy(pod) != "" {
		t.SyncNode(node)
	}
}
