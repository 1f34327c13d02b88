package cluster

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/inventory"
)

func TestOnlyGPUJobsOwnKeyLimitsGPUs(t *testing.T) {
	nvidia, cpu := newQuota("nvidia", "requests.nvidia.com/gpu", "4"), newQuota("cpu", "cpu", "4")
	gpus := func(n string) *corev1.ResourceQuota { return newQuota("gpus-"+n, inventory.QuotaKey, n) }
	for _, c := range []struct {
		name        string
		quotas      []*corev1.ResourceQuota
		gpus        int
		limited     bool
		ineffective *corev1.ResourceQuota
	}{
		{name: "none"},
		{name: "CPUs only", quotas: []*corev1.ResourceQuota{cpu}},
		{name: "the tightest counts", quotas: []*corev1.ResourceQuota{gpus("8"), gpus("2"), gpus("4")}, gpus: 2, limited: true},
		{name: "zero is a limit", quotas: []*corev1.ResourceQuota{gpus("0"), gpus("4")}, limited: true},
		{name: "NVIDIA's key alone", quotas: []*corev1.ResourceQuota{cpu, nvidia}, ineffective: nvidia},
		{name: "both keys", quotas: []*corev1.ResourceQuota{nvidia, gpus("8")}, gpus: 8, limited: true},
	} {
		if gpus, limited := GPUQuota(c.quotas); gpus != c.gpus || limited != c.limited {
			t.Errorf("%s: GPUQuota is %d, %v", c.name, gpus, limited)
		}
		if got := IneffectiveQuota(c.quotas); got != c.ineffective {
			t.Errorf("%s: IneffectiveQuota is %v", c.name, got)
		}
	}
}

func TestAGPUQuotaIsFullByTheServersCount(t *testing.T) {
	quota := newQuota("gpus", inventory.QuotaKey, "8")
	quota.Status.Used = resources(inventory.QuotaKey, "6")
	for more, want := range map[int]bool{2: false, 3: true} {
		if got := GPUQuotaFull([]*corev1.ResourceQuota{newQuota("cpu", "cpu", "1"), quota}, more); got != want {
			t.Errorf("for %d more, full is %v", more, got)
		}
	}
}

func TestQuotasAreCheckedForAllWorkersAtOnce(t *testing.T) {
	pod := newPod("worker", "cpu", "2")
	pod.Spec.Containers[0].Resources.Limits = resources("memory", "1Gi")
	old := QuotaUsage(pod)
	for _, c := range []struct {
		name, key, hard, used string
		replaced              []*corev1.Pod
		want                  string
	}{
		{"an exact fit", "cpu", "8", "2", nil, ""},
		{"one CPU short", "requests.cpu", "8", "3", nil, "exceeded quota q: the job needs 6 of requests.cpu, and 5 of 8 are left"},
		{"its own pods make room", "cpu", "8", "4", []*corev1.Pod{old}, ""},
		{"pods that have ended or gone make none", "cpu", "8", "4", []*corev1.Pod{ended(old), nil}, "exceeded quota q: the job needs 6 of cpu, and 4 of 8 are left"},
		{"a quota lowered under its use", "cpu", "8", "9", nil, "exceeded quota q: the job needs 6 of cpu, and 0 of 8 are left"},
		{"limits", "limits.memory", "2Gi", "0", nil, "exceeded quota q: the job needs 3Gi of limits.memory, and 2Gi of 2Gi are left"},
		{"pods", "pods", "2", "0", nil, "exceeded quota q: the job needs 3 of pods, and 2 of 2 are left"},
		{"GPUs are the scheduler's", inventory.QuotaKey, "0", "0", nil, ""},
	} {
		quota := newQuota("q", c.key, c.hard)
		quota.Status.Used = resources(c.key, c.used)
		got := ""
		if err := CheckQuotas([]*corev1.ResourceQuota{quota}, QuotaUsage(pod), 3, c.replaced); err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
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
			if CheckQuotas([]*corev1.ResourceQuota{quota}, QuotaUsage(pod), 1, nil) != nil {
				counted = append(counted, pod.Name)
			}
		}
		if got := strings.Join(counted, " "); got != c.want {
			t.Errorf("%v %v counts %q, want %q", c.spec.Scopes, c.spec.ScopeSelector, got, c.want)
		}
	}
}
