package cluster

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpujob/gpujob/internal/scheduler"
)

func TestPriorityIsWhatAdmissionWouldGive(t *testing.T) {
	never := new(corev1.PreemptNever)
	class := func(name string, value int32, isDefault bool, policy *corev1.PreemptionPolicy) runtime.Object {
		return &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Value: value, GlobalDefault: isDefault, PreemptionPolicy: policy}
	}
	plain := NewSnapshot(class("high", 100, false, nil), class("polite", 50, false, never))
	defaults := NewSnapshot(class("a", 7, true, nil), class("b", 5, true, nil), class("c", 1, false, nil))
	for _, c := range []struct {
		name               string
		cache              *Cache
		inSpec, inTemplate string
		policy             *corev1.PreemptionPolicy
		want               Priority
		fails              bool
	}{
		{name: "no class", cache: plain, want: Priority{"", 0, true}},
		{name: "the lowest default", cache: defaults, want: Priority{"b", 5, true}},
		{name: "the spec outranks the template", cache: plain, inSpec: "high", inTemplate: "polite", want: Priority{"high", 100, true}},
		{name: "a class that never preempts", cache: plain, inTemplate: "polite", want: Priority{"polite", 50, false}},
		{name: "a template that never preempts", cache: plain, inSpec: "high", policy: never, want: Priority{"high", 100, false}},
		{name: "a template cannot overrule its class", cache: plain, inSpec: "polite", policy: new(corev1.PreemptLowerPriority), want: Priority{"polite", 50, false}},
		{name: "a system class counts as none", cache: defaults, inSpec: "system-node-critical", want: Priority{"b", 5, true}},
		{name: "a missing class", cache: defaults, inSpec: "typo", fails: true},
	} {
		job := newJob("train", 1)
		spec := &job.Spec.Template.Spec
		job.Spec.PriorityClassName, spec.PriorityClassName, spec.PreemptionPolicy = c.inSpec, c.inTemplate, c.policy
		spec.Priority = new(int32(1000)) // A user can write any number here.
		if got, err := c.cache.PriorityOf(job); got != c.want || (err != nil) != c.fails {
			t.Errorf("%s: got %+v, %v", c.name, got, err)
		}
	}
}

func TestABudgetProtectsPodsThatItWouldNotLetGoTogether(t *testing.T) {
	pod := newPod("worker")
	pod.Labels = map[string]string{"app": "train"}
	for _, c := range []struct {
		app     string
		allowed int32
		want    bool
	}{{"train", 0, true}, {"train", 1, true}, {"train", 2, false}, {"web", 0, false}} {
		budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "budget"}}
		budget.Spec.Selector, budget.Status.DisruptionsAllowed = metav1.SetAsLabelSelector(map[string]string{"app": c.app}), c.allowed
		if got := NewSnapshot(budget).ViolatesPDB("team", []*corev1.Pod{pod, pod, ended(pod), nil}); got != c.want {
			t.Errorf("%+v: protected is %v", c, got)
		}
	}
}

func TestRestrictLeavesTheDemandThatItWasGiven(t *testing.T) {
	demand := scheduler.Demand{{GPUs: 1}}
	got := Restrict(demand, []VolumeNeeds{{Nodes: []*corev1.NodeSelector{{}}}}, []string{"a"})
	if len(got[0].VolumeNodes) != 1 || !slices.Equal(got[0].Avoid, []string{"a"}) || demand[0].VolumeNodes != nil || demand[0].Avoid != nil {
		t.Errorf("got %+v from %+v", got, demand)
	}
}

func TestTheSchedulerGetsTheTimeLeftAndATurnOfTheCurrentSpec(t *testing.T) {
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	job := newJob("train", 1)
	job.Spec.TimeLimitSeconds, job.Status.HeldSeconds, job.Status.TurnTime = new(int32(3600)), 600, &metav1.MicroTime{Time: noon}
	if got := WaitingJob(job, 0, nil, scheduler.Usage{}); got.Limit != 50*time.Minute || !got.Turn.Equal(noon) {
		t.Errorf("the waiting job is %+v", got)
	}
	if got := RunningJob(job, 0, noon, time.Time{}); !got.Deadline.Equal(noon.Add(50 * time.Minute)) {
		t.Errorf("the run is %+v", got)
	}
	if job.Generation++; !TurnOf(job).IsZero() {
		t.Error("an edited job has kept its turn")
	}
}
