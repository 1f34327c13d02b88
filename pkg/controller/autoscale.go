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
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
)

const (
	// placeholdersDelay gathers the passes of a busy queue into one sync. Autoscalers are slower than this.
	placeholdersDelay = 500 * time.Millisecond
	// scaleUpPause is how long a job leaves the cap to others after its timeout. Autoscalers remove idle nodes within it.
	scaleUpPause = 15 * time.Minute
)

// syncPlaceholders makes the placeholders of the jobs that need new nodes, and deletes all others.
// It goes by the pods as they are, so it also removes those from when --autoscale was on.
func (c *controller) syncPlaceholders(ctx context.Context) (requeueAt time.Time, err error) {
	existing := c.cache.AllPlaceholders()
	paused, requeueAt := c.pauseTimedOut(existing)
	wanted, known := c.wantedPlaceholders(paused)
	if !known {
		return time.Time{}, nil // The first pass queues this again.
	}

	// Deleting comes first, so that the cap holds throughout.
	names := sets.New[string]()
	for _, pod := range wanted {
		names.Insert(pod.Name)
	}
	err = c.deletePlaceholders(ctx, slices.DeleteFunc(existing, func(pod *corev1.Pod) bool { return names.Has(pod.Name) }))
	for _, pod := range wanted {
		err = cmp.Or(err, c.ensurePlaceholder(ctx, pod))
	}
	return requeueAt, err
}

// pauseTimedOut returns the jobs that may not ask for nodes now, and when that next changes, or zero.
func (c *controller) pauseTimedOut(placeholders []*corev1.Pod) (paused sets.Set[scheduler.JobID], next time.Time) {
	now := c.clock.Now()
	for _, pod := range placeholders {
		if deadline := pod.CreationTimestamp.Add(c.options.AutoscaleTimeout); !now.Before(deadline) {
			c.scaleUpPauses.add(cluster.PlaceholderFor(pod), now.Add(scaleUpPause))
		} else if next.IsZero() || deadline.Before(next) {
			next = deadline
		}
	}
	paused, firstEnd := c.scaleUpPauses.current(now)
	if next.IsZero() || !firstEnd.IsZero() && firstEnd.Before(next) {
		next = firstEnd
	}
	return paused, next
}

func (c *controller) wantedPlaceholders(paused sets.Set[scheduler.JobID]) (pods []*corev1.Pod, known bool) {
	if !c.options.Autoscale {
		return nil, true
	}
	scaleUps, known := c.scheduler.scaleUps(c.options.AutoscaleMaxGPUs, paused)
	for _, scaleUp := range scaleUps {
		if job := c.cache.Job(scaleUp.Job); job != nil {
			pods = append(pods, podset.Placeholders(job, scaleUp.PodSet)...)
		}
	}
	return pods, known
}

func (c *controller) ensurePlaceholder(ctx context.Context, wanted *corev1.Pod) (err error) {
	pod := c.cache.Pod(wanted.Namespace, wanted.Name)
	if pod == nil {
		if pod, err = c.client.CreatePod(ctx, wanted, false); apierrors.IsAlreadyExists(err) {
			return nil // The cache is behind, and its change queues this again.
		} else if err != nil {
			return fmt.Errorf("creating a placeholder for job %s: %w", cluster.PlaceholderFor(wanted), err)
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

// describeScaleUp ends the message of a job that waits for room.
func (s *jobSync) describeScaleUp() string {
	switch {
	case s.timer.WaitsFor(s.scaleUpPauses.endOf(s.id)):
		return fmt.Sprintf("; the autoscaler did not add enough nodes within %s, and will be asked again", display.Duration(s.options.AutoscaleTimeout))
	case len(s.cache.PlaceholdersOf(s.id)) > 0:
		return "; waiting for the autoscaler to add nodes"
	}
	return ""
}
