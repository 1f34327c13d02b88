package lifecycle

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/backoff"
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const (
	// maxRefusalBackoff bounds how long a job takes to notice that its pod would now be accepted.
	maxRefusalBackoff = time.Minute
	// maxDryRunErrors in a row count as a refusal, as from a webhook that is down.
	maxDryRunErrors = 5
)

// PodVersion tells apart the pods of one job that admission may treat differently.
type PodVersion struct{ revision, priorityClass string }

func (o *Observation) PodVersion() PodVersion {
	return PodVersion{o.Spec.Revision, podset.PriorityClassName(o.Job)}
}

// Admission is what the API server has said of one version of a job's pods, to a dry run or a real create.
type Admission struct {
	Version PodVersion
	// Demand is the template's at first, and the admitted pod's once there is one.
	Demand scheduler.Demand
	// NeedsKubeScheduler is set if admission turned the pod into one that gpujob cannot bind itself.
	NeedsKubeScheduler bool
	// Kind is that of the nodes of the last launch.
	Kind inventory.Kind
	// usage and pods have an entry for each set, as Demand has. usage is what quotas count of such pods.
	usage    []scheduler.Usage
	pods     []podTraits
	admitted bool

	// refusal stands until retryAt, or until the namespace changes.
	refusal          *Reason
	refusals         int
	retryAt          time.Time
	namespaceVersion string
	// errors counts the dry runs in a row that got no clear answer.
	errors int
}

type podTraits struct {
	// gated is for scheduling gates that are not gpujob's. viaKubeScheduler is set if the pod itself asks for that.
	gated, viaKubeScheduler bool
}

// Update forgets what was said of an earlier version. A job that needs no answer is spared the work.
func (a *Admission) Update(o *Observation) {
	if version := o.PodVersion(); (o.wantsRoom() || o.wantsHigherPriority()) && (a.Demand == nil || a.Version != version) {
		*a = Admission{Version: version}
		a.describe(o.Job, podset.Drafts(o.Job))
	}
}

// describe takes a pod of each set. For one that is nil it keeps what it had.
func (a *Admission) describe(job *v1alpha1.GPUJob, pods []*corev1.Pod) {
	if a.Demand == nil {
		a.Demand, a.usage, a.pods = make(scheduler.Demand, len(pods)), make([]scheduler.Usage, len(pods)), make([]podTraits, len(pods))
	}
	for i, set := range podset.Sets(job) {
		if pod := pods[i]; pod != nil {
			a.Demand[i], a.usage[i] = podset.DemandOf(job, set, pod), cluster.UsageOfWorkers(set, pod)
			a.pods[i] = podTraits{len(podset.ForeignGates(pod)) > 0, podset.NeedsScheduler(pod)}
		}
	}
}

func (a *Admission) gated() bool {
	return slices.ContainsFunc(a.pods, func(p podTraits) bool { return p.gated })
}

func (a *Admission) Admitted() bool { return a.admitted }

// Admit takes a pod of each set.
func (a *Admission) Admit(job *v1alpha1.GPUJob, pods []*corev1.Pod) {
	a.describe(job, pods)
	a.admitted, a.refusal, a.errors = true, nil, 0
}

// Usage is what quotas would count of the job's next attempt.
func (a *Admission) Usage(o *Observation) scheduler.Usage {
	viaKubeScheduler := a.NeedsKubeScheduler || slices.ContainsFunc(a.pods, func(p podTraits) bool { return p.viaKubeScheduler }) ||
		slices.ContainsFunc(o.volumes, func(v cluster.VolumeNeeds) bool { return v.KubeScheduler })
	return o.cache.UsageOfAttempt(o.Job, a.usage, o.priority.Class, viaKubeScheduler)
}

// RaiseUsage reports whether an error shows that quotas count more of the pods than was known.
func (a *Admission) RaiseUsage(job *v1alpha1.GPUJob, err error) (raised bool) {
	rank := podset.RankIn(apiclient.NameIn(err))
	for i, set := range podset.Sets(job) {
		if rank >= set.FirstRank && rank < set.FirstRank+set.Workers {
			a.usage[i], raised = cluster.RaiseUsage(a.usage[i], set.Workers, err)
		}
	}
	return raised
}

func (a *Admission) Refuse(err error, namespaceVersion string, now time.Time) {
	a.refusal, a.namespaceVersion = &Reason{ReasonRefused, OneLine(err.Error())}, namespaceVersion
	if apiclient.IsOverQuota(err) {
		a.refusal.Name = scheduler.ReasonQuotaExceeded
	}
	a.backOff(now)
}

// ResetBackoff follows a launch, and no dry run, since that cannot show that claims or later pods would pass.
func (a *Admission) ResetBackoff() { a.refusals = 0 }

func (a *Admission) backOff(now time.Time) {
	a.refusals++
	a.retryAt = now.Add(backoff.Delay(time.Second, a.refusals, maxRefusalBackoff))
}

// DryRunDue reports whether a dry run could give a new answer now.
func (a *Admission) DryRunDue(o *Observation, timer *Timer) bool {
	if (a.refusal == nil || a.namespaceVersion == o.NamespaceVersion) && timer.WaitsFor(a.retryAt) {
		return false
	}
	// A launch was given up, so the server counts something that the scheduler takes to be going.
	if a.refusal != nil && a.refusal.Name == scheduler.ReasonQuotaExceeded && o.Attempt == nil && a.fullOnEveryKind(o) {
		a.backOff(o.Now)
		a.namespaceVersion = o.NamespaceVersion
		timer.WaitsFor(a.retryAt)
		return false
	}
	return true
}

func (a *Admission) fullOnEveryKind(o *Observation) bool {
	for kind := range o.nodeKinds.All() {
		if !o.cache.FullByServersCount(o.Job.Namespace, a.Usage(o).On(kind)) {
			return false
		}
	}
	return true
}

// KindToCheck is the kind of node whose pod a dry run should try: that of the last launch, or else any that there is.
func (a *Admission) KindToCheck(o *Observation) inventory.Kind {
	if o.nodeKinds.Has(a.Kind) {
		return a.Kind
	}
	return slices.Collect(o.nodeKinds.All())[0]
}

// DryRun is the server's answer about podset.Drafts.
type DryRun struct {
	Version PodVersion
	// NamespaceVersion is from before the request.
	NamespaceVersion string
	// Pods has each set's, or nil where it was not admitted. Err is the error that matters most.
	Pods []*corev1.Pod
	Err  error
}

// Add takes the answer about the next set, and reports whether the rest are still worth asking about.
func (r *DryRun) Add(pod *corev1.Pod, err error) (goOn bool) {
	if err != nil {
		pod = nil
	}
	if r.Pods = append(r.Pods, pod); r.Err == nil || !passedAdmission(err) {
		r.Err = err
	}
	return passedAdmission(err)
}

// passedAdmission counts a quota's refusal as a pass. Quota is checked last, and the scheduler keeps the job in order for it.
func passedAdmission(err error) bool {
	return err == nil || apierrors.IsAlreadyExists(err) || apiclient.IsOverQuota(err)
}

// Record takes in a dry run, unless it was of another version.
func (a *Admission) Record(o *Observation, r DryRun) {
	if r.Version != a.Version || r.Version != o.PodVersion() {
		return
	}
	switch {
	case passedAdmission(r.Err):
		if a.Admit(o.Job, r.Pods); r.Err != nil {
			a.RaiseUsage(o.Job, r.Err)
		}
	case !apiclient.IsRefused(r.Err) && a.refusal == nil && a.errors < maxDryRunErrors:
		// A refusal would cost the job its turn and its reservation.
		a.errors++
		a.retryAt = o.Now.Add(backoff.Delay(50*time.Millisecond, a.errors, time.Second))
	default:
		a.Refuse(fmt.Errorf("the pod would be refused: %w", r.Err), r.NamespaceVersion, o.Now)
	}
}

// WaitsForDryRun reports whether a running job or a preemption may be waiting for the job's dry run.
func (o *Observation) WaitsForDryRun() bool { return o.Attempt != nil || o.priority.Value > 0 }
