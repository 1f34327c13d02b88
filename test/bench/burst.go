package main

import (
	"context"
	"fmt"
	"time"
)

type burstResult struct {
	runningPerSecond float64
	writesPerJob     float64
	footprint
	// starting is the part until the last job says that it runs.
	starting footprint
}

// runBurst submits jobs that fill the cluster, and once all run, ends them.
func (t *testbed) runBurst(ctx context.Context, jobs []job) (result burstResult, err error) {
	defer t.profileCPU(ctx, t.workload)()
	before, err := t.footprint()
	if err != nil {
		return result, err
	}
	start := time.Now()
	if err := t.submit(ctx, jobs); err != nil {
		return result, err
	}
	submitting := time.Since(start)
	lastBound, err := t.await(ctx, jobs, bound)
	if err != nil {
		return result, err
	}
	lastRunning, err := t.await(ctx, jobs, running)
	if err != nil {
		return result, err
	}
	allRunning, err := t.footprint()
	if err != nil {
		return result, err
	}
	progress("%s: all submitted after %.1f s, bound after %.1f s, Running after %.1f s",
		t.setup, submitting.Seconds(), lastBound.Sub(start).Seconds(), lastRunning.Sub(start).Seconds())
	t.profileHeap(ctx, t.workload, "heap")
	if err := t.checkDevices(jobs); err != nil {
		return result, err
	}
	if err := t.finish(ctx, jobs); err != nil {
		return result, err
	}
	if err := t.settle(ctx); err != nil {
		return result, err
	}
	after, err := t.footprint()
	if err != nil {
		return result, err
	}
	writes, err := t.printWrites(t.workload, start, len(jobs))
	return burstResult{
		runningPerSecond: float64(len(jobs)) / lastRunning.Sub(start).Seconds(),
		writesPerJob:     float64(writes.counted()) / float64(len(jobs)),
		footprint:        after.since(before),
		starting:         allRunning.since(before),
	}, err
}

func (b *bench) burst(ctx context.Context, t *testbed, r *report) error {
	result, err := t.runBurst(ctx, oneGPUJobs("burst", b.sizes.burst))
	if err != nil {
		return err
	}
	targets := struct{ rate, writes, footprint *target }{rate: atLeastTimes(1.2), writes: atMost(6)}
	if t.system.picksDevices() {
		targets.rate, targets.writes, targets.footprint = atLeastTimes(1.4), atMost(9), atMostTimes(0.5)
	}
	name := fmt.Sprintf("%d jobs at once: ", b.sizes.burst)
	t.record(r, name+"Running per second", targets.rate, result.runningPerSecond)
	t.record(r, name+"writes per job", targets.writes, result.writesPerJob)
	t.record(r, name+"controller CPU, s", targets.footprint, result.own.cpuSeconds)
	t.record(r, name+"controller peak memory, MiB", targets.footprint, result.own.peakMiB)
	t.record(r, name+"CPU with Kubernetes' controllers, s", nil, result.controllers.cpuSeconds)
	t.record(r, name+"memory with Kubernetes' controllers, MiB", nil, result.controllers.peakMiB)
	t.recordCPUUntilRunning(r, "", result.starting)
	return nil
}

// recordCPUUntilRunning shows what limits a rate, since the cores are busy until then.
func (s setup) recordCPUUntilRunning(r *report, prefix string, used footprint) {
	name, kubernetes := prefix+"CPU until the last is Running, s: ", used.controllers.cpuSeconds
	s.record(r, name+"API server and etcd", nil, used.server.cpuSeconds)
	if s.system.isGPUJob() {
		s.record(r, name+"gpujob's controller", nil, used.own.cpuSeconds)
		kubernetes -= used.own.cpuSeconds
	}
	s.record(r, name+"Kubernetes' controllers", nil, kubernetes)
	s.record(r, name+"submitters and kubelets", nil, used.self.cpuSeconds)
}
