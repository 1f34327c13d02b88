package controller

import (
	"cmp"
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/launch"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

type jobSync struct {
	*controller
	id       scheduler.JobID
	state    *jobState
	launcher launch.Launcher
	timer    lifecycle.Timer
	// caps are those that getJob applied.
	caps lifecycle.Caps
}

func (c *controller) newJobSync(id scheduler.JobID) *jobSync {
	s := &jobSync{controller: c, id: id, state: c.jobs.get(id), launcher: c.newLauncher()}
	s.launcher.Expect = s.expect
	return s
}

func (c *controller) newLauncher() launch.Launcher {
	return launch.Launcher{Client: c.client, Cache: c.cache, Parallelism: c.parallelism, Expect: func(metav1.Object, launch.Change) {}}
}

// run looks at how things are, never at what changed, and writes the status at most once.
func (s *jobSync) run(ctx context.Context) (requeueAt time.Time, err error) {
	// Get.
	job := s.getJob()
	if job != nil {
		ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("gpujob", klog.KObj(job)))
	}
	if err := s.rollBackIfUnwanted(ctx, job); err != nil {
		return time.Time{}, err
	}

	// Check expectations.
	if retryAt, err := s.checkExpectations(ctx); !retryAt.IsZero() {
		return retryAt, err
	}
	if job == nil || podset.Deleting(job) {
		return time.Time{}, s.cleanUpDeletedJob(ctx, job)
	}

	// Observe.
	s.countUse(job)
	s.recordStallCheck()
	observed := s.observe(job)
	if current, err := s.isCurrent(ctx, observed); !current {
		return time.Time{}, err
	}

	// Decide.
	queueState := s.requestRoom(observed)
	plan := lifecycle.Decide(observed, queueState, &s.timer)

	// Act.
	stale, actErr := s.act(ctx, observed, plan, queueState)
	if stale {
		s.enqueueJob(s.id)
		return time.Time{}, actErr
	}

	// Write the status, even if acting failed.
	statusErr := s.writeStatus(ctx, job, plan)
	if job.Status.Phase.Finished() && s.state.status.written == nil && actErr == nil && len(plan.DeletePods) == 0 {
		s.jobs.forget(s.id)
	}
	return s.timer.Next, errors.Join(actErr, statusErr)
}

// getJob returns the job as it is to run: within its team's caps, and with its code and remote shell. It returns nil if the job is gone.
func (s *jobSync) getJob() *v1alpha1.GPUJob {
	job := s.state.status.latest(s.cache.Job(s.id))
	if job == nil {
		return nil
	}
	s.timer.Now = s.clock.Now()
	s.state.spec = s.state.spec.Updated(job, s.timer.Now)
	job, s.caps = lifecycle.ApplyCaps(job, s.state.spec.Revision, s.cache.GPUQuota(job.Namespace), s.timer.Now)
	return podset.WithInitProgram(lifecycle.ApplyCancelTime(job, &s.timer), s.options.InitImage)
}

func (s *jobSync) observe(job *v1alpha1.GPUJob) *lifecycle.Observation {
	s.timer.Now = s.clock.Now()
	remembered := s.state.remembered(s.cycles.of(job))
	remembered.Caps = s.caps
	if remembered.NodeKinds = s.scheduler.nodeKinds(); s.options.Autoscale {
		remembered.NodeKinds |= inventory.Counted.Set()
	}
	observed := lifecycle.Observe(job, s.cache, remembered, s.timer.Now)
	s.state.update(observed)
	return observed
}

// isCurrent reports false if the cache is behind in a way that would mislead. The change will queue the job again.
func (s *jobSync) isCurrent(ctx context.Context, observed *lifecycle.Observation) (bool, error) {
	if observed.Stale {
		return false, nil
	}
	for _, pod := range observed.PodsToReadAgain() {
		actual, err := s.client.GetPod(ctx, pod.Namespace, pod.Name)
		if err != nil || actual.ResourceVersion != pod.ResourceVersion {
			return false, apiclient.UnlessGone(err, "reading pod", pod.Name)
		}
	}
	if overdue := observed.OverdueLeftovers(); !overdue.Empty() && s.scheduler.queued(s.id) {
		return s.watchesAreCurrent(ctx, overdue), nil
	}
	return true, nil
}

// watchesAreCurrent asks the server about one pod and one claim. An error counts as yes, so that it keeps no GPUs idle.
func (s *jobSync) watchesAreCurrent(ctx context.Context, children cluster.Children) bool {
	var samples []expectation
	if pods := children.Pods; len(pods) > 0 {
		samples = append(samples, expectation{namespace: pods[0].Namespace, name: pods[0].Name})
	}
	if claims := children.Claims; len(claims) > 0 {
		samples = append(samples, expectation{namespace: claims[0].Namespace, name: claims[0].Name, isClaim: true})
	}
	for _, sample := range samples {
		if current, err := sample.cacheIsCurrent(ctx, s.client, s.cache); err != nil {
			klog.FromContext(ctx).Error(err, "Could not read a leftover again", "name", sample.name)
		} else if !current {
			return false
		}
	}
	return true
}

// requestRoom tells the scheduler what the job holds and wants, and returns where it stands.
// It waits for no scheduling pass and no dry run. Each queues the job when it has an answer.
func (s *jobSync) requestRoom(observed *lifecycle.Observation) lifecycle.QueueState {
	state := s.state
	if state.launch != nil {
		return s.scheduler.request(s.id, lifecycle.Request{Unchanged: true}, s.timer.Now)
	}
	s.replaceGrant()
	panicked := s.timer.WaitsFor(state.panics.until)
	if pending := state.dryRun.Load(); pending != nil && pending.done.Load() {
		state.dryRun.Store(nil)
		state.admission.Record(observed, pending.result)
	}
	raiseWaits := observed.RaisePriority(&state.admission)
	granted := !panicked && s.scheduler.reportRun(observed)
	request := lifecycle.RequestRoom(observed, &state.admission, state.avoided.Names(&s.timer), granted, &s.timer)
	if request.Entry != nil && panicked {
		request = lifecycle.Request{Blocked: &state.panics.reason}
	}
	switch entry := request.Entry; {
	case entry == nil:
	case entry.LostRace:
		entry.Turn, state.turn = cmp.Or(state.turn, entry.Turn), time.Time{}
	case !observed.HasLeftovers():
		entry.Turn = time.Time{} // Only a new leader reads the turn from the status. Later the scheduler's own is newer.
	}
	queueState := s.scheduler.request(s.id, request, s.timer.Now)
	if queueState.Wait != nil && s.options.Autoscale {
		s.addScaleUp(queueState.Wait)
	}

	// A job that must wait is checked now, so that it reserves and evicts nothing for a pod that would be refused.
	if (request.DryRun || raiseWaits || queueState.Wait != nil && !state.admission.Admitted()) && state.admission.DryRunDue(observed, &s.timer) {
		s.startDryRun(observed)
	}
	return queueState
}

func (s *jobSync) writeStatus(ctx context.Context, job *v1alpha1.GPUJob, plan *lifecycle.Plan) error {
	if plan.Undecided {
		return nil
	}
	written, err := s.status.write(ctx, job, plan, &s.state.status, &s.timer)
	if !written {
		return err
	}
	ended := lifecycle.NewlyEnded(&job.Status, &plan.Status) != nil
	s.countUse(cmp.Or(s.state.status.written, job)) // The job may be deleted before its next sync.
	if job.Status.Phase == v1alpha1.PhaseStarting && plan.Status.Phase != v1alpha1.PhaseStarting {
		s.state.leftoversSince = time.Time{} // The time allowed for deleting leftovers counts from the next sync, which is the first that may.
	}
	if ended {
		s.state.avoided.Record(&plan.Status, s.timer.Now)
	}
	if ended || plan.Status.Stopping != nil || plan.Status.Attempt != job.Status.Attempt || plan.AwaitsStatus {
		s.enqueueJob(s.id) // The next step waited for this write.
	}
	return nil
}
