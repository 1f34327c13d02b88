package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// isKept reports whether a pod is there only for its log. A quota on count/pods counts it,
// but the scheduler does not, because a launch has it deleted. A finalizer would prevent that.
func isKept(pod *corev1.Pod) bool {
	return podset.Terminal(pod) && OwnerOf(pod) != "" && len(pod.Finalizers) == 0 && !podset.Deleting(pod)
}

// Excess is how many pods too many a quota would count, and the kept pods among all that it counts.
type Excess struct {
	Pods int
	Kept []*corev1.Pod
}

// PodCountExcess has an entry for each quota on count/pods that has no room for the job's next attempt.
// It counts the cached pods. A quota's own count lags behind deletions, and would have too many go.
func (c *Cache) PodCountExcess(job *v1alpha1.GPUJob, usage scheduler.Usage) (excesses []Excess) {
	for _, limit := range LimitsOf(c.Quotas(job.Namespace)) {
		if limit.Key != countPods || usage.Under(limit) == 0 {
			continue
		}
		counted := slices.DeleteFunc(c.podsIn(job.Namespace), func(pod *corev1.Pod) bool {
			ofThisAttempt := OwnerOf(pod) == IDOf(job) && podset.Live(pod) && !podset.Deleting(pod)
			return ofThisAttempt || podset.Terminal(pod) && freesPodCountSoon(pod) || !limit.Covers(scopeOf(pod))
		})
		if excess := int64(len(counted)) + usage.Under(limit) - limit.Hard; excess > 0 {
			excesses = append(excesses, Excess{int(excess), slices.DeleteFunc(counted, func(pod *corev1.Pod) bool { return !isKept(pod) })})
		}
	}
	return excesses
}

func (c *Cache) keptUnder(namespace string, limit scheduler.QuotaLimit) (kept int64) {
	if limit.Key != countPods {
		return 0
	}
	for _, pod := range c.podsIn(namespace) {
		if isKept(pod) && limit.Covers(scopeOf(pod)) {
			kept++
		}
	}
	return kept
}

func (c *Cache) podsIn(namespace string) []*corev1.Pod {
	return byIndex[*corev1.Pod](c, cache.NamespaceIndex, namespace)
}
