package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// reconcileJob observes a job, decides, acts and reports. It looks at how
// things are, never at what changed, and makes at most one status write.
func (c *controller) reconcileJob(ctx context.Context, id scheduler.JobID) (time.Time, error) {
	m := c.memories.of(id)
	job := m.freshest(c.cache.job(id))
	if job != nil {
		ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("gpujob", klog.KObj(job)))
		m.learnSpec(job, c.clock.Now())
	}

	if m.launch != nil && !m.launch.stillWanted(job, m.spec) {
		if err := c.abortLaunch(ctx, m); err != nil {
			return time.Time{}, err
		}
	}
	if m.launch == nil {
		if wake, err := c.awaitOwnWrites(ctx, &m.expectations); !wake.IsZero() {
			return wake, err
		}
	}
	if job == nil || deleting(job) {
		return time.Time{}, c.letGo(ctx, id, job, m)
	}

	o, err := c.observe(ctx, job, m)
	if o == nil {
		return time.Time{}, err
	}
	c.consultScheduler(ctx, o, m)
	p := decide(o)

	moved, actErr := c.act(ctx, o, p, m)
	if moved {
		// The status in hand is about to be replaced, so it is not worth a write.
		c.enqueue(id)
		return time.Time{}, actErr
	}
	reportErr := c.report(ctx, o, p, m)
	if job.Status.Phase.Finished() && m.written == nil && actErr == nil && len(p.remove) == 0 {
		c.memories.forget(id)
	}
	return o.wake, errors.Join(actErr, reportErr)
}

// act carries out a plan, and reports whether an attempt was launched or taken back.
func (c *controller) act(ctx context.Context, o *observation, p *plan, m *memory) (moved bool, err error) {
	if p.start {
		return c.start(ctx, o, m)
	}
	return false, errors.Join(
		c.takeBack(ctx, m, p.takeBack, goalDeleted),
		c.removePods(ctx, m, p.remove),
		c.tendService(ctx, o, p),
		c.bind(ctx, m, p.bind),
		c.nudge(ctx, o, m, p.nudge),
		c.expire(ctx, o.job, p.expired),
	)
}

// letGo forgets a job that is gone or being deleted. Its claims keep their GPUs until its pods end.
func (c *controller) letGo(ctx context.Context, id scheduler.JobID, job *v1alpha1.GPUJob, m *memory) error {
	children := c.cache.childrenOf(id)
	pods := children.pods
	leaving := slices.ContainsFunc(pods, live) && (job == nil || !slices.Contains(job.Finalizers, metav1.FinalizerOrphanDependents))
	c.ledger.with(func(s *scheduler.Scheduler) {
		c.ledger.dequeue(id)
		if leaving {
			// Its room is coming free, so nobody else need be evicted.
			s.SetRun(scheduler.Run{ID: id, Namespace: pods[0].Namespace, Started: c.clock.Now(), Stopping: true})
		}
		if leaving || m.run != nil {
			s.EndRun(id, c.clock.Now(), false)
		}
	})
	m.pace.reset()
	c.memories.forget(id)
	if err := c.removeUnusedClaims(ctx, children.claims); err != nil {
		return err
	}
	if job != nil {
		return nil // the garbage collector knows whether the pods are to be orphaned
	}
	// The garbage collector would delete these too, but at its own pace while
	// GPUs wait. A pod that was orphaned meanwhile has changed, and is spared.
	return c.each(len(pods), func(i int) error {
		if pod := pods[i]; live(pod) && !deleting(pod) {
			if err := ignoreGone(c.api.deletePod(ctx, pod, true)); err != nil {
				return fmt.Errorf("deleting pod %s of a deleted job: %w", pod.Name, err)
			}
		}
		return nil
	})
}

// expire deletes a job whose time to live has passed, unless it was just changed.
func (c *controller) expire(ctx context.Context, job *v1alpha1.GPUJob, expired bool) error {
	if !expired {
		return nil
	}
	if err := ignoreGone(c.api.deleteJob(ctx, job)); err != nil {
		return fmt.Errorf("deleting the job after its time to live: %w", err)
	}
	return nil
}
