package usage

import (
	"maps"
	"slices"
	"time"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const maxRecentUseBytes, maxRunTimesBytes = 150_000, 150_000

// FairShare is what the scheduler has learnt, as of a time.
type FairShare struct {
	Time            time.Time             `json:"time"`
	HalfLifeSeconds float64               `json:"halfLifeSeconds"`
	RecentUse       []scheduler.RecentUse `json:"recentUse,omitempty"`
	RunTimes        []scheduler.RunTimes  `json:"runTimes,omitempty"`
}

// NewFairShare keeps as much of the start of each list as a month has room for.
func NewFairShare(now time.Time, halfLife time.Duration, use []scheduler.RecentUse, runTimes []scheduler.RunTimes) FairShare {
	return FairShare{now.Truncate(time.Second).UTC(), halfLife.Seconds(), firstWithin(use, maxRecentUseBytes), firstWithin(runTimes, maxRunTimesBytes)}
}

func firstWithin[T any](items []T, bytes int) []T {
	for i, item := range items {
		if bytes -= sizeOf(item) + len(","); bytes < 0 {
			return items[:i]
		}
	}
	return items
}

// LatestFairShare takes what Load returned. It is zero if that is nothing.
func LatestFairShare(stored []*Month) FairShare {
	if len(stored) == 0 {
		return FairShare{}
	}
	return stored[len(stored)-1].FairShare
}

// HalfLife is the controller's, or the default if that is not known.
func (f FairShare) HalfLife() time.Duration {
	if f.HalfLifeSeconds <= 0 {
		return scheduler.DefaultUsageHalfLife
	}
	return time.Duration(f.HalfLifeSeconds * float64(time.Second))
}

// RecentUseAt adds what the jobs' statuses show to have been used since.
func (f FairShare) RecentUseAt(now time.Time, halfLife time.Duration, jobs []*v1alpha1.GPUJob) (uses []scheduler.RecentUse) {
	byOwner := map[scheduler.Owner]float64{}
	add := func(owner scheduler.Owner, gpuSeconds float64, from, to time.Time) {
		byOwner[owner] += gpuSeconds * scheduler.Decay(halfLife, to.Sub(from), max(now.Sub(to), 0))
	}
	for _, use := range f.RecentUse {
		add(use.Owner, use.GPUSeconds, f.Time, f.Time)
	}
	for _, job := range jobs {
		for _, a := range attemptsOf(job, now) {
			if since := a.GPUSeconds - a.before(job, f.Time); since > 0 && (job.DeletionTimestamp == nil || a.Reason != "") {
				add(scheduler.Owner{Namespace: a.Namespace, User: a.User}, float64(since), later(a.Start, f.Time), a.End)
			}
		}
	}
	for _, owner := range slices.SortedFunc(maps.Keys(byOwner), scheduler.Owner.Compare) {
		uses = append(uses, scheduler.RecentUse{Owner: owner, GPUSeconds: byOwner[owner]})
	}
	return uses
}
