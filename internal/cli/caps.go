package cli

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// noteCaps says what the namespace's GPUQuota will do to a job. If that cannot be read, the job's status says it later.
func (s *session) noteCaps(ctx context.Context, job *v1alpha1.GPUJob) {
	quota, err := s.gpujobs.GPUJobV1alpha1().GPUQuotas(job.Namespace).Get(ctx, v1alpha1.QuotaName, metav1.GetOptions{})
	if err != nil {
		return
	}
	cache := cluster.NewSnapshot(quota)
	if quota.Spec.MaxPriority != nil && podset.PriorityClassName(job) != "" {
		if class, err := s.kube.SchedulingV1().PriorityClasses().Get(ctx, podset.PriorityClassName(job), metav1.GetOptions{}); err == nil {
			cache.Add(class)
		}
	}
	if quota.Spec.MaxGPUs != nil || quota.Spec.MaxGPUsPerUser != nil {
		jobs, _ := s.listJobs(ctx, job.Namespace, "") // Without them, only a job above a whole cap is told.
		addAll(cache, jobs)
	}
	for _, note := range view.CapNotes(job, cache, s.now()) {
		s.note("%s", note)
	}
}
