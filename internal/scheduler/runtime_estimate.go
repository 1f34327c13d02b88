package scheduler

import (
	"math/bits"
	"slices"
	"time"
)

// samplesPerSize is how many run times are kept for each size of job.
const samplesPerSize = 100

// runtimeEstimates holds the run times of recent jobs, by the power of two of their GPUs.
type runtimeEstimates [14]runtimeSamples

type runtimeSamples struct{ recent, sorted []time.Duration }

func (e *runtimeEstimates) of(gpus int) *runtimeSamples {
	return &e[min(bits.Len(uint(max(gpus, 1)-1)), len(e)-1)]
}

func (e *runtimeEstimates) record(gpus int, ran time.Duration) {
	s, ran := e.of(gpus), max(ran, 0)
	if len(s.recent) == samplesPerSize {
		oldest, _ := slices.BinarySearch(s.sorted, s.recent[0])
		s.sorted = slices.Delete(s.sorted, oldest, oldest+1)
		s.recent = slices.Delete(s.recent, 0, 1)
	}
	at, _ := slices.BinarySearch(s.sorted, ran)
	s.recent, s.sorted = append(s.recent, ran), slices.Insert(s.sorted, at, ran)
}

// total estimates how long a waiting job will run: no longer than three in four like it did.
func (e *runtimeEstimates) total(gpus int) (time.Duration, bool) {
	sorted := e.of(gpus).sorted
	if len(sorted) == 0 {
		return 0, false
	}
	return sorted[len(sorted)*3/4], true
}

// remaining estimates how much longer a job will run: as long as the median of
// those like it that got this far. Finished jobs are the shorter ones, so the
// estimate is at least as long again as it has run.
func (e *runtimeEstimates) remaining(gpus int, ran time.Duration) time.Duration {
	sorted, estimate := e.of(gpus).sorted, max(ran, time.Second)
	if passed, _ := slices.BinarySearch(sorted, ran+1); passed < len(sorted) {
		estimate = max(estimate, sorted[(passed+len(sorted))/2]-ran)
	}
	return estimate
}
