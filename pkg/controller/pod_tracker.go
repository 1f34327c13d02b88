package controller

import (
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
)

// podTracker remembers how a job's pods looked before they were deleted. Only the
// order of a watch's events shows whether a pod exited before its deletion or because of it.
type podTracker struct {
	mu     sync.Mutex
	byName map[string]lifecycle.PodHistory
	exits  int
}

func (t *podTracker) observe(pod *corev1.Pod, deleted bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.byName[pod.Name]
	if h.Last != nil && h.Last.UID != pod.UID {
		h = lifecycle.PodHistory{}
	}
	h.Last = pod
	if h.Deleted = h.Deleted || deleted || podset.Deleting(pod); !h.Deleted {
		h.BeforeDeletion = pod
		if h.ExitOrder == 0 && podset.Exited(pod) {
			t.exits++
			h.ExitOrder = t.exits
		}
	}
	if t.byName == nil {
		t.byName = map[string]lifecycle.PodHistory{}
	}
	t.byName[pod.Name] = h
}

// history adds what was seen of a pod to what the cache has, which may be nil. It reports
// false if the cache shows a deletion that the handler has yet to reach.
func (t *podTracker) history(name string, cached *corev1.Pod) (lifecycle.PodHistory, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.byName[name]
	if cached == nil {
		return h, h.Last == nil || h.Deleted
	}
	if h.Last == nil || h.Last.UID != cached.UID {
		h = lifecycle.PodHistory{}
	}
	if h.Last = cached; podset.Deleting(cached) {
		return h, h.Deleted
	}
	h.BeforeDeletion = cached
	return h, true
}

func (t *podTracker) keepOnly(wanted func(name string) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.byName, func(name string, _ lifecycle.PodHistory) bool { return !wanted(name) })
}
