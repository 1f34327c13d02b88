package controller

import (
	"context"
	"time"

	"github.com/gpujob/gpujob/internal/scheduler"
)

// runPasses is the only place where GPUs are handed out. One pass serves all the changes since the last.
func (c *controller) runPasses(ctx context.Context) {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.scheduler.passWanted:
		case <-timer.C:
		}
		if next := c.runPass(); !next.IsZero() {
			timer.Reset(next.Sub(c.clock.Now()))
		}
	}
}

func (c *controller) runPass() time.Time {
	next, ran := c.scheduler.pass(c.clock.Now(), func(ids []scheduler.JobID) {
		for _, id := range ids {
			c.enqueueJob(id)
		}
	})
	if ran {
		c.metrics.passes.Inc()
		c.enqueueTaintsIfAny()
		if c.options.Autoscale {
			c.enqueuePlaceholders()
		}
	}
	return next
}
