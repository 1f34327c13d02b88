package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/launch"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// launch makes the attempt for which the job has a grant, or goes on with it.
// It reports whether the attempt was bound or rolled back.
func (s *jobSync) launch(ctx context.Context, observed *lifecycle.Observation, plan *lifecycle.Plan, queue lifecycle.QueueState) (done bool, err error) {
	job, state, grant := observed.Job, s.state, queue.Grant
	if !s.acquireLaunchSlot(job) {
		return false, nil
	}
	if state.launch == nil {
		// With the workers in their room, an autoscaler would add nodes for the placeholders a second time.
		if err := s.deletePlaceholders(ctx, s.cache.PlaceholdersOf(s.id)); err != nil {
			klog.FromContext(ctx).Error(err, "Starting the job although its placeholders remain")
		}
		state.dryRun.Store(nil) // Its answer must not replace that of the real pods.
		state.turn, state.admission.Kind = queue.Turn, grant.Kind
		state.launch = s.launcher.NewLaunch(job, observed.Number, grant.Kind, lifecycle.PromiseOf(grant, observed.Spec.Revision),
			launch.Options{Ungated: plan.Ungated, ViaKubeScheduler: state.admission.NeedsKubeScheduler})
	}
	err = s.launcher.Allocate(ctx, state.launch, launchGrant{s, observed})
	if state.launch.MayStartLate() {
		state.lateCreateUntil = s.clock.Now().Add(lifecycle.LateWriteWindow)
	}
	if err == nil {
		return true, s.commitLaunch(ctx, job)
	}
	if errors.Is(err, launch.ErrStartOver) || state.admission.RaiseUsage(job, err) {
		state.admission.NeedsKubeScheduler = state.admission.NeedsKubeScheduler || errors.Is(err, launch.ErrNeedsKubeScheduler)
		klog.FromContext(ctx).V(2).Info("Rolling the attempt back", "attempt", observed.Number, "cause", err)
		return true, s.rollBack(ctx)
	}
	if apiclient.IsOverQuota(err) {
		s.deleteKeptPods(ctx, observed.PodsOverQuota(state.admission.Usage(observed)))
	}
	now := s.clock.Now()
	switch retry, after := state.launch.Failed(err, now); {
	case !retry:
		state.admission.Refuse(err, observed.NamespaceVersion, now)
		return true, s.rollBack(ctx)
	case after > 0:
		s.timer.WaitsFor(now.Add(after))
		return false, nil
	}
	return false, err
}

func (s *jobSync) acquireLaunchSlot(job *v1alpha1.GPUJob) bool {
	if podset.Count(job) > 1 && len(s.cache.Quotas(job.Namespace)) > 0 {
		// Two such jobs at once could each get half of their pods past the quota.
		return s.limiter.acquire(jobKey(s.id), launchUnderQuota, 1)
	}
	// A webhook that hangs in one namespace must leave workers for the rest.
	return s.limiter.acquire(jobKey(s.id), launchPods, max(s.options.Workers/2, 1))
}

func (s *jobSync) commitLaunch(ctx context.Context, job *v1alpha1.GPUJob) error {
	state, l, now := s.state, s.state.launch, s.clock.Now()
	for rank := range l.Workers {
		w, set := &l.Workers[rank], podset.SetOf(l.Job, int32(rank))
		w.Role, w.Pod, w.Phase = set.Role, l.Pods[rank].Name, corev1.PodPending
		if l.Kind.Shared() || set.GPUs == 0 {
			w.PodUID = l.Pods[rank].UID // Elsewhere the claim's allocation has it.
		}
	}
	bindings := s.launcher.Commit(l)
	started := now.Truncate(time.Second)
	state.launched = &lifecycle.Attempt{
		Number: l.Number, Revision: l.Revision, Priority: s.caps.Priority(ptr.Deref(l.Pods[0].Spec.Priority, 0)), Workers: l.Workers,
		Kind: l.Kind, GPUs: l.Job.Spec.GPUs,
		Started: started, BackfillEnd: lifecycle.BackfillEnd(started, l.BackfillSeconds),
	}
	for _, role := range l.Job.Spec.Roles {
		state.launched.Roles = append(state.launched.Roles, v1alpha1.RoleStatus{Name: role.Name, GPUs: role.GPUs})
	}
	state.committed = &committedLaunch{l.Kind, l.Workers, l.Claims, cluster.RunningJob(job, state.launched.Priority, started, state.launched.BackfillEnd)}
	state.launch, state.status.changedAt = nil, time.Time{}
	state.admission.ResetBackoff()
	state.panics = panicBackoff{}
	if job.Status.StartTime == nil {
		s.metrics.waits.Observe(now.Sub(job.CreationTimestamp.Time).Seconds())
	}
	klog.FromContext(ctx).V(2).Info("Launching", "attempt", l.Number, "workers", len(l.Workers))
	return s.bind(ctx, bindings)
}

// committedLaunch leaves out the pods. They are large, and in a burst a thousand jobs may wait for their next sync.
type committedLaunch struct {
	kind    inventory.Kind
	workers []v1alpha1.WorkerStatus
	// claims are the server's replies by rank, or nil.
	claims []*resourcev1.ResourceClaim
	run    scheduler.Run
}

// replaceGrant gives up a grant that has been used. The job's expectations must have been met.
func (s *jobSync) replaceGrant() {
	if l := s.state.committed; l != nil {
		s.scheduler.replaceGrant(l)
		s.state.committed = nil
	}
}

func (s *jobSync) rollBackIfUnwanted(ctx context.Context, job *v1alpha1.GPUJob) error {
	if l := s.state.launch; l == nil || !l.RollingBack && s.wantsLaunch(job) {
		return nil
	}
	return s.rollBack(ctx)
}

func (s *jobSync) wantsLaunch(job *v1alpha1.GPUJob) bool {
	l := s.state.launch
	if job == nil || !lifecycle.MayStart(job) || s.state.spec.Updated(job, s.timer.Now).Revision != l.Revision {
		return false
	}
	// A dead leader's late write may show that this attempt has been launched before.
	return job.Status.AttemptStartTime == nil && lifecycle.NextAttempt(&job.Status) == l.Number
}

func (s *jobSync) rollBack(ctx context.Context) error {
	if err := s.launcher.RollBack(ctx, s.state.launch); err != nil {
		return err
	}
	s.state.launch = nil
	s.scheduler.rolledBack(s.id)
	return nil
}

type launchGrant struct {
	*jobSync
	observed *lifecycle.Observation
}

// Check reads the job again, since the writes of a large launch take seconds.
func (g launchGrant) Check() error {
	if !g.wantsLaunch(g.state.status.latest(g.cache.Job(g.id))) {
		return fmt.Errorf("%w: the job has changed", launch.ErrStartOver)
	}
	return checkReady(g.scheduler.grant(g.id))
}

func (g launchGrant) Refit(admitted []*corev1.Pod) error {
	admission := &g.state.admission
	admission.Admit(g.state.launch.Job, admitted)
	volumes := make([]cluster.VolumeNeeds, len(admitted))
	for i, pod := range admitted {
		volumes[i], _ = g.cache.VolumeNeedsOf(pod.Namespace, &pod.Spec) // A pod with a missing volume goes to kube-scheduler.
	}
	demand := cluster.Restrict(admission.Demand, volumes, g.state.avoided.Names(&g.timer))
	return checkReady(g.scheduler.refit(g.id, demand, admission.Usage(g.observed)))
}

func checkReady(grant scheduler.Grant) error {
	if grant.State != scheduler.Ready {
		return fmt.Errorf("%w: %s", launch.ErrStartOver, grant.Detail)
	}
	return nil
}
