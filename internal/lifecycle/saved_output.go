package lifecycle

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// The record of an attempt keeps the end of one worker's log, if that pod has to go.

// saveOutput asks for the end of a log that is about to go, if its attempt's record is about that worker and has none.
func (d *decision) saveOutput(pod *corev1.Pod) {
	attempt, rank, ok := podset.ParseName(d.Job, pod.Name)
	if record := RecordOf(&d.Status, attempt); ok && record != nil && record.Output == "" && rank == RankOf(record) &&
		hasLog(pod) && inventory.Ready(d.cache.Node(pod.Spec.NodeName)) {
		d.SaveOutputOf = append(d.SaveOutputOf, pod)
	}
}

// SetOutput takes the end of the log of a pod in SaveOutputOf. The pod then stays until the status has it.
func (p *Plan) SetOutput(job *v1alpha1.GPUJob, pod *corev1.Pod, output string) {
	if output = OutputTail(output); output != "" {
		attempt, _, _ := podset.ParseName(job, pod.Name)
		RecordOf(&p.Status, attempt).Output, p.AwaitsStatus = output, true
		p.DeletePods = slices.DeleteFunc(p.DeletePods, func(other *corev1.Pod) bool { return other == pod })
	}
}

// terminationOutput is what the kubelet kept of the log of the worker that a record is about, if its pod was deleted.
// Unlike what was read before the stop, it has what was printed in the grace period.
func (a *Attempt) terminationOutput(record *v1alpha1.AttemptRecord) string {
	for _, w := range a.workers {
		if w.Rank != RankOf(record) || w.Last == nil || w.pod != nil && !podset.Deleting(w.pod) {
			continue
		}
		if exit := podset.GPUContainerState(w.Last).Terminated; exit != nil && exit.Reason == "Error" {
			return OutputTail(exit.Message)
		}
	}
	return ""
}

// RankOf is the worker whose output a record holds.
func RankOf(record *v1alpha1.AttemptRecord) int32 { return ptr.Deref(record.Rank, 0) }
