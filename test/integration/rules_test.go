package integration

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// check returns the rules that a namespace's past breaks. A lagging watch can
// make it report one wrongly, but only until the watch catches up.
func (h *history) check(namespace string, attemptsMayOverlap bool) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	errs := slices.Concat(h.checkClaims(namespace), h.checkCounts(namespace))
	allocatedAt, selects := map[types.UID]int64{}, map[types.UID]bool{}
	for _, claim := range h.claims {
		if claim.devices != nil {
			allocatedAt[claim.pod] = min(cmp.Or(allocatedAt[claim.pod], never), claim.allocated.from)
			selects[claim.pod] = selects[claim.pod] || claim.selects
		}
	}
	for uid, job := range h.jobs {
		if job.namespace != namespace {
			continue
		}
		pods := h.byJob[uid]
		errs = slices.Concat(errs, job.check(), checkAttempts(pods, attemptsMayOverlap))
		for _, pod := range pods {
			switch {
			case pod.live.from == never:
			case selects[pod.last.UID] || countedGPUs(pod.last) > 0 || hasNoGPUs(pod):
				errs = append(errs, job.checkSharedStart(pod, pods)...)
			default:
				errs = append(errs, checkExclusiveStart(pod, pods, allocatedAt)...)
			}
		}
	}
	return errors.Join(errs[:min(len(errs), 5)]...)
}

// checkClaims: a GPU belongs to at most one claim with a live pod.
func (h *history) checkClaims(namespace string) (errs []error) {
	holding := func(claim *claimRecord) span {
		held := claim.allocated
		if pod := h.pods[claim.pod]; pod != nil {
			held.to = min(held.to, pod.live.to)
		}
		return held
	}
	for _, a := range h.claims {
		if a.namespace != namespace {
			continue
		}
		for _, b := range h.claims {
			if a != b && a.node == b.node && holding(a).overlaps(holding(b)) && slices.ContainsFunc(a.devices, func(d string) bool { return slices.Contains(b.devices, d) }) {
				errs = append(errs, fmt.Errorf("claims %s (%v) and %s/%s (%v) had a GPU at once", a.name, holding(a), b.namespace, b.name, holding(b)))
			}
		}
	}
	return errs
}

// check: a job that is not running says why, and a finished one stays so.
func (j *jobRecord) check() (errs []error) {
	var before status
	for _, s := range j.statuses {
		if s.Phase != "" && s.Phase != v1alpha1.PhaseRunning && (s.Reason == "" || s.Message == "") {
			errs = append(errs, fmt.Errorf("%s was %s with the reason %q and the message %q", j.name, s.Phase, s.Reason, s.Message))
		}
		if before.Phase.Finished() && s.Phase != before.Phase || s.Attempt < before.Attempt {
			errs = append(errs, fmt.Errorf("%s went from %s in attempt %d to %s in attempt %d", j.name, before.Phase, before.Attempt, s.Phase, s.Attempt))
		}
		before = s
	}
	return errs
}

// checkCounts: a counted node's live pods never ask for more GPUs than it has, and its kubelet refuses none for want of them.
func (h *history) checkCounts(namespace string) (errs []error) {
	for _, a := range h.pods {
		node := h.nodes[a.last.Spec.NodeName]
		if a.last.Namespace != namespace || node == nil || countedGPUs(a.last) == 0 || a.last.Status.ExtendedResourceClaimStatus != nil {
			continue
		}
		used := 0
		for _, b := range h.pods {
			if b.last.Spec.NodeName == node.Name && b.live.overlaps(span{a.live.from, a.live.from + 1}) {
				used += countedGPUs(b.last)
			}
		}
		if capacity := node.Status.Capacity[inventory.NVIDIAResource]; inventory.LabelledShared(node) && used > int(capacity.Value()) {
			errs = append(errs, fmt.Errorf("%s overfilled %s: %d GPUs of %d", a.last.Name, node.Name, used, capacity.Value()))
		}
		if strings.Contains(a.last.Status.Message, inventory.NVIDIAResource) {
			errs = append(errs, fmt.Errorf("the kubelet refused %s: %s", a.last.Name, a.last.Status.Message))
		}
	}
	return errs
}

func sameLabel(a, b *podRecord, key string) bool { return a.last.Labels[key] == b.last.Labels[key] }

// checkAttempts: no rank runs twice in an attempt, and two attempts never run at once.
func checkAttempts(pods []*podRecord, attemptsMayOverlap bool) (errs []error) {
	for i, a := range pods {
		for _, b := range pods[:i] {
			switch sameAttempt := sameLabel(a, b, v1alpha1.LabelAttempt); {
			case a.live.from == never || b.live.from == never:
			case sameAttempt && sameLabel(a, b, v1alpha1.LabelRank):
				errs = append(errs, fmt.Errorf("%s ran twice", a.last.Name))
			case !sameAttempt && !attemptsMayOverlap && a.live.overlaps(b.live):
				errs = append(errs, fmt.Errorf("%s and %s ran at once", a.last.Name, b.last.Name))
			}
		}
	}
	return errs
}

// ranksWith counts the ranks of a pod's attempt that have such a pod.
func ranksWith(of *podRecord, pods []*podRecord, holds func(*podRecord) bool) string {
	ranks := map[string]bool{}
	for _, pod := range pods {
		if sameLabel(of, pod, v1alpha1.LabelAttempt) && holds(pod) {
			ranks[pod.last.Labels[v1alpha1.LabelRank]] = true
		}
	}
	return strconv.Itoa(len(ranks))
}

func hasNoGPUs(pod *podRecord) bool {
	return len(pod.last.Spec.ResourceClaims)+countedGPUs(pod.last) == 0
}

// checkExclusiveStart: no worker is bound until all have their GPUs.
func checkExclusiveStart(a *podRecord, pods []*podRecord, allocatedAt map[types.UID]int64) (errs []error) {
	ready := ranksWith(a, pods, func(b *podRecord) bool { return hasNoGPUs(b) || cmp.Or(allocatedAt[b.last.UID], never) < a.live.from })
	if ready != a.workers {
		errs = append(errs, fmt.Errorf("%s was bound when %s of %s workers had GPUs", a.last.Name, ready, a.workers))
	}
	return errs
}

// checkSharedStart: kube-scheduler binds a worker, to the node that the status has named, and no container starts until all have a node.
func (j *jobRecord) checkSharedStart(a *podRecord, pods []*podRecord) (errs []error) {
	if a.last.Spec.SchedulerName != corev1.DefaultSchedulerName {
		errs = append(errs, fmt.Errorf("%s was not left to kube-scheduler", a.last.Name))
	}
	// The one pod of a first attempt on a counted node records its place itself.
	recordsItself := a.workers == "1" && a.last.Labels[v1alpha1.LabelAttempt] == "1" && countedGPUs(a.last) > 0 && podset.PlacementOf(a.last).Node == a.last.Spec.NodeName
	if !recordsItself && cmp.Or(j.namedAt[placedPod{a.last.Name, a.last.Spec.NodeName}], never) > a.live.from {
		errs = append(errs, fmt.Errorf("%s was bound to %s before a status said so", a.last.Name, a.last.Spec.NodeName))
	}
	if bound := ranksWith(a, pods, func(b *podRecord) bool { return b.live.from <= a.startedAt }); a.startedAt != never && bound != a.workers {
		errs = append(errs, fmt.Errorf("%s started when %s of %s workers had a node", a.last.Name, bound, a.workers))
	}
	return errs
}

func TestTheHistoryCatchesEachBrokenRule(t *testing.T) {
	object := (&world{}).manifest("job", 1, workers(2))
	object.Namespace, object.UID = "ns", "job"
	podOf := func(attempt, rank int32) *corev1.Pod {
		pod := podset.Pod(object, attempt, rank)
		pod.UID = types.UID(pod.Name)
		return pod
	}
	bound := func(attempt, rank int32, phase corev1.PodPhase) metav1.Object {
		pod := podOf(attempt, rank)
		pod.Spec.NodeName, pod.Status.Phase = "node", phase
		return pod
	}
	allocated := func(attempt, rank int32, gpu string) *resourcev1.ResourceClaim {
		claim := podset.Claim(object, podOf(attempt, rank), attempt, rank)
		claim.UID, claim.Status = types.UID(claim.Name), podset.Allocation(podOf(attempt, rank), "node", []v1alpha1.Device{{UUID: gpu}})
		return claim
	}
	says := func(s status) metav1.Object {
		job := object.DeepCopy()
		job.Status = s
		return job
	}
	start := func(attempt int32, first, second string) []metav1.Object {
		return []metav1.Object{allocated(attempt, 0, first), allocated(attempt, 1, second), bound(attempt, 0, corev1.PodRunning), bound(attempt, 1, corev1.PodRunning)}
	}
	end := []metav1.Object{bound(1, 0, corev1.PodFailed), bound(1, 1, corev1.PodFailed)}

	counted := func(rank int32, phase corev1.PodPhase, changes ...func(*corev1.Pod)) metav1.Object {
		pod := bound(1, rank, phase).(*corev1.Pod)
		pod.Spec.SchedulerName = corev1.DefaultSchedulerName
		pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: resources(inventory.NVIDIAResource, "1"), Limits: resources(inventory.NVIDIAResource, "1")}
		for _, change := range changes {
			change(pod)
		}
		return pod
	}
	countedNode := func(gpus string) metav1.Object {
		return &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: map[string]string{v1alpha1.LabelShared: "true"}},
			Status:     corev1.NodeStatus{Capacity: resources(inventory.NVIDIAResource, gpus)},
		}
	}
	named := func() metav1.Object {
		return says(status{Workers: []v1alpha1.WorkerStatus{{Pod: podOf(1, 0).Name, Node: "node"}, {Pod: podOf(1, 1).Name, Node: "node"}}})
	}
	const pending, running = corev1.PodPending, corev1.PodRunning

	for want, events := range map[string][]metav1.Object{
		"<nil>":                      slices.Concat(start(1, "a", "b"), end, start(2, "a", "b")),
		"nil":                        {countedNode("2"), named(), counted(0, pending), counted(1, pending), counted(0, running)},
		"overfilled":                 {countedNode("1"), named(), counted(0, pending), counted(1, pending)},
		"1 of 2 workers had a node":  {countedNode("2"), named(), counted(0, running), counted(1, running)},
		"before a status said so":    {countedNode("2"), counted(0, pending), named()},
		"not left to kube-scheduler": {named(), counted(0, pending, func(pod *corev1.Pod) { pod.Spec.SchedulerName = podset.SchedulerName })},
		"the kubelet refused":        {countedNode("2"), named(), counted(0, corev1.PodFailed, func(pod *corev1.Pod) { pod.Status.Message = "unavailable for nvidia.com/gpu" })},
		"had a GPU at once":          start(1, "a", "a"),
		"ran at once":                slices.Concat(start(1, "a", "b"), start(2, "c", "d")),
		"1 of 2 workers had GPUs":    {allocated(1, 0, "a"), bound(1, 0, corev1.PodRunning), allocated(1, 1, "b"), bound(1, 1, corev1.PodRunning)},
		`the reason ""`:              {says(status{Phase: v1alpha1.PhaseQueued})},
		"went from Failed":           {says(status{Phase: v1alpha1.PhaseFailed, Reason: "R", Message: "m"}), says(status{Phase: v1alpha1.PhaseRunning})},
	} {
		l := newHistory()
		for i, event := range append([]metav1.Object{says(status{})}, events...) {
			event.SetResourceVersion(strconv.Itoa(i + 1))
			l.record(event, false)
		}
		if got := fmt.Sprint(l.check("ns", false)); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
