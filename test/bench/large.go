package main

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

const (
	largeTeams    = 20
	nodesPerRack  = 32
	racksPerSpine = 8
)

// large is a burst of ten times the size, from many teams and on racks. The machine's speed
// drifts while it runs, so it is measured against the mean of the table's burst just before it and just after.
func (b *bench) large(ctx context.Context, run int, r *report) error {
	var before, result, after burstResult
	small := func(workload string, into *burstResult) error {
		return b.onCluster(ctx, setup{workload, run, exclusive, nodesFor(b.sizes.burst)}, func(ctx context.Context, t *testbed) (err error) {
			*into, err = t.runBurst(ctx, oneGPUJobs("burst", b.sizes.burst))
			return err
		})
	}
	if err := small("before-large", &before); err != nil {
		return err
	}
	nodes := nodesInRacks(nodesFor(b.sizes.large))
	s := setup{"large", run, exclusive, len(nodes)}
	if err := b.onNodes(ctx, s, nodes, func(ctx context.Context, t *testbed) (err error) {
		result, err = t.runBurstOfTeams(ctx, oneGPUJobs("large", b.sizes.large))
		return err
	}); err != nil {
		return err
	}
	if err := small("after-large", &after); err != nil {
		return err
	}

	name, against := fmt.Sprintf("%d jobs on %d nodes: ", b.sizes.large, len(nodes)), fmt.Sprintf(", against %d jobs", b.sizes.burst)
	s.compare(r, name+"Running per second"+against, atLeastTimes(0.8), result.runningPerSecond, (before.runningPerSecond+after.runningPerSecond)/2)
	s.compare(r, name+"controller CPU per job, ms"+against, atMostTimes(1.5),
		1000*result.own.cpuSeconds/float64(b.sizes.large), 1000*(before.own.cpuSeconds+after.own.cpuSeconds)/float64(2*b.sizes.burst))
	s.record(r, name+"writes per job", nil, result.writesPerJob)
	s.record(r, name+"controller peak memory, MiB", atMost(400), result.own.peakMiB)
	s.recordCPUUntilRunning(r, name, result.starting)
	return nil
}

func nodesInRacks(count int) []localcluster.NodeSpec {
	nodes := exclusive.nodes(count)
	for n := range nodes {
		nodes[n].Labels = map[string]string{
			"network.topology.nvidia.com/leaf":  fmt.Sprint("rack-", n/nodesPerRack),
			"network.topology.nvidia.com/spine": fmt.Sprint("spine-", n/nodesPerRack/racksPerSpine),
		}
	}
	return nodes
}

// runBurstOfTeams deals the jobs out to teams whose guarantees they just fill.
func (t *testbed) runBurstOfTeams(ctx context.Context, jobs []job) (burstResult, error) {
	for n := range largeTeams {
		if err := t.addTeam(ctx, teamName(n), len(jobs)/largeTeams); err != nil {
			return burstResult{}, err
		}
	}
	for n := range jobs {
		jobs[n].team = teamName(n % largeTeams)
	}
	return t.runBurst(ctx, jobs)
}

// teamName begins like the benchmark's namespace, so that the team's writes are counted.
func teamName(n int) string { return fmt.Sprintf("%s-team-%02d", namespace, n) }

func (t *testbed) addTeam(ctx context.Context, name string, guaranteedGPUs int) error {
	if err := t.cluster.CreateNamespace(ctx, name, nil); err != nil {
		return err
	}
	_, err := t.cluster.Jobs.GPUJobV1alpha1().GPUQuotas(name).Create(ctx, &v1alpha1.GPUQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "default"},
		Spec:       v1alpha1.GPUQuotaSpec{Guaranteed: []v1alpha1.Guarantee{{GPUs: int32(guaranteedGPUs)}}},
	}, metav1.CreateOptions{})
	return err
}
