package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/internal/worker"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// maxWorkers is the schema's limit.
const maxWorkers = 512

// observation is all that decide knows.
type observation struct {
	job  *v1alpha1.GPUJob
	spec specFacts
	now  time.Time
	// wake is the soonest time at which something falls due; see wakeAt.
	wake time.Time

	// number is that of the attempt that runs, or else of the next.
	number int32
	// attempt is set from when its first pod is launched until its last has ended.
	attempt *attempt
	// debris is what is left of an attempt that was never launched.
	debris children
	// earlier are the pods of attempts that have ended.
	earlier []earlierPod
	service *corev1.Service

	warnings []string
	after    dependencies
	// awaited is set while a job that waits for this one has yet to note its success.
	awaited bool

	turn
}

type earlierPod struct {
	*corev1.Pod
	attempt int32
}

type attempt struct {
	number   int32
	revision string
	priority int32
	started  time.Time
	// members are by rank.
	members []member
}

// member is one worker of an attempt, and what surrounds it.
type member struct {
	v1alpha1.WorkerStatus
	sighting
	// pod and claim are nil if they are gone; claim also if it does not serve the pod.
	pod   *corev1.Pod
	claim *resourcev1.ResourceClaim
	// node is nil if it is gone, and gpus if its slice is.
	node *corev1.Node
	gpus []gpu.Device

	bindRefusal    string
	prepareFailure string
}

// wakeAt reports whether the time is still to come, and if so has the job looked at then.
func (o *observation) wakeAt(t time.Time) bool {
	if !t.After(o.now) {
		return false
	}
	if o.wake.IsZero() || t.Before(o.wake) {
		o.wake = t
	}
	return true
}

func lastRecord(status *v1alpha1.GPUJobStatus) *v1alpha1.AttemptRecord {
	if len(status.History) == 0 {
		return nil
	}
	return &status.History[len(status.History)-1]
}

// nextNumber is that of the first attempt that has not ended.
func nextNumber(status *v1alpha1.GPUJobStatus) int32 {
	if last := lastRecord(status); last != nil {
		return last.Attempt + 1
	}
	return 1
}

// lingers reports whether a pod of an attempt that status has closed may still run. A
// dead leader's last write can close an attempt while the next leader makes it again.
func (o *observation) lingers() bool {
	return slices.ContainsFunc(o.earlier, func(pod earlierPod) bool { return live(pod.Pod) && !abandoned(pod.Pod) })
}

// observe returns nil if the caches are in the middle of a change, which will queue the job again.
func (c *controller) observe(ctx context.Context, job *v1alpha1.GPUJob, m *memory) (*observation, error) {
	o := &observation{job: job, spec: m.spec, now: c.clock.Now(), number: nextNumber(&job.Status)}
	o.service = stored[corev1.Service](c.cache.indexers.services, job.Namespace, worker.ServiceName(job))
	if job.Status.Phase.Finished() {
		o.awaited = c.awaited(job)
	} else {
		o.warnings = append(slices.Clip(m.spec.warnings), quotaWarnings(c.cache.quotasIn(job.Namespace))...)
		o.after = c.dependencies(job)
	}

	current := c.sortChildren(o)
	m.witness.keepOnly(func(name string) bool {
		number, _, ok := worker.ParseName(job, name)
		return ok && number >= o.number
	})
	if m.begun != nil && (m.begun.number != o.number || job.Status.AttemptStartTime != nil) {
		m.begun = nil
	}
	if m.launch != nil {
		return o, nil
	}
	if o.attempt = roster(o, m.begun, current.pods); o.attempt == nil {
		o.debris, m.bindRefusal, m.nudges = current, nil, nil
		return o, nil
	}
	if settled, err := c.observeMembers(ctx, o, m, current); !settled {
		return nil, err
	}
	return o, nil
}

// sortChildren notes the pods of earlier attempts, and returns the children of the current one.
func (c *controller) sortChildren(o *observation) children {
	var current children
	all := c.cache.childrenOf(idOf(o.job))
	for _, pod := range all.pods {
		switch number, _, ok := worker.ParseName(o.job, pod.Name); {
		case ok && number == o.number:
			current.pods = append(current.pods, pod)
		case ok && number < o.number:
			o.earlier = append(o.earlier, earlierPod{pod, number})
		}
	}
	for _, claim := range all.claims {
		if number, _, ok := worker.ParseName(o.job, claim.Name); ok && number == o.number {
			current.claims = append(current.claims, claim)
		}
	}
	return current
}

// roster says who is in the launched attempt: by status, or before that is
// written by memory, or after a crash by its pods.
func roster(o *observation, begun *attempt, pods []*corev1.Pod) *attempt {
	status := &o.job.Status
	switch {
	case status.AttemptStartTime != nil:
		a := &attempt{number: o.number, revision: status.Revision, priority: status.Priority, started: status.AttemptStartTime.Time}
		for _, w := range status.Workers {
			a.members = append(a.members, member{WorkerStatus: w})
		}
		return a
	case begun != nil:
		a := *begun
		a.members = slices.Clone(a.members)
		return &a
	case status.Phase.Finished() || !slices.ContainsFunc(pods, worker.Launched):
		return nil
	}

	first, _ := worker.PlacementOf(pods[0])
	a := &attempt{
		number: o.number, revision: first.Revision, priority: ptr.Deref(pods[0].Spec.Priority, 0),
		started: pods[0].CreationTimestamp.Time,
		members: make([]member, min(max(first.Workers, 1), maxWorkers)),
	}
	for i := range a.members {
		rank := int32(i)
		a.members[i].WorkerStatus = v1alpha1.WorkerStatus{Rank: rank, Pod: worker.Name(o.job, o.number, rank), Phase: corev1.PodPending}
	}
	for _, pod := range pods {
		_, rank, _ := worker.ParseName(o.job, pod.Name)
		if placement, ok := worker.PlacementOf(pod); ok && int(rank) < len(a.members) {
			a.members[rank].Node, a.members[rank].Devices = placement.Node, placement.Devices
		}
	}
	return a
}

func (c *controller) observeMembers(ctx context.Context, o *observation, m *memory, current children) (settled bool, err error) {
	pods, claims := byName(current.pods), byName(current.claims)
	for i := range o.attempt.members {
		w := &o.attempt.members[i]
		w.pod, w.node, w.gpus = pods[w.Pod], orNil(c.cache.nodes.Get(w.Node)), c.ledger.gpusOf(w.Node)
		if w.sighting, settled = m.witness.recall(w.Pod, w.pod); !settled {
			return false, nil
		}
		if !live(w.pod) || deleting(w.pod) {
			continue
		}
		w.bindRefusal = m.bindRefusal[w.pod.UID]
		w.prepareFailure = c.prepareFailure(w.pod)
		if claim := claims[w.Pod]; claim != nil && serves(claim, w.pod) {
			w.claim = claim
		} else if o.job.Status.Stopping == nil && !abandoned(w.pod) {
			// Mostly the pod has ended, and the claims' watch is ahead of the pods'.
			actual, err := c.api.getPod(ctx, w.pod.Namespace, w.Pod)
			if err != nil || actual.ResourceVersion != w.pod.ResourceVersion {
				return false, wrap(ignoreGone(err), "reading pod %s, whose claim is gone", w.Pod)
			}
		}
	}
	return true, nil
}

func byName[T interface{ GetName() string }](objects []T) map[string]T {
	named := make(map[string]T, len(objects))
	for _, o := range objects {
		named[o.GetName()] = o
	}
	return named
}

// wrap is fmt.Errorf for an error that may be nil.
func wrap(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), err)
}

func (o *observation) deadline() time.Time { return worker.Deadline(o.job, o.attempt.started) }

// edited reports whether the running attempt is of an earlier spec.
func (o *observation) edited() bool { return o.attempt != nil && o.attempt.revision != o.spec.revision }

func (o *observation) run() *scheduler.Run {
	return &scheduler.Run{
		ID: idOf(o.job), Namespace: o.job.Namespace, Name: o.job.Name, Priority: o.attempt.priority,
		Started: o.attempt.started.UTC(), Deadline: o.deadline().UTC(), Stopping: o.job.Status.Stopping != nil,
	}
}
