package cli

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/usage"
)

// checkTeams works the warnings out itself where it can, so that they need no controller.
func (d *doctor) checkTeams(ctx context.Context) {
	const check = "Teams"
	cache := cluster.NewSnapshot()
	all, err := d.s.readQuotas(ctx, cache)
	if d.unread(check, "GPUQuotas", err) {
		return
	}
	quotas, teams := cache.AllGPUQuotas(), byCause{}
	for _, quota := range quotas {
		warnings := quota.Status.Warnings
		if all && d.gpusByModel != nil {
			warnings = cluster.GuaranteeWarnings(quota, quotas, d.gpusByModel)
		}
		for _, warning := range warnings {
			teams[warning] = append(teams[warning], quota.Namespace)
		}
	}
	teams.each(func(warning, first, names string) {
		d.found(check, resultWarning, "add GPUs, or change the guarantee: kubectl edit gpuquota default -n "+first, "%s: %s", names, warning)
	})
	switch {
	case len(teams) > 0:
	case !all && len(quotas) == 0:
		d.found(check, resultOK, "", "no GPUQuota that you may read in %s", d.s.namespace)
	case !all:
		d.found(check, resultOK, "", "the GPUQuota of %s has no warning", d.s.namespace)
	case len(quotas) == 0:
		d.found(check, resultOK, "", "no GPUQuota, so nothing is capped or reclaimed")
	default:
		d.found(check, resultOK, "", "the cluster has the GPUs for the guarantees of %s", display.Count(len(quotas), "GPUQuota"))
	}
}

// checkAccounts reports only damage, which keeps the controller from storing use.
func (d *doctor) checkAccounts(ctx context.Context) {
	_, err := usage.Load(func(name string) (*corev1.ConfigMap, error) {
		return d.s.kube.CoreV1().ConfigMaps(usage.Namespace).Get(ctx, name, metav1.GetOptions{})
	})
	if errors.Is(err, usage.ErrUnreadable) {
		d.found("Accounts", resultProblem, "run the release that wrote it; or keep a copy, and delete it", "%v", err)
	}
}
