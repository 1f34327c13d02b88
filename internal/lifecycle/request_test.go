package lifecycle

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func newJob(name string, after ...string) *v1alpha1.GPUJob {
	job := &v1alpha1.GPUJob{ObjectMeta: metav1.ObjectMeta{Namespace: "lab", Name: name, UID: "uid", Generation: 1}}
	job.Spec = v1alpha1.GPUJobSpec{GPUs: 1, Workers: 2, After: after}
	job.Spec.Template.Spec.Containers = []corev1.Container{{Name: "main"}, {Name: "sidecar"}}
	return job
}

// observe sees each pod as its handler would have, had it never been deleted.
func observe(job *v1alpha1.GPUJob, leftoversSince time.Time, objects ...runtime.Object) *Observation {
	return Observe(job, cluster.NewSnapshot(objects...), Remembered{
		Spec: Spec{}.Updated(job, noon.Add(-time.Hour)), LeftoversSince: leftoversSince,
		PodHistory: func(_ string, pod *corev1.Pod) (PodHistory, bool) {
			return PodHistory{BeforeStop: pod, Last: pod}, true
		},
	}, noon)
}

func TestWhatKeepsAJobOutOfTheQueue(t *testing.T) {
	inPhase := func(phase v1alpha1.Phase) []runtime.Object {
		other := newJob("other")
		other.Status.Phase = phase
		return []runtime.Object{other}
	}
	afterOther := func(job *v1alpha1.GPUJob) { job.Spec.After = []string{"other"} }
	backingOff := func(d time.Duration) func(*v1alpha1.GPUJob) {
		return func(job *v1alpha1.GPUJob) {
			job.Status.RetryTime = timestamp(noon.Add(d))
			job.Status.Revision, _ = podset.Revision(job)
		}
	}
	leftover := []runtime.Object{podset.Pod(newJob("job"), 1, 0)}
	for name, tc := range map[string]struct {
		change         func(*v1alpha1.GPUJob)
		objects        []runtime.Object
		granted        bool
		leftoversSince time.Time
		blocked        string
	}{
		"nothing":                         {},
		"a job that it runs after":        {change: afterOther, objects: inPhase(v1alpha1.PhaseRunning), blocked: ReasonWaitingForJobs},
		"one that failed":                 {change: afterOther, objects: inPhase(v1alpha1.PhaseFailed), blocked: ReasonDependencyFailed},
		"one that does not exist":         {change: afterOther, blocked: ReasonDependencyMissing},
		"not one that succeeded":          {change: afterOther, objects: inPhase(v1alpha1.PhaseSucceeded)},
		"a missing PriorityClass":         {change: func(job *v1alpha1.GPUJob) { job.Spec.PriorityClassName = "x" }, blocked: ReasonPriorityClassMissing},
		"a backoff":                       {change: backingOff(5 * time.Second), blocked: ReasonBackoff},
		"not a short one, if it has room": {change: backingOff(5 * time.Second), granted: true},
		"a long one, even so":             {change: backingOff(time.Minute), granted: true, blocked: ReasonBackoff},
		"not new leftovers":               {objects: leftover, granted: true},
		"leftovers that do not go":        {objects: leftover, granted: true, leftoversSince: noon.Add(-maxCleanUpTime), blocked: ReasonCleaningUp},
	} {
		job := newJob("job")
		if tc.change != nil {
			tc.change(job)
		}
		o, admission := observe(job, tc.leftoversSince, tc.objects...), &Admission{}
		admission.Update(o)
		r := RequestRoom(o, admission, nil, tc.granted, &Timer{Now: noon})
		if tc.blocked == "" && (r.Entry == nil || r.Blocked != nil) || tc.blocked != "" && (r.Entry != nil || r.Blocked == nil || r.Blocked.Name != tc.blocked) {
			t.Errorf("%s: got entry %v, blocked by %v; want %q", name, r.Entry, r.Blocked, tc.blocked)
		}
	}
}

func TestWhatADryRunChanges(t *testing.T) {
	forbidden := func(why string) error { return apierrors.NewForbidden(corev1.Resource("pods"), "p", errors.New(why)) }
	timeout := apierrors.NewTimeoutError("webhook", 0)
	for name, tc := range map[string]struct {
		answers    []error
		mayPreempt bool
		blocked    string
	}{
		"none yet":                   {},
		"it passes":                  {answers: []error{nil}, mayPreempt: true},
		"it is refused":              {answers: []error{forbidden("PodSecurity")}, blocked: ReasonRefused},
		"and later passes":           {answers: []error{forbidden("PodSecurity"), nil}, mayPreempt: true},
		"one timeout":                {answers: []error{timeout}},
		"timeouts without end":       {answers: []error{timeout, timeout, timeout, timeout, timeout, timeout}, blocked: ReasonRefused},
		"only a quota is in the way": {answers: []error{forbidden("exceeded quota: q")}, mayPreempt: true},
	} {
		o, admission := observe(newJob("job"), time.Time{}), &Admission{}
		admission.Update(o)
		for _, err := range tc.answers {
			admission.Record(o, DryRun{Version: o.PodVersion(), Pods: podset.Drafts(o.Job), Err: err})
		}
		admission.Record(o, DryRun{Version: PodVersion{revision: "earlier"}, Err: forbidden("an earlier spec")})
		r := RequestRoom(o, admission, nil, false, &Timer{Now: noon})
		blocked := ""
		if r.Blocked != nil {
			blocked = r.Blocked.Name
		}
		if blocked != tc.blocked || blocked == "" && r.Entry.MayPreempt != tc.mayPreempt {
			t.Errorf("%s: got entry %+v, blocked by %v", name, r.Entry, r.Blocked)
		}
	}
}

func TestAJobThatMayNotStartEvictsNobody(t *testing.T) {
	refused := func(times int) func(*v1alpha1.GPUJob) {
		return func(job *v1alpha1.GPUJob) {
			job.Status.Revision, _ = podset.Revision(job)
			for range times {
				job.Status.History = append(job.Status.History, v1alpha1.AttemptRecord{Reason: v1alpha1.ReasonUnschedulable})
			}
		}
	}
	for name, tc := range map[string]struct {
		change func(*v1alpha1.GPUJob)
		evicts bool
	}{
		"kube-scheduler refused it once": {refused(1), true},
		"and again":                      {refused(2), false},
		"it has a gate of its own": {func(job *v1alpha1.GPUJob) {
			job.Spec.Template.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/budget"}}
		}, false},
	} {
		job := newJob("job")
		tc.change(job)
		o, admission := observe(job, time.Time{}), &Admission{}
		admission.Update(o)
		admission.Admit(job, podset.Drafts(job))
		if entry := RequestRoom(o, admission, nil, false, &Timer{Now: noon}).Entry; entry.MayPreempt != tc.evicts || entry.SureToStart != tc.evicts {
			t.Errorf("%s: got %+v", name, entry)
		}
	}
}

func TestAnAttemptKeepsTheSystemPriorityThatTheFirstReleaseGaveIt(t *testing.T) {
	job := newJob("job")
	job.Spec.PriorityClassName = "system-cluster-critical"
	job.Status.AttemptStartTime, job.Status.Priority = timestamp(noon), 2_000_000_000
	if got := observe(job, time.Time{}).Attempt.Priority; got != job.Status.Priority {
		t.Errorf("the attempt has priority %d, so a waiting job could evict it", got)
	}
}

func TestAJobInANamespaceThatIsBeingDeletedAsksForNoRoom(t *testing.T) {
	o := observe(newJob("train"), time.Time{}, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "lab", DeletionTimestamp: &metav1.Time{Time: noon}}})
	var admission Admission
	admission.Update(o)
	if r := RequestRoom(o, &admission, nil, false, &Timer{Now: noon}); r.Entry != nil || r.Blocked == nil || r.Blocked.Name != ReasonRefused {
		t.Errorf("got %+v", r)
	}
}
