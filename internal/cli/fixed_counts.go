package cli

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// noteFixedCounts names the counts that a change of the number of workers has left behind.
// It looks at every role, since the counts of a converted job span them all.
func (s *session) noteFixedCounts(before, after *v1alpha1.GPUJob) {
	if podset.Count(before) == podset.Count(after) {
		return
	}
	var stale, roles []string
	old := podset.Sets(before)
	for i, set := range podset.Sets(after) {
		for _, count := range fixedCounts(set.Template) {
			if i < len(old) && slices.Contains(fixedCounts(old[i].Template), count) {
				stale, roles = append(stale, count), append(roles, set.Name())
			}
		}
	}
	if len(stale) == 0 {
		return
	}
	where := "the template"
	if len(after.Spec.Roles) > 0 {
		where += " of " + strings.Join(slices.Compact(roles), " and of ")
	}
	s.note("the job goes from %d to %d workers, but %s still sets %s, so they may fail to form a group; correct that with 'kubectl edit gpujob'",
		podset.Count(before), podset.Count(after), where, strings.Join(unique(stale), " and "))
}

// fixedCounts returns, as NAME=VALUE, the numbers of workers that a template writes out.
func fixedCounts(template *corev1.PodTemplateSpec) (counts []string) {
	for _, container := range podset.Containers(&template.Spec) {
		for _, v := range container.Env {
			if (v.Name == "WORLD_SIZE" || v.Name == "PET_NNODES") && v.Value != "" && !strings.Contains(v.Value, "$(") {
				counts = append(counts, fmt.Sprintf("%s=%.20s", v.Name, v.Value))
			}
		}
	}
	return counts
}
