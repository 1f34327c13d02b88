package main

import (
	"context"
	"fmt"
	"time"
)

type burstResult struct {
	boundPerSecond                float64
	writesPerJob, allWritesPerJob float64
	footprint
	// binding is the part until the last pod is bound.
	binding footprint
}

// runBurst submits one-GPU jobs that fill the cluster, and once all run, ends them.
func (t *testbed) runBurst(ctx context.Context, count int) (result burstResult, err error) {
	jobs := oneGPUJobs("burst", count)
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
	atLastBound, err := t.footprint()
	if err != nil {
		return result, err
	}
	lastRunning, err := t.await(ctx, jobs, running)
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
	writes, err := t.printWrites(t.workload, start, count)
	return burstResult{
		boundPerSecond:  float64(count) / lastBound.Sub(start).Seconds(),
		writesPerJob:    float64(writes.counted()) / float64(count),
		allWritesPerJob: float64(writes.all()) / float64(count),
		footprint:       after.since(before),
		binding:         atLastBound.since(before),
	}, err
}

func (b *bench) burst(ctx context.Context, t *testbed, r *report) error {
	result, err := t.runBurst(ctx, b.sizes.burst)
	if err != nil {
		return err
	}
	if t.system == gpujob {
		b.burstCPU = append(b.burstCPU, result.own.cpuSeconds)
	}
	name := fmt.Sprintf("%d jobs at once: ", b.sizes.burst)
	t.record(r, name+"pods bound per second", atLeastTimes(1.5), result.boundPerSecond)
	t.record(r, name+"writes per job", atMost(11), result.writesPerJob)
	t.record(r, name+"writes per job, the uncounted too", nil, result.allWritesPerJob)
	t.record(r, name+"controller CPU, s", atMostTimes(0.5), result.own.cpuSeconds)
	t.record(r, name+"controller peak memory, MiB", atMostTimes(0.5), result.own.peakMiB)
	t.record(r, name+"CPU with Kubernetes' controllers, s", nil, result.controllers.cpuSeconds)
	t.record(r, name+"memory with Kubernetes' controllers, MiB", nil, result.controllers.peakMiB)
	t.record(r, name+"API server and etcd CPU, s", nil, result.server.cpuSeconds)
	name = "CPU until the last is bound, s: "
	t.record(r, name+"API server and etcd", nil, result.binding.server.cpuSeconds)
	t.record(r, name+"controller", nil, result.binding.own.cpuSeconds)
	if t.system == gpujob {
		t.record(r, name+"Kubernetes' controllers beside it", nil, result.binding.controllers.cpuSeconds-result.binding.own.cpuSeconds)
	}
	t.record(r, name+"submitters and kubelets", nil, result.binding.self.cpuSeconds)
	return nil
}

// large is a burst of ten times the size, against the table's bursts or else one of its own.
func (b *bench) large(ctx context.Context, run int, r *report) error {
	if len(b.burstCPU) == 0 {
		if err := b.onCluster(ctx, setup{"burst", run, gpujob, nodesFor(b.sizes.burst)}, func(ctx context.Context, t *testbed) error {
			return b.burst(ctx, t, &report{})
		}); err != nil {
			return err
		}
	}
	return b.onCluster(ctx, setup{"large", run, gpujob, nodesFor(b.sizes.large)}, func(ctx context.Context, t *testbed) error {
		result, err := t.runBurst(ctx, b.sizes.large)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("%d jobs on %d nodes: ", b.sizes.large, t.nodes)
		t.compare(r, name+fmt.Sprintf("controller CPU per job, ms, against %d jobs", b.sizes.burst), atMostTimes(1.5),
			1000*result.own.cpuSeconds/float64(b.sizes.large), 1000*median(b.burstCPU)/float64(b.sizes.burst))
		t.record(r, name+"pods bound per second", nil, result.boundPerSecond)
		t.record(r, name+"writes per job", nil, result.writesPerJob)
		t.record(r, name+"controller peak memory, MiB", nil, result.own.peakMiB)
		return nil
	})
}
