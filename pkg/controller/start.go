package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/internal/worker"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// launchPatience is how long a launch keeps its GPUs while errors that may pass let it get no further.
const launchPatience = 30 * time.Second

var (
	// errTaken is a child's name in use by something that this launch did not make.
	errTaken = errors.New("its name is taken")
	// errStartOver ends a launch through no fault of the job.
	errStartOver = errors.New("the placement no longer holds")
)

// launch is an attempt on its way through the first three writes of each
// worker. Every step can be repeated, so an error that leaves a write in doubt
// is met by trying again while the grant still holds the GPUs.
type launch struct {
	job          *v1alpha1.GPUJob
	number       int32
	revision     string
	viaScheduler bool
	// workers, pods and claims are by rank; the last two hold the server's replies.
	workers []v1alpha1.WorkerStatus
	pods    []*corev1.Pod
	claims  []*resourcev1.ResourceClaim
	// doubtful marks the ranks that may have a child whose reply never came.
	doubtful []bool

	// failures counts those since the launch last got further than ever before.
	failures     int
	furthest     int
	failingSince time.Time
	trouble      obstacle
	// aborted is set once the launch is to be taken back, which may itself take tries.
	aborted bool
}

func (l *launch) stillWanted(job *v1alpha1.GPUJob, spec specFacts) bool {
	return !l.aborted && job != nil && !deleting(job) && !job.Spec.Suspend && spec.revision == l.revision &&
		conclusion(job, &job.Status) == nil && nextNumber(&job.Status) == l.number
}

func (l *launch) writesDone() (done int) {
	for rank, pod := range l.pods {
		switch claim := l.claims[rank]; {
		case pod == nil:
		case claim == nil:
			done++
		case !serves(claim, pod):
			done += 2
		default:
			done += 3
		}
	}
	return done
}

// start makes the attempt for which the job has a grant, or goes on with it. It
// reports whether the attempt was launched or taken back.
func (c *controller) start(ctx context.Context, o *observation, m *memory) (moved bool, err error) {
	lane, places := o.job.Namespace, c.namespaceShare()
	if worker.Count(o.job) > 1 && len(c.cache.quotasIn(o.job.Namespace)) > 0 {
		lane, places = quotaLane(lane), 1
	}
	leave, ok := c.turnstile.enter(idOf(o.job), lane, places, o.now)
	if !ok {
		return false, nil
	}
	defer leave()

	if m.launch == nil {
		m.launch = c.newLaunch(o, m)
	}
	l := m.launch
	err = c.allocate(ctx, o, m)
	if err == nil {
		return true, c.commit(ctx, o, m)
	}
	if errors.Is(err, errStartOver) {
		klog.FromContext(ctx).V(2).Info("Taking the attempt back", "attempt", l.number, "cause", err)
		return true, c.abortLaunch(ctx, m)
	}

	if done := l.writesDone(); l.failures == 0 || done > l.furthest {
		l.failures, l.failingSince, l.furthest = 0, c.clock.Now(), done
	}
	l.failures++
	// Quota is released late. A job waits for that where the scheduler has counted
	// the GPUs, and where it would otherwise lose room that was promised to it.
	lateQuota := overQuota(err) && (o.job.Status.Promised != nil || !slices.Contains(l.pods, nil))
	if refused(err) && !lateQuota || l.failures > 2 && c.clock.Since(l.failingSince) > launchPatience {
		c.refuse(&m.vetting, o.job.Namespace, err)
		return true, c.abortLaunch(ctx, m)
	}
	l.trouble = obstacle{reasonRetrying, serversWords(err)}
	if lateQuota {
		o.wakeAt(c.clock.Now().Add(doubling(50*time.Millisecond, l.failures, time.Second)))
		return false, nil
	}
	return false, err
}

func (c *controller) newLaunch(o *observation, m *memory) *launch {
	n := len(o.grant.Slots)
	l := &launch{
		job: o.job, number: o.number, revision: o.spec.revision, workers: workersOf(o.grant.Slots),
		pods: make([]*corev1.Pod, n), claims: make([]*resourcev1.ResourceClaim, n), doubtful: make([]bool, n),
	}
	l.viaScheduler = m.vetting.viaScheduler || c.needsScheduler(worker.Pod(o.job, o.number, 0))
	return l
}

func (c *controller) needsScheduler(pod *corev1.Pod) bool {
	volumes, missing := c.volumesOf(pod.Namespace, &pod.Spec)
	return worker.NeedsScheduler(pod) || volumes.viaScheduler || missing != nil
}

// allocate takes all workers through each step before any takes the next.
func (c *controller) allocate(ctx context.Context, o *observation, m *memory) error {
	l, id := m.launch, idOf(o.job)
	holds := func() error {
		var grant scheduler.Grant
		c.ledger.with(func(s *scheduler.Scheduler) { grant = s.Grant(id) })
		return checkGrant(grant)
	}
	everyRank := func(step func(context.Context, *launch, int) error) func() error {
		return func() error { return c.each(len(l.workers), func(rank int) error { return step(ctx, l, rank) }) }
	}
	for _, step := range []func() error{
		holds,
		func() error { return c.ensureService(ctx, o, len(l.workers)) },
		everyRank(c.createPod),
		func() error { return c.checkAdmitted(id, m) },
		everyRank(c.createClaim),
		holds,
		everyRank(c.allocateClaim),
		holds,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func checkGrant(grant scheduler.Grant) error {
	if grant.State != scheduler.Ready {
		return fmt.Errorf("%w: %s", errStartOver, grant.Detail)
	}
	return nil
}

func (c *controller) createPod(ctx context.Context, l *launch, rank int) error {
	if l.pods[rank] != nil {
		return nil
	}
	want, w := worker.Pod(l.job, l.number, int32(rank)), l.workers[rank]
	worker.Place(want, worker.Placement{Revision: l.revision, Workers: int32(len(l.workers)), Node: w.Node, Devices: w.Devices}, l.viaScheduler)
	pod, err := c.api.createPod(ctx, want, false)
	l.doubtful[rank] = l.doubtful[rank] || err != nil && !refused(err)
	if apierrors.IsAlreadyExists(err) {
		pod, err = c.api.getPod(ctx, want.Namespace, want.Name)
		switch {
		case apierrors.IsNotFound(err):
			err = errStartOver
		case err != nil:
		case jobOfPod(pod) != idOf(l.job):
			err = errTaken
		case deleting(pod) || worker.Launched(pod) || pod.Annotations[worker.AnnotationPlacement] != want.Annotations[worker.AnnotationPlacement]:
			err = errStartOver // left by an earlier try
		}
	}
	if err != nil {
		return fmt.Errorf("creating pod %s: %w", want.Name, err)
	}
	l.pods[rank] = pod
	return nil
}

// checkAdmitted judges the fit, and the way of binding, by what admission made of the pod.
func (c *controller) checkAdmitted(id scheduler.JobID, m *memory) error {
	l, pod := m.launch, m.launch.pods[0]
	m.vetting.admit(l.job, pod)
	if !l.viaScheduler && slices.ContainsFunc(l.pods, c.needsScheduler) {
		m.vetting.viaScheduler = true
		return fmt.Errorf("%w: the admitted pod needs kube-scheduler", errStartOver)
	}
	demand := m.vetting.demand
	volumes, _ := c.volumesOf(pod.Namespace, &pod.Spec)
	demand.VolumeNodes = volumes.nodes
	var grant scheduler.Grant
	c.ledger.with(func(s *scheduler.Scheduler) { grant = s.Refit(id, demand) })
	return checkGrant(grant)
}

func (c *controller) createClaim(ctx context.Context, l *launch, rank int) error {
	if l.claims[rank] != nil {
		return nil
	}
	want := worker.Claim(l.job, l.pods[rank], l.number, int32(rank))
	claim, err := c.api.createClaim(ctx, want)
	l.doubtful[rank] = l.doubtful[rank] || err != nil && !refused(err)
	if apierrors.IsAlreadyExists(err) {
		claim, err = c.api.getClaim(ctx, want.Namespace, want.Name)
		switch {
		case apierrors.IsNotFound(err):
			err = errStartOver
		case err != nil:
		case jobOfLabelled(claim) != idOf(l.job):
			err = errTaken
		case !sameClaim(claim, want):
			err = errStartOver
		}
	}
	if err != nil {
		return fmt.Errorf("creating claim %s: %w", want.Name, err)
	}
	l.claims[rank] = claim
	return nil
}

// sameClaim keeps a claim that a user made in our name, say for fewer GPUs than
// the quota should count, from being allocated.
func sameClaim(claim, want *resourcev1.ResourceClaim) bool {
	return !deleting(claim) && slices.Contains(claim.Finalizers, resourcev1.Finalizer) &&
		equality.Semantic.DeepEqual(claim.Spec, want.Spec) && equality.Semantic.DeepEqual(claim.OwnerReferences, want.OwnerReferences)
}

func (c *controller) allocateClaim(ctx context.Context, l *launch, rank int) error {
	pod, claim := l.pods[rank], l.claims[rank]
	if serves(claim, pod) {
		return nil
	}
	update := *claim
	update.ManagedFields = nil // the server ignores them here, so it is not made to parse them
	update.Status = worker.Allocation(pod, l.workers[rank].Node, l.workers[rank].Devices)
	allocated, err := c.api.updateClaimStatus(ctx, &update)
	switch {
	case err == nil:
		l.claims[rank] = allocated
	case apierrors.IsNotFound(err):
		err = errStartOver
	case apierrors.IsConflict(err):
		// An earlier try may have landed. The next round reads the claim again.
		l.claims[rank], l.doubtful[rank] = nil, true
	}
	return wrap(err, "allocating claim %s", claim.Name)
}

// commit binds the pods. From here on the attempt counts, and can only be stopped, not taken back.
func (c *controller) commit(ctx context.Context, o *observation, m *memory) error {
	l, now := m.launch, c.clock.Now()
	a := &attempt{
		number: l.number, revision: l.revision, priority: ptr.Deref(l.pods[0].Spec.Priority, 0),
		started: metav1.NewTime(now).Rfc3339Copy().Time,
	}
	unbound := make([]*member, len(l.workers))
	for rank, w := range l.workers {
		w.Pod, w.Phase = l.pods[rank].Name, corev1.PodPending
		a.members = append(a.members, member{WorkerStatus: w})
		unbound[rank] = &member{pod: l.pods[rank], claim: l.claims[rank]}
		m.expectations.expect(l.pods[rank], goalExists, now)
		m.expectations.expect(l.claims[rank], goalActive, now)
	}
	m.launch, m.begun, m.spent, m.vetting.refusals = nil, a, true, 0
	m.pace.reset()
	if o.job.Status.StartTime == nil {
		c.metrics.waits.Observe(now.Sub(o.job.CreationTimestamp.Time).Seconds())
	}
	klog.FromContext(ctx).V(2).Info("Launching", "attempt", l.number, "workers", len(l.workers))
	return c.bind(ctx, m, unbound)
}

// bind sends pods to their claims' nodes, or lets kube-scheduler do so.
func (c *controller) bind(ctx context.Context, m *memory, members []*member) error {
	refusals := make([]error, len(members))
	err := c.each(len(members), func(i int) (err error) {
		pod := members[i].pod
		if worker.Gated(pod) {
			err = c.api.liftGate(ctx, pod)
		} else {
			err = c.api.bindPod(ctx, pod, nodeOfClaim(members[i].claim))
		}
		if ignoreGone(err) == nil {
			m.expectations.expect(pod, goalActive, c.clock.Now()) // or deleted, or bound by an earlier try
			return nil
		}
		if refused(err) {
			refusals[i] = err
		}
		return fmt.Errorf("binding pod %s: %w", pod.Name, err)
	})
	for i, refusal := range refusals {
		if refusal != nil {
			m.bindRefusal = map[types.UID]string{members[i].pod.UID: serversWords(refusal)}
		}
	}
	return err
}
