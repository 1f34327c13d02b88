package controller

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// newcomers are the jobs found at start-up that have not been reconciled yet.
// No GPU is handed out before they have: their promises, their turns and the
// half-made attempts of the last leader come first.
type newcomers struct {
	mu   sync.Mutex
	jobs sets.Set[scheduler.JobID]
}

// begin runs once the handlers have seen everything that the first lists held.
func (c *controller) begin() {
	c.newcomers.jobs = sets.New[scheduler.JobID]()
	for _, obj := range c.cache.indexers.jobs.List() {
		c.newcomers.jobs.Insert(idOf(obj.(*v1alpha1.GPUJob)))
	}
	for _, id := range c.cache.indexers.claims.ListIndexFuncValues(byJob) {
		c.newcomers.jobs.Insert(scheduler.JobID(id)) // a deleted job may have left a half-made attempt
	}
	c.queue.Add(key{kind: occupancyKind})
	c.wantPass()
}

func (c *controller) welcomed(id scheduler.JobID) {
	c.newcomers.mu.Lock()
	defer c.newcomers.mu.Unlock()
	if c.newcomers.jobs.Has(id) && c.newcomers.jobs.Delete(id).Len() == 0 {
		c.newcomers.jobs = nil
		c.wantPass()
	}
}

func (c *controller) wantPass() {
	select {
	case c.passWanted <- struct{}{}:
	default:
	}
}

// pass runs the scheduler if that could change anything, and queues the jobs
// that it decided something about. Passes are serial, under the ledger's lock.
// It reports false while there are newcomers.
func (c *controller) pass() bool {
	c.newcomers.mu.Lock()
	waiting := c.newcomers.jobs.Len() > 0
	c.newcomers.mu.Unlock()
	if waiting {
		return false
	}
	notify, ran := c.ledger.pass(c.clock.Now())
	if ran {
		c.metrics.passes.Inc()
	}
	for _, id := range notify {
		c.queue.Add(jobKey(id))
	}
	return true
}

func (c *controller) runPasses(ctx context.Context) {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.passWanted:
		case <-timer.C:
		}
		c.pass()
		if next := c.ledger.nextPass(); !next.IsZero() {
			timer.Reset(next.Sub(c.clock.Now()))
		}
	}
}
