package cluster

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/scheduler"
)

// The scheduler counts pods and claims itself, so that it knows whose they are and when they end. Of a
// job's other objects, which outlast its attempts, it takes the API server's count.

const (
	countPods         corev1.ResourceName = "count/pods"
	countClaims       corev1.ResourceName = "count/resourceclaims.resource.k8s.io"
	storageClassInfix                     = ".storageclass.storage.k8s.io/"
)

func isPodKey(key corev1.ResourceName) bool {
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(string(key), prefix) }
	return key == corev1.ResourcePods || key == countPods || isStandard(key) ||
		key != corev1.ResourceRequestsStorage && (hasPrefix(corev1.DefaultResourceRequestsPrefix) || hasPrefix("limits."))
}

func isClaimKey(key corev1.ResourceName) bool {
	return key == inventory.QuotaKey || key == inventory.NVIDIAQuotaKey || key == countClaims
}

func isOtherObjectKey(key corev1.ResourceName) bool {
	kind := corev1.ResourceName(strings.TrimPrefix(string(key), "count/"))
	return kind == corev1.ResourceServices || kind == corev1.ResourceConfigMaps || kind == corev1.ResourceSecrets ||
		kind == corev1.ResourcePersistentVolumeClaims || key == corev1.ResourceRequestsStorage || strings.Contains(string(key), storageClassInfix)
}

// isStandard reports whether a resource's bare name is a key too.
func isStandard(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage ||
		strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

// LimitsOf returns the keys of these quotas under which a job can count.
func LimitsOf(quotas []*corev1.ResourceQuota) (limits []scheduler.QuotaLimit) {
	for _, quota := range quotas {
		hard, used := scheduler.AmountsOf(quota.Spec.Hard), scheduler.AmountsOf(quota.Status.Used)
		for _, key := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
			limit := scheduler.QuotaLimit{Quota: quota.Name, Key: key, Hard: hard[key], Scopes: scopesOf(quota)}
			switch {
			case isOtherObjectKey(key):
				limit.Used = used[key]
			case !isPodKey(key) && !isClaimKey(key):
				continue
			}
			limits = append(limits, limit)
		}
	}
	return limits
}

func scopesOf(quota *corev1.ResourceQuota) (scopes []corev1.ScopedResourceSelectorRequirement) {
	for _, scope := range quota.Spec.Scopes {
		scopes = append(scopes, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if quota.Spec.ScopeSelector != nil {
		scopes = append(scopes, quota.Spec.ScopeSelector.MatchExpressions...)
	}
	return scopes
}

// FullByServersCount reports whether the API server would refuse this much more, even with the kept pods gone.
func (c *Cache) FullByServersCount(namespace string, usage scheduler.Usage) bool {
	return slices.ContainsFunc(c.Quotas(namespace), func(quota *corev1.ResourceQuota) bool {
		used := scheduler.AmountsOf(quota.Status.Used)
		return slices.ContainsFunc(LimitsOf([]*corev1.ResourceQuota{quota}), func(l scheduler.QuotaLimit) bool {
			return usage.Under(l) > 0 && used[l.Key]-c.keptUnder(namespace, l)+usage.Under(l) > l.Hard
		})
	})
}

// QuotaOfClass names a quota that would count a running pod only if it had this PriorityClass, or is empty.
func QuotaOfClass(quotas []*corev1.ResourceQuota, pod *corev1.Pod, class string) string {
	now := scopeOf(pod)
	then := *now
	then.PriorityClass = class
	for _, limit := range LimitsOf(quotas) {
		if limit.Covers(&then) && !limit.Covers(now) {
			return limit.Quota
		}
	}
	return ""
}

// LimitedKinds returns the kinds of node whose GPUs any of these quotas counts.
func LimitedKinds(quotas []*corev1.ResourceQuota) (kinds inventory.KindSet) {
	for _, quota := range quotas {
		for kind := range inventory.NumKinds {
			if _, limited := quota.Spec.Hard[kind.QuotaKey()]; limited {
				kinds |= kind.Set()
			}
		}
	}
	return kinds
}

// IneffectiveQuota returns a quota that limits GPUs, and its key, if none counts those of this kind of node. Otherwise it returns nil.
func IneffectiveQuota(quotas []*corev1.ResourceQuota, kind inventory.Kind) (*corev1.ResourceQuota, corev1.ResourceName) {
	if LimitedKinds(quotas).Has(kind) {
		return nil, ""
	}
	for i, quota := range quotas {
		for limited := range LimitedKinds(quotas[i : i+1]).All() {
			return quota, limited.QuotaKey()
		}
	}
	return nil, ""
}
