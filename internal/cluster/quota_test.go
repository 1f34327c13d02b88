package cluster

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
)

func TestOnlyGPUJobsOwnKeyLimitsExclusiveNodes(t *testing.T) {
	nvidia, cpu := newQuota("nvidia", "requests.nvidia.com/gpu", "4"), newQuota("cpu", "cpu", "4")
	gpus := func(n string) *corev1.ResourceQuota { return newQuota("gpus-"+n, inventory.QuotaKey, n) }
	for _, c := range []struct {
		name        string
		quotas      []*corev1.ResourceQuota
		limited     bool
		ineffective *corev1.ResourceQuota
	}{
		{name: "none"},
		{name: "CPUs only", quotas: []*corev1.ResourceQuota{cpu}},
		{name: "zero is a limit", quotas: []*corev1.ResourceQuota{gpus("0"), gpus("4")}, limited: true},
		{name: "NVIDIA's key alone", quotas: []*corev1.ResourceQuota{cpu, nvidia}, ineffective: nvidia},
		{name: "both keys", quotas: []*corev1.ResourceQuota{nvidia, gpus("8")}, limited: true},
	} {
		if limited := LimitedKinds(c.quotas).Has(inventory.Exclusive); limited != c.limited {
			t.Errorf("%s: limited is %v", c.name, limited)
		}
		if got, _ := IneffectiveQuota(c.quotas, inventory.Exclusive); got != c.ineffective {
			t.Errorf("%s: IneffectiveQuota is %v", c.name, got)
		}
	}
}

func TestAGPUQuotaIsFullByTheServersCount(t *testing.T) {
	quota := newQuota("gpus", inventory.QuotaKey, "8")
	quota.Status.Used = resources(inventory.QuotaKey, "6")
	for more, want := range map[int64]bool{2: false, 3: true} {
		usage := scheduler.Usage{Amounts: scheduler.Resources{inventory.QuotaKey: more}}
		if got := NewSnapshot(newQuota("cpu", "cpu", "1"), quota).FullByServersCount(quota.Namespace, usage); got != want {
			t.Errorf("for %d more, full is %v", more, got)
		}
	}
}

func TestAnAttemptIsChargedForAllThatItMakes(t *testing.T) {
	job := newJob("train", 2)
	job.Spec.Workers = 3
	spec := &job.Spec.Template.Spec
	spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: resources("cpu", "2"), Limits: resources("memory", "1Ki")}
	spec.Volumes = []corev1.Volume{ephemeral("fast")}
	got := NewSnapshot().UsageOfAttempt(job, []scheduler.Usage{UsageOfWorkers(podset.SetOf(job, 0), podset.Drafts(job)[0])}, "high", true).On(inventory.Exclusive)
	want := scheduler.Usage{Scope: &scheduler.PodScope{PriorityClass: "high"}, Amounts: scheduler.Resources{
		"pods": 3, "count/pods": 3, "cpu": 6000, "requests.cpu": 6000, "memory": 3072, "requests.memory": 3072, "limits.memory": 3072,
		inventory.QuotaKey: 6, countClaims: 3, "services": 1, "count/services": 1, "configmaps": 1, "count/configmaps": 1,
		"persistentvolumeclaims": 3, "count/persistentvolumeclaims": 3, "requests.storage": 3072,
		"fast" + storageClassInfix + "persistentvolumeclaims": 3, "fast" + storageClassInfix + "requests.storage": 3072,
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyKeysThatAJobCanUseBecomeLimits(t *testing.T) {
	quota := newQuota("q", "cpu", "4", "services", "5", "replicationcontrollers", "1", "count/deployments.apps", "1")
	quota.Status.Used = resources("cpu", "3", "services", "2")
	want := []scheduler.QuotaLimit{{Quota: "q", Key: "cpu", Hard: 4000}, {Quota: "q", Key: "services", Hard: 5, Used: 2}}
	if diff := cmp.Diff(want, LimitsOf([]*corev1.ResourceQuota{quota})); diff != "" {
		t.Error(diff)
	}
}

func TestARefusalShowsWhatAdmissionAddedToThePod(t *testing.T) {
	known := scheduler.Usage{Scope: &scheduler.PodScope{BestEffort: true}, Amounts: scheduler.Resources{"pods": 2}}
	refusal := errors.New(`pods "p" is forbidden: exceeded quota: q, requested: pods=1,requests.memory=1Ki, used: pods=4, limited: pods=4`)
	raised, changed := RaiseUsage(known, 2, refusal)
	if !changed || raised.Amounts["requests.memory"] != 2048 || raised.Amounts["pods"] != 2 || raised.Scope.BestEffort || len(known.Amounts) != 1 {
		t.Errorf("got %+v from %+v", raised, known)
	}
	for _, err := range []error{refusal, errors.New("a timeout")} {
		if _, changed := RaiseUsage(raised, 2, err); changed {
			t.Errorf("%q raised it again", err)
		}
	}
}

func TestAQuotaCountsOnlyPodsInItsScopes(t *testing.T) {
	plain, busy, timed, urgent := newPod("plain"), newPod("busy", "cpu", "1"), newPod("timed"), newPod("urgent")
	timed.Spec.ActiveDeadlineSeconds, urgent.Spec.PriorityClassName = new(int64(60)), "high"
	scopes := func(all ...corev1.ResourceQuotaScope) corev1.ResourceQuotaSpec {
		return corev1.ResourceQuotaSpec{Scopes: all}
	}
	class := func(operator corev1.ScopeSelectorOperator, values ...string) corev1.ResourceQuotaSpec {
		return corev1.ResourceQuotaSpec{ScopeSelector: &corev1.ScopeSelector{MatchExpressions: []corev1.ScopedResourceSelectorRequirement{
			{ScopeName: corev1.ResourceQuotaScopePriorityClass, Operator: operator, Values: values},
		}}}
	}
	for _, c := range []struct {
		spec corev1.ResourceQuotaSpec
		want string
	}{
		{scopes(), "plain busy timed urgent"},
		{scopes(corev1.ResourceQuotaScopeTerminating), "timed"},
		{scopes(corev1.ResourceQuotaScopeNotTerminating), "plain busy urgent"},
		{scopes(corev1.ResourceQuotaScopeNotBestEffort), "busy"},
		{scopes(corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotTerminating), "plain urgent"},
		{scopes(corev1.ResourceQuotaScopePriorityClass), "urgent"},
		{scopes(corev1.ResourceQuotaScopeCrossNamespacePodAffinity), ""},
		{class(corev1.ScopeSelectorOpIn, "high"), "urgent"},
		{class(corev1.ScopeSelectorOpIn, "low"), ""},
		{class(corev1.ScopeSelectorOpNotIn, "high"), "plain busy timed"},
		{class(corev1.ScopeSelectorOpDoesNotExist), "plain busy timed"},
	} {
		quota := &corev1.ResourceQuota{Spec: c.spec}
		quota.Spec.Hard = resources("pods", "0")
		var counted []string
		for _, pod := range []*corev1.Pod{plain, busy, timed, urgent} {
			if LimitsOf([]*corev1.ResourceQuota{quota})[0].Covers(scopeOf(TrimPod(pod))) {
				counted = append(counted, pod.Name)
			}
		}
		if got := strings.Join(counted, " "); got != c.want {
			t.Errorf("%v %v counts %q, want %q", c.spec.Scopes, c.spec.ScopeSelector, got, c.want)
		}
	}
}
