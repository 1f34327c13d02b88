package cluster

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
)

// GPUQuota returns the tightest GPU limit among a namespace's quotas.
func GPUQuota(quotas []*corev1.ResourceQuota) (gpus int, limited bool) {
	for _, quota := range quotas {
		if hard, ok := quota.Spec.Hard[inventory.QuotaKey]; ok && (!limited || hard.Value() < int64(gpus)) {
			gpus, limited = int(hard.Value()), true
		}
	}
	return gpus, limited
}

// GPUQuotaFull reports whether the API server, by its own count, would refuse claims for so many more GPUs.
func GPUQuotaFull(quotas []*corev1.ResourceQuota, gpus int) bool {
	return slices.ContainsFunc(quotas, func(quota *corev1.ResourceQuota) bool {
		hard, limited := quota.Spec.Hard[inventory.QuotaKey]
		used := quota.Status.Used[inventory.QuotaKey]
		return limited && used.Value()+int64(gpus) > hard.Value()
	})
}

// IneffectiveQuota returns a quota on NVIDIA's resource, which does not count
// GPUJobs, in a namespace that has no GPU quota which does. Otherwise it returns nil.
func IneffectiveQuota(quotas []*corev1.ResourceQuota) *corev1.ResourceQuota {
	if _, limited := GPUQuota(quotas); limited {
		return nil
	}
	for _, quota := range quotas {
		if _, ok := quota.Spec.Hard[corev1.DefaultResourceRequestsPrefix+inventory.NVIDIAResource]; ok {
			return quota
		}
	}
	return nil
}

// QuotaUsage keeps what quotas count of a pod, in the form of a trimmed pod.
func QuotaUsage(pod *corev1.Pod) *corev1.Pod {
	options := resourcehelper.PodResourcesOptions{}
	return &corev1.Pod{Spec: corev1.PodSpec{
		PriorityClassName:     pod.Spec.PriorityClassName,
		ActiveDeadlineSeconds: pod.Spec.ActiveDeadlineSeconds,
		Resources: &corev1.ResourceRequirements{
			Requests: resourcehelper.PodRequests(pod, options), Limits: resourcehelper.PodLimits(pod, options),
		},
	}}
}

// CheckQuotas says which quota has no room for count pods of this usage, once the
// pods that they replace have gone. The API server checks one pod at a time, and
// cannot know that. GPUs are left to the scheduler, which also counts its grants.
func CheckQuotas(quotas []*corev1.ResourceQuota, usage *corev1.Pod, count int32, replaced []*corev1.Pod) error {
	for _, quota := range quotas {
		if !inScope(quota, usage) {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
			need := charge(usage, name)
			if need.IsZero() {
				continue
			}
			need.Mul(int64(count))
			hard := quota.Spec.Hard[name]
			left := hard.DeepCopy()
			left.Sub(quota.Status.Used[name])
			for _, pod := range replaced {
				if podset.Live(pod) && inScope(quota, pod) {
					left.Add(charge(pod, name))
				}
			}
			if left.Sign() < 0 {
				left = resource.Quantity{}
			}
			if need.Cmp(left) > 0 {
				return fmt.Errorf("exceeded quota %s: the job needs %s of %s, and %s of %s are left", quota.Name, &need, name, &left, &hard)
			}
		}
	}
	return nil
}

// charge is what one worker adds under a quota's key.
func charge(pod *corev1.Pod, name corev1.ResourceName) resource.Quantity {
	switch name {
	case corev1.ResourcePods, "count/pods", "count/resourceclaims.resource.k8s.io":
		return *resource.NewQuantity(1, resource.DecimalSI)
	}
	if limited, ok := strings.CutPrefix(string(name), "limits."); ok {
		return pod.Spec.Resources.Limits[corev1.ResourceName(limited)].DeepCopy()
	}
	return requestsOf(pod)[corev1.ResourceName(strings.TrimPrefix(string(name), corev1.DefaultResourceRequestsPrefix))].DeepCopy()
}

// inScope reports whether a quota surely counts the pod. Scopes that cannot be
// told from a trimmed pod are left to the server.
func inScope(quota *corev1.ResourceQuota, pod *corev1.Pod) bool {
	var selectors []corev1.ScopedResourceSelectorRequirement
	for _, scope := range quota.Spec.Scopes {
		selectors = append(selectors, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if quota.Spec.ScopeSelector != nil {
		selectors = append(selectors, quota.Spec.ScopeSelector.MatchExpressions...)
	}
	return !slices.ContainsFunc(selectors, func(s corev1.ScopedResourceSelectorRequirement) bool { return !matchesScope(s, pod) })
}

func matchesScope(s corev1.ScopedResourceSelectorRequirement, pod *corev1.Pod) bool {
	requests := requestsOf(pod)
	bestEffort := requests.Cpu().IsZero() && requests.Memory().IsZero()
	switch class := pod.Spec.PriorityClassName; s.ScopeName {
	case corev1.ResourceQuotaScopeTerminating:
		return pod.Spec.ActiveDeadlineSeconds != nil
	case corev1.ResourceQuotaScopeNotTerminating:
		return pod.Spec.ActiveDeadlineSeconds == nil
	case corev1.ResourceQuotaScopeBestEffort:
		return bestEffort
	case corev1.ResourceQuotaScopeNotBestEffort:
		return !bestEffort
	case corev1.ResourceQuotaScopePriorityClass:
		return map[corev1.ScopeSelectorOperator]bool{
			corev1.ScopeSelectorOpIn:           slices.Contains(s.Values, class),
			corev1.ScopeSelectorOpNotIn:        !slices.Contains(s.Values, class),
			corev1.ScopeSelectorOpExists:       class != "",
			corev1.ScopeSelectorOpDoesNotExist: class == "",
		}[s.Operator]
	default:
		return false
	}
}
