package cluster

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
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
		{name: "no class", cache: plain, want: Priority{0, true}},
		{name: "the lowest default", cache: defaults, want: Priority{5, true}},
		{name: "the spec outranks the template", cache: plain, inSpec: "high", inTemplate: "polite", want: Priority{100, true}},
		{name: "a class that never preempts", cache: plain, inTemplate: "polite", want: Priority{50, false}},
		{name: "a template that never preempts", cache: plain, inSpec: "high", policy: never, want: Priority{100, false}},
		{name: "a template cannot overrule its class", cache: plain, inSpec: "polite", policy: new(corev1.PreemptLowerPriority), want: Priority{50, false}},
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

func TestVolumesNarrowNodesOrNeedKubeScheduler(t *testing.T) {
	cache, zone := NewSnapshot(), &corev1.NodeSelector{}
	add := func(name string, volume *corev1.PersistentVolumeSpec, change func(*corev1.PersistentVolumeClaim)) {
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name}}
		if volume != nil {
			claim.Spec.VolumeName, claim.Status.Phase = name, corev1.ClaimBound
			cache.Add(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: *volume})
		}
		if change != nil {
			change(claim)
		}
		cache.Add(claim)
	}
	nfs := &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{}}}
	pinned := &corev1.VolumeNodeAffinity{Required: zone}
	add("nfs", nfs, nil)
	add("local", &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{}}, NodeAffinity: pinned}, nil)
	add("disk", &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{}}, NodeAffinity: pinned}, nil)
	add("unbound", nil, nil)
	add("binding", nfs, func(c *corev1.PersistentVolumeClaim) { c.Status.Phase = corev1.ClaimPending })
	add("deleting", nfs, func(c *corev1.PersistentVolumeClaim) { c.DeletionTimestamp = &metav1.Time{} })
	add("elsewhere", nfs, func(c *corev1.PersistentVolumeClaim) { c.Namespace = "other" })

	for _, c := range []struct {
		claims               string
		selectors            int
		kubeScheduler, fails bool
	}{
		{claims: ""},
		{claims: "nfs"},
		{claims: "local", selectors: 1},
		{claims: "disk local nfs", selectors: 2, kubeScheduler: true},
		{claims: "unbound", kubeScheduler: true},
		{claims: "binding", kubeScheduler: true},
		{claims: "deleting", fails: true},
		{claims: "elsewhere", fails: true},
	} {
		var spec corev1.PodSpec
		for name := range strings.FieldsSeq(c.claims) {
			spec.Volumes = append(spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}})
		}
		if got, err := cache.VolumeNeedsOf("team", &spec); len(got.Nodes) != c.selectors || got.KubeScheduler != c.kubeScheduler || (err != nil) != c.fails {
			t.Errorf("%q: got %+v, %v", c.claims, got, err)
		}
	}
}

func TestRestrictLeavesTheDemandThatItWasGiven(t *testing.T) {
	demand := scheduler.Demand{{GPUs: 1}}
	got := Restrict(demand, VolumeNeeds{Nodes: []*corev1.NodeSelector{{}}}, []string{"a"})
	if len(got[0].VolumeNodes) != 1 || !slices.Equal(got[0].Avoid, []string{"a"}) || demand[0].VolumeNodes != nil || demand[0].Avoid != nil {
		t.Errorf("got %+v from %+v", got, demand)
	}
}

func TestTheSchedulerGetsTheTimeLeftAndATurnOfTheCurrentSpec(t *testing.T) {
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	job := newJob("train", 1)
	job.Spec.TimeLimitSeconds, job.Status.HeldSeconds, job.Status.TurnTime = new(int32(3600)), 600, &metav1.MicroTime{Time: noon}
	if got := WaitingJob(job, 0, nil); got.Limit != 50*time.Minute || !got.Turn.Equal(noon) {
		t.Errorf("the waiting job is %+v", got)
	}
	if got := RunningJob(job, 0, noon); !got.Deadline.Equal(noon.Add(50 * time.Minute)) {
		t.Errorf("the run is %+v", got)
	}
	if job.Generation++; !TurnOf(job).IsZero() {
		t.Error("an edited job has kept its turn")
	}
}
