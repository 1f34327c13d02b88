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

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// check returns the rules that a namespace's past breaks. A lagging watch can
// make it report one wrongly, but only until the watch catches up.
func (l *ledger) check(namespace string, attemptsMayOverlap bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	errs := l.checkClaims(namespace)
	allocatedAt := map[types.UID]int64{}
	for _, claim := range l.claims {
		if claim.devices != nil {
			allocatedAt[claim.pod] = min(cmp.Or(allocatedAt[claim.pod], never), claim.allocated.from)
		}
	}
	for uid, job := range l.jobs {
		if job.namespace == namespace {
			errs = slices.Concat(errs, job.check(), checkPods(l.byJob[uid], allocatedAt, attemptsMayOverlap))
		}
	}
	return errors.Join(errs[:min(len(errs), 5)]...)
}

// checkClaims: a GPU belongs to at most one claim with a live pod.
func (l *ledger) checkClaims(namespace string) (errs []error) {
	holding := func(claim *claimRecord) span {
		held := claim.allocated
		if pod := l.pods[claim.pod]; pod != nil {
			held.to = min(held.to, pod.live.to)
		}
		return held
	}
	for _, a := range l.claims {
		if a.namespace != namespace {
			continue
		}
		for _, b := range l.claims {
			if a != b && holding(a).overlaps(holding(b)) && slices.ContainsFunc(a.devices, func(d string) bool { return slices.Contains(b.devices, d) }) {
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

// checkPods: no worker is bound until all have their GPUs, no rank runs twice in
// an attempt, and two attempts never run at once.
func checkPods(pods []*podRecord, allocatedAt map[types.UID]int64, attemptsMayOverlap bool) (errs []error) {
	for _, a := range pods {
		if a.live.from == never {
			continue
		}
		ready := map[string]bool{}
		for _, b := range pods {
			rank := b.last.Labels[v1alpha1.LabelRank]
			sameAttempt := a.last.Labels[v1alpha1.LabelAttempt] == b.last.Labels[v1alpha1.LabelAttempt]
			if at, allocated := allocatedAt[b.last.UID]; sameAttempt && allocated && at < a.live.from {
				ready[rank] = true
			}
			if a != b && sameAttempt && b.live.from != never && rank == a.last.Labels[v1alpha1.LabelRank] {
				errs = append(errs, fmt.Errorf("%s ran twice", a.last.Name))
			}
			if !sameAttempt && !attemptsMayOverlap && a.live.overlaps(b.live) {
				errs = append(errs, fmt.Errorf("%s and %s ran at once", a.last.Name, b.last.Name))
			}
		}
		if strconv.Itoa(len(ready)) != a.workers {
			errs = append(errs, fmt.Errorf("%s was bound when %d of %s workers had GPUs", a.last.Name, len(ready), a.workers))
		}
	}
	return errs
}

func TestTheLedgerCatchesEachBrokenRule(t *testing.T) {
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

	for want, events := range map[string][]metav1.Object{
		"<nil>":             slices.Concat(start(1, "a", "b"), end, start(2, "a", "b")),
		"had a GPU at once": start(1, "a", "a"),
		"ran at once":       slices.Concat(start(1, "a", "b"), start(2, "c", "d")),
		"1 of 2 workers":    {allocated(1, 0, "a"), bound(1, 0, corev1.PodRunning), allocated(1, 1, "b"), bound(1, 1, corev1.PodRunning)},
		`the reason ""`:     {says(status{Phase: v1alpha1.PhaseQueued})},
		"went from Failed":  {says(status{Phase: v1alpha1.PhaseFailed, Reason: "R", Message: "m"}), says(status{Phase: v1alpha1.PhaseRunning})},
	} {
		l := newLedger()
		for i, event := range append([]metav1.Object{says(status{})}, events...) {
			event.SetResourceVersion(strconv.Itoa(i + 1))
			l.record(event, false)
		}
		if got := fmt.Sprint(l.check("ns", false)); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
