package cluster

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func (c *Cache) GPUQuota(namespace string) *v1alpha1.GPUQuota {
	return get[v1alpha1.GPUQuota](c, namespace, v1alpha1.QuotaName)
}

func (c *Cache) AllGPUQuotas() []*v1alpha1.GPUQuota { return list[*v1alpha1.GPUQuota](c) }

// TeamOf returns nil for no quota.
func TeamOf(quota *v1alpha1.GPUQuota) *scheduler.Team {
	if quota == nil {
		return nil
	}
	team := &scheduler.Team{MaxGPUs: quota.Spec.MaxGPUs, MaxGPUsPerUser: quota.Spec.MaxGPUsPerUser}
	for _, g := range quota.Spec.Guaranteed {
		if g.GPUs > 0 {
			team.Guaranteed = append(team.Guaranteed, scheduler.Guarantee{GPUs: int(g.GPUs), Model: g.Model})
		}
	}
	return team
}

// TeamStatus counts a namespace's GPUs by its jobs' statuses. It leaves the warnings to GuaranteeWarnings.
func (c *Cache) TeamStatus(namespace string) (status v1alpha1.GPUQuotaStatus) {
	if quota := c.GPUQuota(namespace); quota != nil {
		status.ObservedGeneration, status.Guaranteed = quota.Generation, int32(TeamOf(quota).GuaranteedGPUs())
	}
	for _, job := range c.JobsIn(namespace) {
		held := usage.HeldGPUs(&job.Status)
		if status.Held += held; job.Status.Borrowed {
			status.Borrowed += held
		}
		if job.Status.Phase == v1alpha1.PhaseQueued && !podset.Deleting(job) {
			status.Waiting += podset.TotalGPUs(job)
		}
	}
	return status
}

// GuaranteeWarnings says why a cluster with these GPUs and quotas cannot keep one's guarantee. It names no other team.
func GuaranteeWarnings(quota *v1alpha1.GPUQuota, all []*v1alpha1.GPUQuota, gpusByModel map[string]int) (warnings []string) {
	models := slices.Sorted(maps.Keys(gpusByModel))
	covered := func(g scheduler.Guarantee) []string {
		return slices.DeleteFunc(slices.Clone(models), func(model string) bool { return !g.Covers(model) })
	}
	team := TeamOf(quota)
	// An entry with no model competes with all others, so that is checked for every team.
	for _, own := range append(team.Guaranteed, scheduler.Guarantee{}) {
		pool, has, promised := covered(own), 0, 0
		for _, model := range pool {
			has += gpusByModel[model]
		}
		for _, other := range all {
			for _, g := range TeamOf(other).Guaranteed {
				// Only an entry that can use no other GPUs counts against these.
				if uses := covered(g); (len(uses) > 0 || g.Model == "") && !slices.ContainsFunc(uses, func(model string) bool { return !slices.Contains(pool, model) }) {
					promised += g.GPUs
				}
			}
		}
		switch {
		case has == 0 && own.Model != "":
			warnings = append(warnings, fmt.Sprintf("the guarantee names the model %q, which no GPU matches; the cluster has %s", own.Model, describeModels(models)))
		case promised <= has || len(team.Guaranteed) == 0:
		case len(pool) == len(models):
			warnings = append(warnings, fmt.Sprintf("the guarantees of all teams add up to %d GPUs, and the cluster has %d", promised, has))
		default:
			warnings = append(warnings, fmt.Sprintf("the guarantees of all teams add up to %d %s, and the cluster has %d", promised, own.Model, has))
		}
	}
	if most := team.MaxGPUs; most != nil && team.GuaranteedGPUs() > int(*most) {
		warnings = append(warnings, fmt.Sprintf("the guarantee of %d GPUs is above the team's own maxGPUs of %d", team.GuaranteedGPUs(), *most))
	}
	slices.Sort(warnings)
	return slices.Compact(warnings)
}

func describeModels(models []string) string {
	if models = slices.DeleteFunc(slices.Clone(models), func(model string) bool { return model == "" }); len(models) == 0 {
		return "none whose model is known"
	}
	return display.Some(models, 4)
}
