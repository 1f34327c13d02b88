package scheduler

import (
	"math"
	"time"
)

// instant is a time in nanoseconds since the epoch. Unlike time.Time it has values that sort before and after all others.
type instant int64

const (
	// already is when free room becomes free, and shortly when the room of a stopping job does.
	already instant = math.MinInt64
	shortly         = already + 1
	never   instant = math.MaxInt64
)

func instantOf(t time.Time) instant { return instant(t.UnixNano()) }

func (t instant) time() time.Time { return time.Unix(0, int64(t)).UTC() }

// add saturates just short of never, and ignores a negative duration.
func (t instant) add(d time.Duration) instant {
	if sum := t + instant(max(d, 0)); sum >= t {
		return min(sum, never-1)
	}
	return never - 1
}

// since is never negative.
func (t instant) since(start instant) time.Duration {
	if t <= start {
		return 0
	}
	return time.Duration(t - start)
}
