package integration

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/generated/informers/externalversions"
)

// history remembers every version of every job, pod, claim and node. One etcd numbers them
// all, so resource versions order events across kinds, whatever the watches' lag.
type history struct {
	mu     sync.Mutex
	jobs   map[types.UID]*jobRecord
	pods   map[types.UID]*podRecord
	claims map[types.UID]*claimRecord
	nodes  map[string]*corev1.Node
	byJob  map[types.UID][]*podRecord
	byName map[string]*corev1.Pod
	lines  map[string][]string
}

// span is the revisions from one event up to another, which may not have come yet.
type span struct{ from, to int64 }

const never = math.MaxInt64

func (s span) overlaps(o span) bool { return max(s.from, o.from) < min(s.to, o.to) }

type jobRecord struct {
	namespace, name string
	statuses        []status
	// namedAt is when a status first gave a pod, by name, a node.
	namedAt map[placedPod]int64
}

type placedPod struct{ pod, node string }

type podRecord struct {
	last *corev1.Pod
	// workers is the count that the pod was made with. Tests edit the annotation that leads to it.
	workers string
	// live is from its binding to its terminal phase or removal.
	live span
	// startedAt is when a container of it was first seen to have run.
	startedAt int64
}

type claimRecord struct {
	namespace, name string
	pod             types.UID
	node            string
	devices         []string
	allocated       span
	// selects is true if it leaves the allocation of chosen GPUs to kube-scheduler.
	selects bool
}

func newHistory() *history {
	return &history{
		jobs: map[types.UID]*jobRecord{}, pods: map[types.UID]*podRecord{}, claims: map[types.UID]*claimRecord{},
		nodes: map[string]*corev1.Node{}, byJob: map[types.UID][]*podRecord{}, byName: map[string]*corev1.Pod{}, lines: map[string][]string{},
	}
}

func watchCluster(ctx context.Context) (*history, error) {
	h := newHistory()
	core, ours := informers.NewSharedInformerFactory(cluster.Kube, 0), externalversions.NewSharedInformerFactory(cluster.Jobs, 0)
	for _, informer := range []cache.SharedIndexInformer{
		core.Core().V1().Pods().Informer(), core.Resource().V1().ResourceClaims().Informer(), ours.GPUJob().V1alpha1().GPUJobs().Informer(),
		core.Core().V1().Nodes().Informer(),
	} {
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { h.record(object, false) },
			UpdateFunc: func(_, object any) { h.record(object, false) },
			DeleteFunc: func(object any) { h.record(object, true) },
		})
		if err != nil {
			return nil, err
		}
		go informer.RunWithContext(ctx)
		cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	}
	return h, nil
}

func (h *history) record(object any, gone bool) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	meta := object.(metav1.Object)
	revision, _ := strconv.ParseInt(meta.GetResourceVersion(), 10, 64)
	h.mu.Lock()
	defer h.mu.Unlock()
	var line string
	namespace := meta.GetNamespace()
	switch object := object.(type) {
	case *v1alpha1.GPUJob:
		line = h.recordJob(object, revision)
	case *corev1.Pod:
		line = h.recordPod(object, revision, gone)
	case *resourcev1.ResourceClaim:
		line = h.recordClaim(object, revision, gone)
	case *corev1.Node:
		h.nodes[object.Name] = object
		namespace, _, _ = strings.Cut(object.Name, "-")
		line = fmt.Sprintf("node %s offers %d, reserved: %v", object.Name, inventory.AllocatableGPUs(object), isReserved(object))
	}
	if gone {
		line += ", gone"
	} else if meta.GetDeletionTimestamp() != nil {
		line += ", being deleted"
	}
	h.lines[namespace] = append(h.lines[namespace], fmt.Sprintf("%7d %s %.300s", revision, time.Now().Format("04:05.000"), line))
}

func (h *history) recordJob(object *v1alpha1.GPUJob, revision int64) string {
	if h.jobs[object.UID] == nil {
		h.jobs[object.UID] = &jobRecord{namespace: object.Namespace, name: object.Name, namedAt: map[placedPod]int64{}}
	}
	s := object.Status
	h.jobs[object.UID].statuses = append(h.jobs[object.UID].statuses, s)
	for _, worker := range s.Workers {
		namedAt, placed := h.jobs[object.UID].namedAt, placedPod{worker.Pod, worker.Node}
		namedAt[placed] = cmp.Or(namedAt[placed], revision)
	}
	line := fmt.Sprintf("job %.30s generation %d/%d attempt %d %s %s %s", object.Name, s.ObservedGeneration, object.Generation, s.Attempt, s.Phase, s.Reason, s.Message)
	for _, condition := range s.Conditions {
		if condition.Type == v1alpha1.ConditionUpToDate && condition.Status == metav1.ConditionFalse {
			line += " (outdated: " + condition.Message + ")"
		}
	}
	return line
}

func (h *history) recordPod(pod *corev1.Pod, revision int64, gone bool) string {
	r := h.pods[pod.UID]
	if r == nil {
		r = &podRecord{live: span{never, never}, startedAt: never, workers: envOf(gpuContainer(pod))["GPUJOB_WORKERS"]}
		if pod.Labels[v1alpha1.LabelRole] != "" {
			r.workers = strconv.Itoa(int(podset.PlacementOf(pod).Workers)) // The variable counts only its own role.
		}
		h.pods[pod.UID] = r
		if uid := types.UID(pod.Labels[v1alpha1.LabelJobUID]); uid != "" && pod.Annotations[annotationForged] == "" {
			h.byJob[uid] = append(h.byJob[uid], r)
		}
	}
	r.last, h.byName[pod.Namespace+"/"+pod.Name] = pod, pod
	if pod.Spec.NodeName != "" {
		r.live.from = min(r.live.from, revision)
	}
	if pod.Status.Phase == corev1.PodRunning || slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.State.Terminated != nil && !c.State.Terminated.StartedAt.IsZero()
	}) {
		r.startedAt = min(r.startedAt, revision)
	}
	if gone || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		r.live.to = min(r.live.to, revision)
	}
	if gone {
		delete(h.byName, pod.Namespace+"/"+pod.Name)
	}
	return fmt.Sprintf("  pod %s %s %s %s", pod.Name, pod.Spec.NodeName, pod.Status.Phase, pod.Status.Reason)
}

func (h *history) recordClaim(claim *resourcev1.ResourceClaim, revision int64, gone bool) string {
	r := h.claims[claim.UID]
	if r == nil {
		r = &claimRecord{namespace: claim.Namespace, name: claim.Name, allocated: span{never, never}}
		h.claims[claim.UID] = r
	}
	if owner := metav1.GetControllerOf(claim); owner != nil {
		r.pod = owner.UID
	}
	r.selects = slices.ContainsFunc(claim.Spec.Devices.Requests, func(r resourcev1.DeviceRequest) bool { return r.Exactly != nil && len(r.Exactly.Selectors) > 0 })
	node, devices := inventory.Claimed(claim)
	if len(devices) > 0 {
		r.node, r.devices, r.allocated.from = node, devices, min(r.allocated.from, revision)
	}
	if r.devices != nil && (gone || len(devices) == 0) {
		r.allocated.to = min(r.allocated.to, revision)
	}
	return fmt.Sprintf("    claim %s %s %.12s", claim.Name, node, devices)
}

func (h *history) statuses(job types.UID) []status {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.jobs[job] == nil {
		return nil
	}
	return slices.Clip(h.jobs[job].statuses)
}

func (h *history) pod(namespace, name string) *corev1.Pod {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byName[namespace+"/"+name]
}

// node returns the last version of a node, even of one that is gone.
func (h *history) node(name string) *corev1.Node {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.nodes[name]
}

func isReserved(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Spec.Taints, inventory.IsReservedTaint)
}

// started reports whether a container of the pod has ever run.
func (h *history) started(pod *corev1.Pod) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.pods[pod.UID].startedAt != never
}

// podsEver returns the last version of each pod that a job has had, oldest first.
func (h *history) podsEver(job types.UID) (pods []*corev1.Pod) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range h.byJob[job] {
		pods = append(pods, r.last)
	}
	return pods
}

// lives returns when each of a job's pods that was ever bound was live.
func (h *history) lives(job types.UID) (spans []span) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range h.byJob[job] {
		if r.live.from != never {
			spans = append(spans, r.live)
		}
	}
	return spans
}

// held counts the GPUs in a namespace's allocated claims, and those of its live pods on counted nodes.
func (h *history) held(namespace string) (count int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, claim := range h.claims {
		if claim.namespace == namespace && claim.allocated.to == never {
			count += len(claim.devices)
		}
	}
	for _, pod := range h.pods {
		if pod.last.Namespace == namespace && pod.live.from != never && pod.live.to == never && pod.last.Status.ExtendedResourceClaimStatus == nil {
			count += countedGPUs(pod.last)
		}
	}
	return count
}

func (h *history) story(namespace string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	lines := slices.Sorted(slices.Values(h.lines[namespace]))
	return strings.Join(lines[max(len(lines)-60, 0):], "\n")
}
