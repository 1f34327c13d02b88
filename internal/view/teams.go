package view

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// TeamRow is a namespace that has a GPUQuota, a job or recent use. Its counts are GPUs.
type TeamRow struct {
	Namespace  string `json:"namespace"`
	Guaranteed int32  `json:"guaranteed"`
	Held       int32  `json:"held"`
	Borrowed   int32  `json:"borrowed"`
	Waiting    int32  `json:"waiting"`
	// RecentGPUHours is use as fair share counts it, decayed by its age.
	RecentGPUHours float64 `json:"recentGPUHours"`
	// Quota is nil for a team without one.
	Quota    *v1alpha1.GPUQuotaSpec `json:"quota,omitempty"`
	Warnings []string               `json:"warnings,omitempty"`
}

// Rows are by name. The GPUs of a team whose jobs the user may not list come from its quota's status.
func (t *Teams) Rows(seesJobsOf func(namespace string) bool) []TeamRow {
	rows := []TeamRow{}
	for _, namespace := range slices.Sorted(maps.Keys(t.teams)) {
		row, status := TeamRow{Namespace: namespace, RecentGPUHours: t.teams[namespace].recentUse / time.Hour.Seconds()}, t.cache.TeamStatus(namespace)
		row.Guaranteed = status.Guaranteed
		if quota := t.cache.GPUQuota(namespace); quota != nil {
			if row.Quota, row.Warnings = &quota.Spec, quota.Status.Warnings; !seesJobsOf(namespace) {
				status = quota.Status
			}
		}
		row.Held, row.Borrowed, row.Waiting = status.Held, status.Borrowed, status.Waiting
		rows = append(rows, row)
	}
	return rows
}

// DescribeGuarantee words the entries: "32 H100 + 8". It is empty if there are none.
func DescribeGuarantee(guaranteed []v1alpha1.Guarantee) string {
	parts := make([]string, len(guaranteed))
	for i, g := range guaranteed {
		parts[i] = strings.TrimSpace(fmt.Sprint(g.GPUs, " ", g.Model))
	}
	return strings.Join(parts, " + ")
}
