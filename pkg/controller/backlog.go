package controller

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/internal/scheduler"
)

// backlogCheck is how often the end of a backlog is looked for.
const backlogCheck = 250 * time.Millisecond

// heldNews are the jobs whose good news waits for the turnstile's backlog to
// clear. One key watches for that, so that a sweep's jobs need not each do so.
type heldNews struct {
	mu   sync.Mutex
	jobs sets.Set[scheduler.JobID]
}

func (c *controller) holdNews(id scheduler.JobID) {
	h := &c.heldNews
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.jobs == nil {
		h.jobs = sets.New[scheduler.JobID]()
		c.queue.AddAfter(key{kind: backlogKind}, backlogCheck)
	}
	h.jobs.Insert(id)
}

// drop begins every reconcile, which holds the news again if need be.
func (h *heldNews) drop(id scheduler.JobID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.jobs.Delete(id)
}

// releaseNews queues the jobs if the backlog has cleared, and otherwise returns when to look again.
func (c *controller) releaseNews() time.Time {
	if now := c.clock.Now(); c.turnstile.backlog(now) {
		return now.Add(backlogCheck)
	}
	h := &c.heldNews
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, id := range sets.List(h.jobs) {
		c.enqueue(id)
	}
	h.jobs = nil
	return time.Time{}
}
