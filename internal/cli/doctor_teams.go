package cli

import (
	"context"
	"maps"
	"slices"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/display"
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
	_, unreadable, _ := d.s.loadAccounts(ctx)
	for _, name := range slices.Sorted(maps.Keys(unreadable)) {
		d.found("Accounts", resultProblem, "mend it and restart the controller; or keep a copy, and delete it", "%v", unreadable[name])
	}
}
