package controller

import (
	"context"
	"sync/atomic"

	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/scheduler"
)

// stallChecksPerNamespace leaves workers for other namespaces while one's nodes are slow to answer.
const stallChecksPerNamespace = 2

// pendingStallCheck passes from a job's sync to the key that reads the logs, and back.
type pendingStallCheck struct {
	*lifecycle.StallCheck
	done atomic.Bool
}

// recordStallCheck takes in a check that has ended.
func (s *jobSync) recordStallCheck() {
	if pending := s.state.stallCheck.Load(); pending != nil && pending.done.Load() {
		s.state.stallCheck.Store(nil)
		s.state.stall.Record(pending.StallCheck, s.clock.Now())
	}
}

func (s *jobSync) startStallCheckIfDue(observed *lifecycle.Observation) {
	if s.state.stallCheck.Load() != nil {
		return
	}
	if check := s.state.stall.DueCheck(observed, &s.timer); check != nil {
		s.state.stallCheck.Store(&pendingStallCheck{StallCheck: check})
		s.queue.Add(stallCheckKey(s.id))
	}
}

func (c *controller) syncStallCheck(ctx context.Context, id scheduler.JobID) {
	state, ok := c.jobs.byID.Load(id)
	if !ok {
		return
	}
	pending := state.(*jobState).stallCheck.Load()
	if pending == nil || pending.done.Load() || !c.limiter.acquire(stallCheckKey(id), readLogs, stallChecksPerNamespace) {
		return
	}
	c.newLauncher().CheckForStall(ctx, pending.StallCheck, c.clock)
	pending.done.Store(true)
	c.enqueueJob(id)
}
