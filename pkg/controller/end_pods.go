package controller

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// endPods stops and deletes the plan's pods. It first reads the end of each log that the status is to keep.
func (s *jobSync) endPods(ctx context.Context, job *v1alpha1.GPUJob, plan *lifecycle.Plan) error {
	for _, pod := range plan.SaveOutputOf {
		plan.SetOutput(job, pod, s.readOutput(ctx, pod))
	}
	refused, err := s.launcher.StopPods(ctx, plan.StopPods, s.timer.Now)
	if len(refused) > 0 {
		s.state.stopRefused = sets.New(refused...).Union(s.state.stopRefused)
	}
	return errors.Join(err, s.launcher.DeletePods(ctx, plan.DeletePods))
}

func (s *jobSync) readOutput(ctx context.Context, pod *corev1.Pod) string {
	output, err := s.client.PodOutput(ctx, pod, pod.Annotations[v1alpha1.AnnotationGPUContainer])
	if err == nil {
		return output
	}
	klog.FromContext(ctx).Info("A worker's last output could not be read", "pod", pod.Name, "err", err)
	if exit := podset.GPUContainerState(pod).Terminated; exit != nil {
		return exit.Message
	}
	return ""
}

// deleteKeptPods has each pod deleted by its own job's sync, which alone may save its output in the status.
// The launch that needs their quota calls this again until it has it.
func (s *jobSync) deleteKeptPods(ctx context.Context, pods []*corev1.Pod) {
	byJob := map[scheduler.JobID]sets.Set[types.UID]{}
	for _, pod := range pods {
		id := cluster.OwnerOf(pod)
		if job := s.cache.Job(id); job == nil || podset.Deleting(job) {
			if err := s.client.DeletePod(ctx, pod, false); err != nil {
				klog.FromContext(ctx).V(2).Info("A deleted job's pod could not be deleted", "pod", pod.Name, "err", err)
			}
			continue
		}
		if byJob[id] == nil {
			byJob[id] = sets.New[types.UID]()
		}
		byJob[id].Insert(pod.UID)
	}
	for _, id := range sets.List(sets.KeySet(byJob)) {
		s.jobs.get(id).overQuota.Store(new(byJob[id]))
		if id != s.id {
			s.enqueueJob(id)
		}
	}
}
