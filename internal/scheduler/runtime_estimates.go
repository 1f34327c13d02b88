package scheduler

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"time"
)

const (
	samplesPerSize = 100
	samplesPerUser = 20
	// maxUserSampleSets bounds memory. Those that have gone longest without a sample are dropped.
	maxUserSampleSets = 1000
)

// RunTimes are those of the last finished jobs of about one size.
type RunTimes struct {
	// Owner is zero for everybody's jobs.
	Owner Owner `json:"owner,omitzero"`
	// GPUs is the power of two that their sizes round up to, or 0 for jobs without GPUs.
	GPUs int `json:"gpus"`
	// Seconds has the oldest first.
	Seconds []float32 `json:"seconds"`
}

type sampleKey struct {
	owner Owner
	gpus  int
}

func sampleKeyOf(owner Owner, gpus int) sampleKey {
	if gpus <= 0 {
		return sampleKey{owner, 0}
	}
	return sampleKey{owner, 1 << bits.Len(uint(gpus-1))}
}

// runtimeEstimates holds the run times of recent jobs by size, for everybody and for each user.
type runtimeEstimates struct {
	samples map[sampleKey]*runtimeSamples
	serial  uint64
}

type runtimeSamples struct {
	recent, sorted []time.Duration
	// serial is that of the latest sample.
	serial uint64
}

// of returns the sorted run times that say most about a job: its user's own, if there are any.
func (e *runtimeEstimates) of(owner Owner, gpus int) []time.Duration {
	if own := e.samples[sampleKeyOf(owner, gpus)]; own != nil {
		return own.sorted
	}
	if all := e.samples[sampleKeyOf(Owner{}, gpus)]; all != nil {
		return all.sorted
	}
	return nil
}

func (e *runtimeEstimates) record(owner Owner, gpus int, ran time.Duration) {
	e.add(sampleKeyOf(Owner{}, gpus), ran)
	if owner.User != "" {
		e.add(sampleKeyOf(owner, gpus), ran)
	}
}

func (e *runtimeEstimates) add(key sampleKey, ran time.Duration) {
	if e.samples[key] == nil {
		if len(e.samples) >= maxUserSampleSets {
			delete(e.samples, slices.MaxFunc(slices.Collect(maps.Keys(e.samples)), e.compareWorth))
		}
		e.samples[key] = &runtimeSamples{}
	}
	s, most, ran := e.samples[key], samplesPerUser, max(ran, 0)
	if key.owner == (Owner{}) {
		most = samplesPerSize
	}
	if len(s.recent) == most {
		oldest, _ := slices.BinarySearch(s.sorted, s.recent[0])
		s.sorted = slices.Delete(s.sorted, oldest, oldest+1)
		s.recent = slices.Delete(s.recent, 0, 1)
	}
	e.serial++
	at, _ := slices.BinarySearch(s.sorted, ran)
	s.recent, s.sorted, s.serial = append(s.recent, ran), slices.Insert(s.sorted, at, ran), e.serial
}

// compareWorth puts everybody's samples first, and then the freshest.
func (e *runtimeEstimates) compareWorth(a, b sampleKey) int {
	return cmp.Or(falseFirst(a.owner != Owner{}, b.owner != Owner{}), cmp.Compare(e.samples[b].serial, e.samples[a].serial))
}

// total estimates how long a waiting job will run: no longer than three in four like it did.
func (e *runtimeEstimates) total(owner Owner, gpus int) (time.Duration, bool) {
	sorted := e.of(owner, gpus)
	if len(sorted) == 0 {
		return 0, false
	}
	return sorted[len(sorted)*3/4], true
}

// remaining estimates how much longer a job will run: as long as the median of
// those like it that got this far. Finished jobs are the shorter ones, so the
// estimate is at least as long again as it has run.
func (e *runtimeEstimates) remaining(owner Owner, gpus int, ran time.Duration) time.Duration {
	sorted, estimate := e.of(owner, gpus), max(ran, time.Second)
	if passed, _ := slices.BinarySearch(sorted, ran+1); passed < len(sorted) {
		estimate = max(estimate, sorted[(passed+len(sorted))/2]-ran)
	}
	return estimate
}

// RunTimes returns what estimates rest on, the most useful first.
func (s *Scheduler) RunTimes() (all []RunTimes) {
	for _, key := range slices.SortedFunc(maps.Keys(s.runtimes.samples), s.runtimes.compareWorth) {
		times := RunTimes{Owner: key.owner, GPUs: key.gpus}
		for _, ran := range s.runtimes.samples[key].recent {
			times.Seconds = append(times.Seconds, float32(ran.Round(time.Millisecond).Seconds()))
		}
		all = append(all, times)
	}
	return all
}

// AddRunTimes takes what an earlier scheduler's RunTimes returned.
func (s *Scheduler) AddRunTimes(all []RunTimes) {
	for _, times := range slices.Backward(all) {
		for _, seconds := range times.Seconds {
			s.runtimes.add(sampleKeyOf(times.Owner, times.GPUs), time.Duration(float64(seconds)*float64(time.Second)))
		}
	}
}
