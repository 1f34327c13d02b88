package controller

import (
	"context"
	"time"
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
	outcome, ran := c.scheduler.pass(c.clock.Now())
	if ran {
		c.metrics.passes.Inc()
	}
	for _, id := range outcome.Notify {
		c.enqueueJob(id)
	}
	return outcome.Next
}
