package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// placeholdersDelay gathers the passes of a busy queue into one sync. Autoscalers are slower than this.
const placeholdersDelay = 500 * time.Millisecond

// syncPlaceholders makes the placeholders of the jobs that need new nodes, and deletes all others.
// It goes by the pods as they are, so it also removes those from when --autoscale was on.
func (c *controller) syncPlaceholders(ctx context.Context) (requeueAt time.Time, err error) {
	timer := lifecycle.Timer{Now: c.clock.Now()}
	var scaleUps []scheduler.ScaleUp
	if c.options.Autoscale {
		var known bool
		if scaleUps, known = c.scheduler.scaleUps(c.options.AutoscaleMaxGPUs, c.pausedScaleUps(&timer)); !known {
			return time.Time{}, nil // The first pass queues this again.
		}
	}
	jobs, wanted, names := make([]*v1alpha1.GPUJob, len(scaleUps)), make([][]*corev1.Pod, len(scaleUps)), sets.New[string]()
	for i, s := range scaleUps {
		if jobs[i] = c.cache.Job(s.Job); jobs[i] != nil {
			wanted[i] = podset.Placeholders(jobs[i], s)
		}
		for _, pod := range wanted[i] {
			names.Insert(pod.Name)
		}
	}

	// Deleting comes first, so that the cap holds throughout.
	err = c.deletePlaceholders(ctx, slices.DeleteFunc(c.cache.AllPlaceholders(), func(pod *corev1.Pod) bool { return names.Has(pod.Name) }))
	for i, s := range scaleUps {
		if jobs[i] != nil {
			err = cmp.Or(err, c.askForNodes(ctx, s.Job, jobs[i].Status.Attempt, wanted[i]))
			timer.WaitsFor(c.scaleUps.get(s.Job).deadline)
		}
	}
	return timer.Next, err
}

// pausedScaleUps returns the jobs whose time is up. It forgets those that have started since, or may ask again.
func (c *controller) pausedScaleUps(timer *lifecycle.Timer) sets.Set[scheduler.JobID] {
	paused := sets.New[scheduler.JobID]()
	for id, s := range c.scaleUps.all() {
		switch job := c.cache.Job(id); {
		case job == nil || job.Status.Attempt != s.attempt || !timer.WaitsFor(s.deadline.Add(scaleUpPause)):
			c.scaleUps.forget(id)
		case s.pausedAt(timer.Now):
			paused.Insert(id)
		}
	}
	return paused
}

func (c *controller) askForNodes(ctx context.Context, id scheduler.JobID, attempt int32, placeholders []*corev1.Pod) (err error) {
	since := c.clock.Now()
	if existing := c.cache.PlaceholdersOf(id); len(existing) > 0 {
		since = existing[0].CreationTimestamp.Time // The last leader made it.
	}
	request := scaleUp{attempt: attempt, deadline: since.Add(c.options.AutoscaleTimeout)}
	for _, pod := range placeholders {
		if err = c.ensurePlaceholder(ctx, pod); err != nil {
			request.err = err.Error()
			break
		}
	}
	if c.scaleUps.record(id, request) {
		c.enqueueJob(id)
	}
	if c.scaleUps.get(id).pausedAt(c.clock.Now()) {
		c.enqueuePlaceholders()
	}
	return err
}

func (c *controller) ensurePlaceholder(ctx context.Context, wanted *corev1.Pod) (err error) {
	pod := c.cache.Pod(wanted.Namespace, wanted.Name)
	if pod == nil {
		if pod, err = c.client.CreatePod(ctx, wanted, false); apierrors.IsAlreadyExists(err) {
			return nil // The cache is behind, and its change queues this again.
		} else if err != nil {
			return fmt.Errorf("creating a placeholder: %w", err)
		}
	}
	if podset.Condition(pod, corev1.PodScheduled, corev1.ConditionFalse) != nil {
		return nil
	}
	err = c.client.AddPodCondition(ctx, pod, podset.PlaceholderCondition(metav1.NewTime(c.clock.Now())))
	return apiclient.UnlessGone(err, "marking placeholder", pod.Name)
}

func (c *controller) deletePlaceholders(ctx context.Context, pods []*corev1.Pod) (err error) {
	for _, pod := range pods {
		err = cmp.Or(err, apiclient.UnlessGone(c.client.DeletePod(ctx, pod, false), "deleting placeholder", pod.Name))
	}
	return err
}

// enqueuePlaceholdersOf is for a job that may have left the queue. If it was the last, no pass follows.
func (c *controller) enqueuePlaceholdersOf(id scheduler.JobID) {
	if len(c.cache.PlaceholdersOf(id)) > 0 {
		c.enqueuePlaceholders()
	}
}

func (c *controller) enqueuePlaceholders() {
	c.queue.AddAfter(key{kind: placeholdersKind}, placeholdersDelay)
}

// addScaleUp tells a job that waits for room whether nodes are coming.
func (s *jobSync) addScaleUp(wait *scheduler.Wait) {
	switch request := s.scaleUps.get(s.id); {
	case request.err != "" && s.timer.WaitsFor(request.deadline):
		wait.Message += "; the autoscaler cannot be asked for nodes: " + request.err
	case request.pausedAt(s.timer.Now):
		s.timer.WaitsFor(request.deadline.Add(scaleUpPause))
		wait.Message += fmt.Sprintf("; the autoscaler did not add enough nodes within %s, and will be asked again", display.Duration(s.options.AutoscaleTimeout))
	case len(s.cache.PlaceholdersOf(s.id)) > 0:
		wait.Reason, wait.Message = lifecycle.ReasonScalingUp, wait.Message+"; waiting for the autoscaler to add nodes"
	case wait.Reason != scheduler.ReasonQuotaExceeded:
		if why := s.scheduler.whyNoScaleUp(s.id, s.options.AutoscaleMaxGPUs); why != "" {
			wait.Message += "; no nodes are added for it, because " + why
		} else {
			wait.Message += "; it has yet to ask the autoscaler for nodes"
		}
	}
}
