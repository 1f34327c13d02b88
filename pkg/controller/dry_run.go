package controller

import (
	"context"
	"sync/atomic"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// dryRunsPerNamespace bounds the dry runs in flight, so that a sweep's do not slow starts.
const dryRunsPerNamespace = 2

// pendingDryRun passes from a job's sync to the key that makes the request, and back.
// It has a key of its own because a webhook may take 30 s to answer.
type pendingDryRun struct {
	job     *v1alpha1.GPUJob
	kind    inventory.Kind
	purpose purpose
	// result has only its versions until done is set.
	result lifecycle.DryRun
	done   atomic.Bool
}

func (s *jobSync) startDryRun(observed *lifecycle.Observation) {
	version := observed.PodVersion()
	if pending := s.state.dryRun.Load(); pending != nil && pending.result.Version == version {
		return
	}
	pending := &pendingDryRun{
		job: observed.Job, kind: s.state.admission.KindToCheck(observed), purpose: dryRunWaiting,
		result: lifecycle.DryRun{Version: version, NamespaceVersion: observed.NamespaceVersion},
	}
	if observed.WaitsForDryRun() {
		pending.purpose = dryRunUrgent
	}
	s.state.dryRun.Store(pending)
	s.queue.Add(dryRunKey(s.id))
}

func (c *controller) syncDryRun(ctx context.Context, id scheduler.JobID) {
	state, ok := c.jobs.byID.Load(id)
	if !ok {
		return
	}
	pending := state.(*jobState).dryRun.Load()
	if pending == nil || pending.done.Load() || !c.limiter.acquire(dryRunKey(id), pending.purpose, dryRunsPerNamespace) {
		return
	}
	for _, draft := range podset.DraftsOn(pending.kind, pending.job) {
		if !pending.result.Add(c.client.CreatePod(ctx, draft, true)) {
			break
		}
	}
	pending.done.Store(true)
	c.enqueueJob(id)
}
