package controller

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gpujob/gpujob/internal/scheduler"
)

// backlogCheck is how often the end of a backlog is looked for.
const backlogCheck = 250 * time.Millisecond

// heldNews are the jobs whose good news waits for their namespace's backlog at
// the turnstile to clear. One key watches for that, so that they need not each do so.
type heldNews struct {
	mu         sync.Mutex
	namespaces map[scheduler.JobID]string
}

func (c *controller) holdNews(id scheduler.JobID, namespace string) {
	h := &c.heldNews
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.namespaces == nil {
		h.namespaces = map[scheduler.JobID]string{}
	}
	h.namespaces[id] = namespace
	c.queue.AddAfter(key{backlogKind, namespace}, backlogCheck)
}

// drop begins every reconcile, which holds the news again if need be.
func (h *heldNews) drop(id scheduler.JobID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.namespaces, id)
}

// releaseNews queues the namespace's jobs if its backlog has cleared, and otherwise returns when to look again.
func (c *controller) releaseNews(namespace string) time.Time {
	if now := c.clock.Now(); c.turnstile.backlog(namespace, now) {
		return now.Add(backlogCheck)
	}
	h := &c.heldNews
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(h.namespaces)) {
		if h.namespaces[id] == namespace {
			c.enqueue(id)
		}
	}
	return time.Time{}
}
