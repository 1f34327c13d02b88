package controller

import (
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// simTruth is what has really happened. The rules are checked against it, and
// nothing in it comes from the controller's own state.
type simTruth struct {
	jobByUID    map[types.UID]*simJob
	workerByUID map[types.UID]*simWorker
	// everyJob and workers hold all that there have ever been, oldest first.
	everyJob []*simJob
	workers  []*simWorker
	reclaims []simReclaim
	// quotaRefusedAt is when a quota last refused something in each namespace.
	quotaRefusedAt map[string]time.Time
	// allocated remembers the answers of gpusOf.
	allocated map[*resourcev1.AllocationResult][]string
	// sender is that of the request that is landing.
	sender simSender

	ambushes []simAmbush
	// unchecked is set once an object has changed, until the rules have been checked.
	unchecked        bool
	occupancyChecked time.Time
}

func newSimTruth() simTruth {
	return simTruth{
		jobByUID: map[types.UID]*simJob{}, workerByUID: map[types.UID]*simWorker{}, allocated: map[*resourcev1.AllocationResult][]string{},
		quotaRefusedAt: map[string]time.Time{},
	}
}

type simJob struct {
	// object is the last version that was stored.
	object *v1alpha1.GPUJob
	gone   bool
	habits simHabits

	attempts []*simAttempt
	// halted is set while it is deleted, suspended or cancelled.
	halted bool
	// refusedAt is when the API server last refused a pod of it, other than for a quota.
	refusedAt  time.Time
	orphanedAt time.Time
	// hungUntil is when a request for it last stopped hanging.
	hungUntil time.Time
	// startFailingSince is since when its start has got no further, and startStalledAt when that had last gone on for too long.
	startFailingSince, startStalledAt time.Time
	// promiseBeforeEdit stands again if the next status keeps it.
	promise, promiseBeforeEdit *simPromise
}

// simAttempt exists from when its first pod is bound or has its gate lifted.
type simAttempt struct {
	number     int32
	workers    []*simWorker
	launchedAt time.Time
	crash      *simCrash
	// recordedAt is when a status first told of it.
	recordedAt, closedAt time.Time
	recordedLate         bool
	// endedAs is the reason with which it was closed.
	endedAs string
}

// simWorker is a pod. Its job is nil if it is somebody else's.
type simWorker struct {
	pod  *corev1.Pod
	gone bool
	simProcess

	job          *simJob
	attempt      *simAttempt
	number, rank int32
	spec         simSpec
	// creator is the leader that made the pod.
	creator    *simLeader
	bindSentAt time.Time
	// ungated is set if making it was its launch, and storedLate if that request landed after its sender had given up.
	ungated, storedLate bool
	// unanswered is set if it is ungated and its sender got no reply.
	unanswered bool
	// node and gpus are set once it has been allocated them, or for a shared node once it is made. A counted node's kubelet sets gpus.
	kind inventory.Kind
	node string
	gpus []string

	// mishaps are the reasons for ending an attempt that have come true of it.
	mishaps   []string
	startedAt time.Time
	// succeeded is an exit of its own with code 0, and successShown that its pod showed this before anything disturbed it.
	succeeded, successShown bool
	// successStored is set once the job's status has told of it.
	successStored bool
	// stopped is set if the controller was the first to stop or delete it.
	stopped, stopRefused bool
	// rolledBackBy is the leader that deleted it before it was launched.
	rolledBackBy      *simLeader
	reportedExit      bool
	forced, abandoned bool
	// unschedulable has kube-scheduler refuse it, for a reason that the controller cannot see.
	unschedulable bool
	// torn is set if an admin removed its claim, and tornEarly if that was before any success showed, which rightly begins a stop.
	torn, tornEarly bool
	// forged is set if a user made it to look like a worker.
	forged bool
}

// simSpec is the part of a spec that edits change.
type simSpec struct {
	image         string
	gpus, workers int32
	roles         [2]struct{ gpus, workers int32 }
}

func simSpecOf(job *v1alpha1.GPUJob) simSpec {
	spec := simSpec{gpus: job.Spec.GPUs, workers: job.Spec.Workers}
	for i, role := range job.Spec.Roles {
		spec.roles[i].gpus, spec.roles[i].workers = role.GPUs, role.Workers
	}
	if containers := job.Spec.Template.Spec.Containers; len(containers) > 0 {
		spec.image = containers[0].Image
	}
	return spec
}

func (w *simWorker) live() bool { return !w.gone && !simEnded(w.pod) }

func (w *simWorker) befell(reasons ...string) { w.mishaps = append(w.mishaps, reasons...) }

// workersWhere leaves out other people's pods.
func (s *simulation) workersWhere(test func(*simWorker) bool) []*simWorker {
	return slices.DeleteFunc(slices.Clone(s.workers), func(w *simWorker) bool { return w.job == nil || !test(w) })
}

// jobNamed returns the latest job that an object of this name can belong to, or nil.
func (s *simulation) jobNamed(name string) *simJob {
	name, _, _ = strings.Cut(name, "-")
	for _, job := range slices.Backward(s.everyJob) {
		if job.object.Name == name {
			return job
		}
	}
	return nil
}

func (s *simulation) noteBindSent(pod *corev1.Pod) {
	w := s.workerByUID[pod.UID]
	if w.job.startFailingSince = (time.Time{}); w.bindSentAt.IsZero() {
		w.bindSentAt = s.now
	}
}

func (s *simulation) noteStop(pod *corev1.Pod) {
	if !podset.Deleting(pod) {
		s.workerByUID[pod.UID].stopped = true
	}
}

// simToldToStop reads a pod as its kubelet does.
func simToldToStop(pod *corev1.Pod) bool {
	return podset.Deleting(pod) || pod.Spec.ActiveDeadlineSeconds != nil
}

func simHalted(job *v1alpha1.GPUJob, gone bool) bool {
	return gone || podset.Deleting(job) || job.Spec.Suspend || job.Spec.Cancel
}

func (s *simulation) noteJob(object *v1alpha1.GPUJob, gone bool) {
	s.unchecked = true
	job := s.jobByUID[object.UID]
	if job.object == nil {
		s.everyJob = append(s.everyJob, job)
	}
	if job.promise != nil && job.object.Generation != object.Generation {
		job.promise, job.promiseBeforeEdit = nil, job.promise
	}
	if job.orphanedAt.IsZero() && slices.Contains(object.Finalizers, metav1.FinalizerOrphanDependents) {
		job.orphanedAt = s.now
	}
	job.object, job.gone, job.halted = object, gone, simHalted(object, gone)
}

func (s *simulation) notePod(pod *corev1.Pod, gone bool) *simWorker {
	s.unchecked = true
	s.moves++
	w := s.workerByUID[pod.UID]
	isNew := w == nil
	if isNew {
		w = s.newWorker(pod)
	}
	before := w.pod
	w.pod, w.gone = pod, gone
	if w.job == nil {
		return w
	}
	if isNew && simLaunched(pod) {
		s.count("ungated worker")
		w.ungated, w.bindSentAt, w.job.startFailingSince = true, s.sender.sentAt, time.Time{}
		if w.storedLate = s.sender.late; w.storedLate {
			w.befell(v1alpha1.ReasonPodLost)
		}
	}
	if simLaunched(pod) && (isNew || !simLaunched(before)) {
		s.checkLaunch(w)
	}
	if pod.Spec.NodeName != before.Spec.NodeName {
		s.checkBinding(w)
	}
	if !w.abandoned && simHasCondition(pod, podset.ConditionAbandoned, corev1.ConditionTrue) {
		w.abandoned = true
		s.count("abandoned pod")
	}
	return w
}

func (s *simulation) newWorker(pod *corev1.Pod) *simWorker {
	w := &simWorker{pod: pod, job: s.jobByUID[types.UID(pod.Labels[v1alpha1.LabelJobUID])], unschedulable: s.strikes(s.weather.rejection)}
	s.workerByUID[pod.UID], s.workers = w, append(s.workers, w)
	if w.job == nil {
		return w
	}
	w.creator = s.sender.leader
	main := pod.Spec.Containers[slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == simMainContainer })]
	variable := func(name string) int32 {
		n, err := strconv.ParseInt(main.Env[slices.IndexFunc(main.Env, func(v corev1.EnvVar) bool { return v.Name == name })].Value, 10, 32)
		if err != nil {
			panic(err)
		}
		return int32(n)
	}
	w.number, w.rank = variable("GPUJOB_ATTEMPT"), variable("GPUJOB_RANK")
	w.spec = simSpec{image: main.Image, gpus: variable("GPUJOB_GPUS"), workers: variable("GPUJOB_WORKERS")}
	if pod.Labels[v1alpha1.LabelRole] != "" {
		s.count("worker of a role")
		w.spec = s.specOfRevision(w)
	}
	s.notePlace(w)
	return w
}

func simLaunched(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" || pod.Spec.SchedulerName == corev1.DefaultSchedulerName && !podset.Gated(pod)
}

// attempt returns the latest that was launched under this number, or nil.
func (j *simJob) attempt(number int32) *simAttempt {
	for _, a := range slices.Backward(j.attempts) {
		if a.number == number {
			return a
		}
	}
	return nil
}

// nameOf spells a key of the work queue for the trace.
func (s *simulation) nameOf(k key) string {
	if _, uid, _ := strings.Cut(k.name, "/"); k.kind == jobKind && s.jobByUID[types.UID(uid)] != nil {
		return s.jobByUID[types.UID(uid)].object.Name + " " + uid
	}
	return k.name
}
