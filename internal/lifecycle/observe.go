// Package lifecycle decides what happens next to one job. It makes no API calls and
// reads no clock. A sync calls three functions, in this order:
//
//	Observe      the cached objects -> an Observation
//	RequestRoom  the Observation    -> what to ask of the scheduler
//	Decide       both               -> a Plan and a status
//
// Users can edit their pods and claims and make their own, so nothing here may assume that they are well formed.
package lifecycle

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Remembered is what the controller knows of a job that the cache does not.
type Remembered struct {
	Spec Spec
	// Caps are those that were applied to the job.
	Caps Caps
	// Launching is set while an attempt's pods and claims are being made. It is empty unless that has met an error.
	Launching *Reason
	// Launched describes an attempt from when it is bound until the status does.
	Launched *Attempt
	// PodHistory takes the cached pod of a name, or nil. It reports false if the pod's handler is behind the cache.
	PodHistory func(name string, cached *corev1.Pod) (PodHistory, bool)
	// BindErrors are the server's reasons for refusing to bind pods.
	BindErrors map[types.UID]string
	Barrier    BarrierWrite
	Stall      StallTracker
	// StopRefused are the pods that the server would not give a deadline. OverQuota are kept pods whose place a launch needs.
	StopRefused, OverQuota sets.Set[types.UID]
	// Cycle is set if the job's spec.after leads back to it; see FindCycles.
	Cycle []string
	// NodeKinds are those that the cluster has, or can get.
	NodeKinds inventory.KindSet
	// LeftoversSince is since when every Observation has had leftovers, or zero. StartErrorSince is the same for HasStartError.
	LeftoversSince, StartErrorSince time.Time
	// LateCreateUntil is until when an ungated pod whose create got no reply may still be stored, or zero.
	LateCreateUntil time.Time
}

// BarrierWrite is the last try to make the ConfigMap that lets an attempt's containers start.
type BarrierWrite struct {
	Attempt int32
	Err     error
}

type Observation struct {
	cache *cluster.Cache
	Job   *v1alpha1.GPUJob
	Spec  Spec
	Caps  Caps
	Now   time.Time
	// Stale is set if the cache is in the middle of a change, which will queue the job again.
	Stale bool

	// Number is that of the attempt that runs, or else of the next.
	Number int32
	// Attempt is set from when its first pod is launched until its last has ended.
	Attempt   *Attempt
	launching *Reason
	barrier   BarrierWrite
	stall     StallTracker
	// leftovers are the children of an attempt that was never launched.
	leftovers      cluster.Children
	leftoversSince time.Time
	// earlierPods belong to attempts that have ended.
	earlierPods            []earlierPod
	stopRefused, overQuota sets.Set[types.UID]
	Service                *corev1.Service

	// NamespaceVersion changes with the namespace's labels, which set its pod security.
	NamespaceVersion string
	quotas           []*corev1.ResourceQuota
	nodeKinds        inventory.KindSet
	priority         cluster.Priority
	volumes          []cluster.VolumeNeeds
	// priorityWarning is set if priority has been cut down to the team's cap.
	priorityWarning string
	// whyNotRaised is what keeps the attempt from taking on a higher priority.
	whyNotRaised string
	// missing is set if the spec names a PriorityClass or a volume that cannot be had, or the namespace is going.
	missing      *Reason
	dependencies dependencies
	// arrayLimit is set while other jobs of its array have all the places.
	arrayLimit                       *Reason
	startErrorSince, lateCreateUntil time.Time
}

type earlierPod struct {
	*corev1.Pod
	attempt int32
}

func Observe(job *v1alpha1.GPUJob, cache *cluster.Cache, r Remembered, now time.Time) *Observation {
	o := &Observation{
		cache: cache, barrier: r.Barrier, stall: r.Stall, nodeKinds: cmp.Or(r.NodeKinds, inventory.Exclusive.Set()),
		Job: job, Spec: r.Spec, Caps: r.Caps, Now: now, Number: NextAttempt(&job.Status), launching: r.Launching, leftoversSince: r.LeftoversSince,
		startErrorSince: r.StartErrorSince, lateCreateUntil: r.LateCreateUntil, stopRefused: r.StopRefused, overQuota: r.OverQuota,
		Service: cache.Service(job.Namespace, podset.ServiceName(job)),
	}
	if !job.Status.Phase.Finished() {
		o.observeReferences(cache)
		o.dependencies, o.arrayLimit = observeDependencies(job, cache, r.Cycle), arrayLimit(job, cache)
	}

	current := o.splitByAttempt(cache.ChildrenOf(cluster.IDOf(job)))
	if r.Launching != nil {
		return o
	}
	if o.Attempt = o.findAttempt(cache, r.Launched, current); o.Attempt == nil {
		o.leftovers = current
	} else {
		o.Stale = !o.Attempt.observeWorkers(cache, r, current)
	}
	return o
}

func (o *Observation) observeReferences(cache *cluster.Cache) {
	job := o.Job
	namespace := cache.Namespace(job.Namespace)
	if namespace != nil {
		o.NamespaceVersion = namespace.ResourceVersion
	}
	o.quotas = cache.Quotas(job.Namespace)
	var err error
	if o.volumes, err = cache.VolumeNeedsOfSets(job); errors.Is(err, cluster.ErrUnbound) {
		o.missing = &Reason{ReasonVolumeUnbound, err.Error()}
	} else if err != nil {
		o.missing = &Reason{ReasonVolumeMissing, err.Error()}
	}
	if o.priority, err = cache.PriorityOf(job); err != nil {
		o.missing = &Reason{ReasonPriorityClassMissing, err.Error()}
	}
	// Its pods go before the job does. Without this it would evict others for an attempt that cannot be made.
	if namespace != nil && podset.Deleting(namespace) {
		o.missing = &Reason{ReasonRefused, "the namespace is being deleted"}
	}
	o.priority.Value, o.priorityWarning = o.Caps.Priority(o.priority.Value), o.Caps.PriorityWarning(o.priority.Value)
}

func (o *Observation) splitByAttempt(all cluster.Children) (current cluster.Children) {
	for _, pod := range all.Pods {
		switch number, _, ok := podset.ParseName(o.Job, pod.Name); {
		case ok && number == o.Number:
			current.Pods = append(current.Pods, pod)
		case ok && number < o.Number:
			o.earlierPods = append(o.earlierPods, earlierPod{pod, number})
		}
	}
	for _, claim := range all.Claims {
		if number, _, ok := podset.ParseName(o.Job, claim.Name); ok && number == o.Number {
			current.Claims = append(current.Claims, claim)
		}
	}
	return current
}

// HasLeftovers reports whether pods or claims must go before the next attempt can be made.
func (o *Observation) HasLeftovers() bool { return !o.inTheWay().Empty() }

// inTheWay includes earlier pods, which can still run if a dead leader's late write closed their attempt.
func (o *Observation) inTheWay() cluster.Children {
	if o.Attempt != nil {
		return cluster.Children{}
	}
	children := cluster.Children{Pods: slices.Clip(o.leftovers.Pods), Claims: o.leftovers.Claims}
	for _, earlier := range o.earlierPods {
		if podset.Active(earlier.Pod) {
			children.Pods = append(children.Pods, earlier.Pod)
		}
	}
	return children
}

// OverdueLeftovers returns them once they have stayed for so long that a job that wants to start gives up its room.
func (o *Observation) OverdueLeftovers() cluster.Children {
	if o.Now.Before(o.cleanUpDeadline()) || !MayStart(o.Job) {
		return cluster.Children{}
	}
	return o.inTheWay()
}

func (o *Observation) cleanUpDeadline() time.Time {
	return cmp.Or(o.leftoversSince, o.Now).Add(maxCleanUpTime)
}

// Run is the scheduler's view of the attempt, or nil if there is none.
func (o *Observation) Run() *scheduler.Run {
	if o.Attempt == nil {
		return nil
	}
	run := cluster.RunningJob(o.Job, o.Attempt.Priority, o.Attempt.Started, o.Attempt.BackfillEnd)
	run.ViolatesPDB = o.cache.ViolatesPDB(o.Job.Namespace, o.Attempt.pods())
	run.GPUs = o.Attempt.gpusStillNeeded()
	return &run
}

func (o *Observation) edited() bool { return o.Attempt != nil && o.Attempt.Revision != o.Spec.Revision }

// promise is the room that the status keeps for the current spec, if any. A pod of that spec has been admitted before.
func (o *Observation) promise() *v1alpha1.Promise {
	if promised := o.Job.Status.Promised; promised != nil && promised.Revision == o.Spec.Revision {
		return promised
	}
	return nil
}

func (o *Observation) warnings() []string {
	warnings := slices.Concat(o.Spec.warnings, o.Caps.Warnings)
	if o.priorityWarning != "" && (o.Attempt == nil || o.Attempt.Priority <= o.priority.Value) {
		warnings = append(warnings, o.priorityWarning)
	}
	// Which quota counts is known only once the job has had nodes.
	if status := &o.Job.Status; (o.Attempt != nil || len(status.Workers) > 0) && podset.TotalGPUs(o.Job) > 0 {
		kind := inventory.KindNamed(status.NodeKind)
		if o.Attempt != nil {
			kind = o.Attempt.Kind
		}
		if quota, key := cluster.IneffectiveQuota(o.quotas, kind); quota != nil {
			warnings = append(warnings, fmt.Sprintf("quota %s limits %s, which does not count GPUJobs on %s nodes: use the key %s", quota.Name, key, kind, kind.QuotaKey()))
		}
	}
	if o.Attempt != nil && o.missing != nil && o.missing.Name == ReasonPriorityClassMissing {
		warnings = append(warnings, o.missing.Message+", so no further attempt can start")
	}
	if warning := o.stallWarning(); warning != "" {
		warnings = append(warnings, warning)
	}
	if o.whyNotRaised != "" {
		warnings = append(warnings, fmt.Sprintf("the PriorityClass %s does not apply to this attempt, because %s", o.priority.Class, o.whyNotRaised))
	}
	return warnings
}

// editDelay lets a burst of edits replace the workers once.
const editDelay = 500 * time.Millisecond

// Spec is what is worked out once for each generation of a job.
type Spec struct {
	// Revision is empty if err is set.
	Revision   string
	generation int64
	err        error
	warnings   []string
	// changedAt is when the revision was first seen.
	changedAt time.Time
}

func (s Spec) Updated(job *v1alpha1.GPUJob, now time.Time) Spec {
	first := s.changedAt.IsZero()
	if !first && s.generation == job.Generation {
		return s
	}
	next := Spec{generation: job.Generation, warnings: podset.Warnings(job), changedAt: s.changedAt}
	observed := job.Status.ObservedGeneration == job.Generation
	if observed && meta.IsStatusConditionTrue(job.Status.Conditions, v1alpha1.ConditionUpToDate) {
		next.Revision = job.Status.Revision // This spares the digest for every job that has started.
	} else {
		next.Revision, next.err = podset.Revision(job)
	}
	switch {
	case first && observed:
		next.changedAt = now.Add(-editDelay) // The last leader saw it.
	case first || next.Revision != s.Revision:
		next.changedAt = now
	}
	return next
}
