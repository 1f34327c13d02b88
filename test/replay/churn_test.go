package main

import (
	"math/rand/v2"
	"testing"
	"time"
)

// BenchmarkChurn replays draws like those of test/bench's churn with no start-up cost, which shows
// what the order of starts alone costs. Each figure is the time to finish all, over that with no GPU idle.
func BenchmarkChurn(b *testing.B) {
	const nodes, draws = 8, 100
	for b.Loop() {
		var plain, withLimits, ofGreedy, mostBehind float64
		for seed := range uint64(draws) {
			trace := churnTrace(seed + 1)
			overIdeal := func(waits []time.Duration, err error) float64 {
				if err != nil {
					b.Fatal(err)
				}
				var end, ideal time.Duration
				for i, job := range trace {
					end, ideal = max(end, job.submitted+waits[i]+job.duration), ideal+job.duration*time.Duration(job.gpus)/(nodes*gpusPerNode)
				}
				return end.Seconds() / ideal.Seconds()
			}
			own, other := overIdeal(replay(trace, nodes, 0, nil)), overIdeal(replayTextbook(trace, nodes, 0, greedy), nil)
			plain, ofGreedy, mostBehind = plain+own, ofGreedy+other, max(mostBehind, own-other)
			withLimits += overIdeal(replay(trace, nodes, 1, nil))
		}
		b.ReportMetric(plain/draws, "gpujob")
		b.ReportMetric(withLimits/draws, "gpujob-with-exact-limits")
		b.ReportMetric(ofGreedy/draws, "greedy")
		b.ReportMetric(mostBehind, "most-behind-greedy")
	}
}

// churnTrace submits its jobs at about the rate of the benchmark's clients.
func churnTrace(seed uint64) (trace []traceJob) {
	random, sizes := rand.New(rand.NewPCG(seed, 0)), []int{1, 1, 1, 1, 1, 2, 2, 4, 4, 8}
	for n := range 400 {
		trace = append(trace, traceJob{
			submitted: time.Duration(n) * 3 * time.Millisecond, user: "bench",
			gpus: sizes[random.IntN(len(sizes))], duration: time.Duration(1000+random.IntN(2001)) * time.Millisecond,
		})
	}
	return trace
}
