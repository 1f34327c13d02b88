package scheduler

import (
	"fmt"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// OtherPods counts, by shared node, the GPUs that belong to no GPUJob.
func (s *Scheduler) OtherPods() map[string]inventory.OtherPods {
	all := map[string]inventory.OtherPods{}
	for n := range s.byName.Ascend {
		if others := n.otherPods(); others.Held > 0 {
			all[n.name] = others
		}
	}
	return all
}

func (n *node) otherPods() inventory.OtherPods {
	var held, staying gpu.Set
	for _, on := range n.jobs {
		if on.job.key.id != "" || !n.kind.Shared() {
			continue
		}
		if held |= on.held.gpus; on.job.key.stays {
			staying |= on.held.gpus
		}
	}
	return inventory.OtherPods{Held: held.Len(), Staying: staying.Len()}
}

// otherPodsOn sums over some nodes.
func (s *Scheduler) otherPodsOn(mayUse func(*node) bool) (sum inventory.OtherPods) {
	if !s.NodeKinds().AnyShared() {
		return sum
	}
	for n := range s.byName.Ascend {
		if others := n.otherPods(); others.Held > 0 && mayUse(n) {
			sum.Held, sum.Staying = sum.Held+others.Held, sum.Staying+others.Staying
		}
	}
	return sum
}

func describeOtherPods(gpus int) string {
	if gpus == 1 {
		return "1 is held by a pod that is not a GPUJob"
	}
	return fmt.Sprintf("%d are held by pods that are not GPUJobs", gpus)
}

// roomWithoutGPUPods is roomWhenEmpty if the pods with GPUs that always restart were gone too.
func (n *node) roomWithoutGPUPods() room {
	r := n.roomWithNoPods()
	for _, on := range n.jobs {
		if on.job.neverEnds() && !on.job.key.hasGPUs {
			r.subtract(on.held)
		}
	}
	return r
}
