package launch

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

var (
	// ErrStartOver ends a launch through no fault of the job.
	ErrStartOver = errors.New("the placement no longer holds")
	// ErrNeedsKubeScheduler ends a launch whose pods admission has changed into ones that gpujob cannot bind.
	ErrNeedsKubeScheduler = fmt.Errorf("%w: the admitted pod needs kube-scheduler", ErrStartOver)
	// errNameTaken is for a pod or a claim that something else has made under a worker's name.
	errNameTaken = errors.New("its name is taken")
)

// Launch is an attempt on its way through the first writes of each worker: the pod, and
// where its kind of node has them, the claim and the allocation. Until it is bound it can be rolled back.
type Launch struct {
	Job    *v1alpha1.GPUJob
	Number int32
	Kind   inventory.Kind
	// Promise has the node and GPUs of each rank.
	v1alpha1.Promise
	// Pods and Claims are the server's replies by rank, or nil.
	Pods   []*corev1.Pod
	Claims []*resourcev1.ResourceClaim
	// RollingBack is set once RollBack has been called, which may take several tries.
	RollingBack bool

	ungated bool
	// needsStatusBeforeBind is as lifecycle.NeedsStatusBeforeBind says.
	needsStatusBeforeBind, viaKubeScheduler bool
	// unanswered marks the ranks that may have a child whose reply never came.
	unanswered []bool
	failures   failures
}

// Grant is the room that the scheduler keeps for a launch. Both methods return ErrStartOver if it no longer does,
// and Check also if the job no longer wants the launch.
type Grant interface {
	Check() error
	// Refit has the room charged for what admission made of a pod of each set.
	Refit(admitted []*corev1.Pod) error
}

// Options say how a launch gets its pods on to their nodes.
type Options struct {
	// Ungated is as in lifecycle.Plan.
	Ungated bool
	// ViaKubeScheduler is for a job that has met ErrNeedsKubeScheduler before.
	ViaKubeScheduler bool
}

// NewLaunch makes no request.
func (e Launcher) NewLaunch(job *v1alpha1.GPUJob, number int32, kind inventory.Kind, room *v1alpha1.Promise, options Options) *Launch {
	n := len(room.Workers)
	l := &Launch{
		Job: job, Number: number, Kind: kind, Promise: *room.DeepCopy(),
		Pods: make([]*corev1.Pod, n), Claims: make([]*resourcev1.ResourceClaim, n), unanswered: make([]bool, n),
		ungated: options.Ungated, needsStatusBeforeBind: lifecycle.NeedsStatusBeforeBind(job, kind),
	}
	l.viaKubeScheduler = options.ViaKubeScheduler || l.needsStatusBeforeBind || slices.ContainsFunc(podset.Drafts(job), e.needsKubeScheduler)
	// The count is taken before any pod can run, so that every later fall shows.
	for rank, w := range l.Workers {
		if node := e.Cache.Node(w.Node); node != nil && kind == inventory.Counted && podset.SetOf(job, int32(rank)).GPUs > 0 {
			l.Workers[rank].NodeGPUs = int32(inventory.AllocatableGPUs(node))
		}
	}
	return l
}

// MayStartLate reports whether a create got no reply that would by itself start the pod.
func (l *Launch) MayStartLate() bool { return l.ungated && l.unanswered[0] }

func (e Launcher) needsKubeScheduler(pod *corev1.Pod) bool {
	volumes, err := e.Cache.VolumeNeedsOf(pod.Namespace, &pod.Spec)
	return podset.NeedsScheduler(pod) || volumes.KubeScheduler || err != nil
}

// Allocate takes all workers through each step before any takes the next. After an error it can be called again.
func (e Launcher) Allocate(ctx context.Context, l *Launch, grant Grant) error {
	everyRank := func(write func(context.Context, *Launch, int) error) func() error {
		return func() error { return e.slowStart(len(l.Workers), func(rank int) error { return write(ctx, l, rank) }) }
	}
	steps := []func() error{
		grant.Check,
		// The Service comes first, because a failed lookup of rank 0 is cached.
		func() error { return e.createServiceIfNeeded(ctx, l) },
		everyRank(e.createPod),
		func() error { return e.checkAdmitted(l, grant) },
	}
	if !l.ungated {
		steps = append(steps, grant.Check) // An ungated pod has started by now.
	}
	if l.Kind != inventory.Counted {
		steps = append(steps, everyRank(e.createClaim), grant.Check)
	}
	if l.Kind == inventory.Exclusive {
		steps = append(steps, everyRank(e.allocateClaim), grant.Check)
	}
	steps = append(steps, func() error { return e.createKeyIfNeeded(ctx, l) })
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (e Launcher) createPod(ctx context.Context, l *Launch, rank int) error {
	if l.Pods[rank] != nil {
		return nil
	}
	want, w := podset.PodOn(l.Kind, l.Job, l.Number, int32(rank)), l.Workers[rank]
	placement := podset.Placement{
		Revision: l.Revision, Workers: int32(len(l.Workers)), Role: podset.SetOf(l.Job, int32(rank)).Role, Node: w.Node, Devices: w.Devices,
		BackfillSeconds: l.BackfillSeconds, Ungated: l.ungated,
	}
	if l.Kind.Shared() {
		placement.NodeKind = l.Kind.Name()
	}
	if l.ungated {
		placement.NodeGPUs = w.NodeGPUs
	}
	if podset.Place(want, placement, l.viaKubeScheduler); l.viaKubeScheduler && len(l.Workers) > 1 {
		podset.AddBarrier(want, l.Job, l.Number)
	}
	pod, err := e.Client.CreatePod(ctx, want, false)
	if createErr := err; l.recordCreate(rank, createErr) {
		pod, err = e.Client.GetPod(ctx, want.Namespace, want.Name)
		switch {
		case apierrors.IsNotFound(err):
			err = whyNotCreated(createErr)
		case err != nil:
		case cluster.OwnerOf(pod) != cluster.IDOf(l.Job):
			err = errNameTaken
		case cluster.LabelledJob(pod) != cluster.IDOf(l.Job):
			err = ErrStartOver // A user made it, and the admission policy would not protect it.
		case l.leftByEarlierTry(pod, want, rank):
			err = ErrStartOver
		}
	}
	if err != nil {
		return fmt.Errorf("creating pod %s: %w", want.Name, err)
	}
	l.Pods[rank] = pod
	return nil
}

// recordCreate takes the result of creating a rank's pod or claim, and reports whether to look for one of that name.
// A quota that counts the object of an earlier try refuses before the name is looked at.
func (l *Launch) recordCreate(rank int, err error) (mayExist bool) {
	l.unanswered[rank] = l.unanswered[rank] || err != nil && !apiclient.IsRefused(err)
	return apierrors.IsAlreadyExists(err) || l.unanswered[rank] && apiclient.IsOverQuota(err)
}

// whyNotCreated is for an object that was then not found.
func whyNotCreated(createErr error) error {
	if apiclient.IsOverQuota(createErr) {
		return createErr
	}
	return ErrStartOver
}

// leftByEarlierTry reports whether a pod that has a worker's name is not the one that this launch wants.
func (l *Launch) leftByEarlierTry(pod, want *corev1.Pod, rank int) bool {
	switch {
	case podset.Deleting(pod) || pod.Annotations[podset.AnnotationPlacement] != want.Annotations[podset.AnnotationPlacement]:
		return true
	case l.ungated:
		return !l.unanswered[rank]
	}
	return podset.Launched(pod) || l.needsStatusBeforeBind && !podset.Gated(pod)
}

// checkAdmitted judges the fit, and the way of binding, by what admission made of the pods.
func (e Launcher) checkAdmitted(l *Launch, grant Grant) error {
	var admitted []*corev1.Pod
	for _, set := range podset.Sets(l.Job) {
		admitted = append(admitted, l.Pods[set.FirstRank])
	}
	err := grant.Refit(admitted)
	if !l.viaKubeScheduler && slices.ContainsFunc(l.Pods, e.needsKubeScheduler) {
		return ErrNeedsKubeScheduler
	}
	if l.ungated {
		return nil // It may be running already. If it does not fit, kube-scheduler says so and the job moves.
	}
	return err
}

func (e Launcher) createClaim(ctx context.Context, l *Launch, rank int) error {
	if l.Claims[rank] != nil || len(l.Workers[rank].Devices) == 0 {
		return nil
	}
	want := podset.Claim(l.Job, l.Pods[rank], l.Number, int32(rank))
	if l.Kind.Shared() {
		want = podset.SelectingClaim(l.Kind, l.Job, l.Pods[rank], l.Number, int32(rank), l.Workers[rank].Devices)
	}
	claim, err := e.Client.CreateClaim(ctx, want)
	if createErr := err; l.recordCreate(rank, createErr) {
		claim, err = e.Client.GetClaim(ctx, want.Namespace, want.Name)
		switch {
		case apierrors.IsNotFound(err):
			err = whyNotCreated(createErr)
		case err != nil:
		case cluster.LabelledJob(claim) != cluster.IDOf(l.Job):
			err = errNameTaken
		case !sameClaim(claim, want):
			err = ErrStartOver
		}
	}
	if err != nil {
		return fmt.Errorf("creating claim %s: %w", want.Name, err)
	}
	l.Claims[rank] = claim
	return nil
}

// sameClaim keeps a claim that a user made in our name, say for fewer GPUs than
// the quota should count, from being allocated.
func sameClaim(claim, want *resourcev1.ResourceClaim) bool {
	return !podset.Deleting(claim) && slices.Contains(claim.Finalizers, resourcev1.Finalizer) == (want.Finalizers != nil) &&
		equality.Semantic.DeepEqual(claim.Spec, want.Spec) && equality.Semantic.DeepEqual(claim.OwnerReferences, want.OwnerReferences)
}

func (e Launcher) allocateClaim(ctx context.Context, l *Launch, rank int) error {
	pod, claim := l.Pods[rank], l.Claims[rank]
	if len(l.Workers[rank].Devices) == 0 || podset.Serves(claim, pod) {
		return nil
	}
	update := *claim
	update.ManagedFields = nil // The server ignores them here, so it is not made to parse them.
	update.Status = podset.Allocation(pod, l.Workers[rank].Node, l.Workers[rank].Devices)
	allocated, err := e.Client.UpdateClaimStatus(ctx, &update)
	switch {
	case err == nil:
		l.Claims[rank] = allocated
		return nil
	case apierrors.IsNotFound(err):
		err = ErrStartOver
	case apierrors.IsConflict(err):
		// An earlier try may have landed. The next one reads the claim again.
		l.Claims[rank], l.unanswered[rank] = nil, true
	}
	return fmt.Errorf("allocating claim %s: %w", claim.Name, err)
}

func (e Launcher) createServiceIfNeeded(ctx context.Context, l *Launch) error {
	if len(l.Workers) < 2 || e.Cache.Service(l.Job.Namespace, podset.ServiceName(l.Job)) != nil {
		return nil
	}
	return e.CreateService(ctx, l.Job)
}

func (e Launcher) CreateService(ctx context.Context, job *v1alpha1.GPUJob) error {
	service := podset.Service(job)
	if err := e.Client.CreateService(ctx, service); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating service %s: %w", service.Name, err)
	}
	return nil
}
