package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/gpujob/gpujob/internal/backoff"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// unrecoverable wraps a panic that must end the process.
type unrecoverable struct{ error }

type panicError struct {
	error
	stack string
}

// panicBackoff keeps a job whose sync has panicked out of the queue for a while. Otherwise it
// would be first again at once, and could keep its GPUs from others for ever.
type panicBackoff struct {
	count  int
	until  time.Time
	reason lifecycle.Reason
}

// catchPanic returns f's error, or its panic as a *panicError.
func catchPanic(f func() error) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case unrecoverable:
			panic(r)
		default:
			err = &panicError{fmt.Errorf("panic: %v", r), string(debug.Stack())}
		}
	}()
	return f()
}

// recovering turns a panic into a failed sync of that one key, so that no single job can stop the controller.
func (c *controller) recovering(ctx context.Context, k key, sync func() error) error {
	err := catchPanic(sync)
	p, panicked := errors.AsType[*panicError](err)
	if !panicked {
		return err
	}
	c.metrics.panics.Inc()
	klog.FromContext(ctx).Error(err, "Sync panicked", "kind", k.kind, "namespace", k.namespace, "name", k.name, "stack", p.stack)
	if k.kind == jobKind {
		err = errors.Join(err, catchPanic(func() error { return c.newJobSync(scheduler.JobID(k.name)).afterPanic(ctx, p) }))
	}
	return err
}

// afterPanic keeps the job from holding up others, and says so on the job. Its pods run on, and keep their GPUs.
func (s *jobSync) afterPanic(ctx context.Context, p *panicError) error {
	state := s.state
	message := lifecycle.OneLine(fmt.Sprintf("the controller failed on this job, and will try again; its log has the details (%v)", p))
	state.panics.count++
	state.panics.until = s.clock.Now().Add(backoff.Delay(5*time.Second, state.panics.count, 5*time.Minute))
	state.panics.reason = lifecycle.Reason{Name: lifecycle.ReasonInternalError, Message: message}
	switch {
	case state.launch != nil:
		state.launch.RollingBack = true // The next sync begins with that.
	case len(s.unmetExpectations()) == 0:
		// The cache shows all that the job's grant was used for, so giving it up frees nothing that is in use.
		s.replaceGrant()
		s.scheduler.request(s.id, lifecycle.Request{}, s.clock.Now())
	}
	s.scheduler.pin(s.id) // A preemptor would wait for ever for a sync that never stops it.
	s.scheduler.stopWaitingFor(s.id)

	job := state.status.latest(s.cache.Job(s.id))
	if job == nil {
		return nil
	}
	s.recorder.Event(referenceTo(job), corev1.EventTypeWarning, lifecycle.ReasonInternalError, message)
	if job.Status.Phase.Finished() || job.Status.Message == message {
		return nil
	}
	status := job.Status.DeepCopy()
	status.Phase, status.Reason, status.Message = cmp.Or(status.Phase, v1alpha1.PhaseQueued), lifecycle.ReasonInternalError, message
	_, err := s.status.writeNow(ctx, job, status, &state.status)
	return err
}
