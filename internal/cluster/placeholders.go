package cluster

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
)

// PlaceholderFor returns the job for which a pod is a placeholder, or "".
func PlaceholderFor(pod *corev1.Pod) scheduler.JobID {
	if !podset.IsPlaceholder(pod) {
		return ""
	}
	return jobID(pod.Labels[podset.LabelForNamespace], types.UID(pod.Labels[podset.LabelForUID]))
}

func (c *Cache) PlaceholdersOf(id scheduler.JobID) []*corev1.Pod {
	return byIndex[*corev1.Pod](c, byPlaceholderJob, string(id))
}

func (c *Cache) AllPlaceholders() (pods []*corev1.Pod) {
	for _, id := range c.indexers[Pods].ListIndexFuncValues(byPlaceholderJob) {
		pods = append(pods, c.PlaceholdersOf(scheduler.JobID(id))...)
	}
	return sortByName(pods)
}
