package launch

import (
	"errors"
	"time"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/backoff"
	"github.com/gpujob/gpujob/internal/podset"
)

const (
	// A launch is given up once it has got no further for both progressTimeout and minTries.
	progressTimeout = 30 * time.Second
	minTries        = 3
)

// failures counts the errors since a launch last got further than ever before.
type failures struct {
	count  int
	since  time.Time
	writes int
	last   error
}

// Failed records an error of Allocate, and reports whether to try again. If so, after is
// how soon, or zero for the work queue's own backoff.
func (l *Launch) Failed(err error, now time.Time) (retry bool, after time.Duration) {
	f := &l.failures
	if writes := l.writesDone(); f.count == 0 || writes > f.writes {
		*f = failures{since: now, writes: writes}
	}
	f.count, f.last = f.count+1, err
	switch {
	case f.count >= minTries && now.Sub(f.since) > progressTimeout:
		return false, 0
	case apiclient.IsOverQuota(err):
		// The scheduler has counted the quota as free, and Kubernetes releases it late.
		return true, backoff.Delay(50*time.Millisecond, f.count, time.Second)
	}
	return !apiclient.IsRefused(err) && !errors.Is(err, errNameTaken), 0
}

// LastError is nil until Failed has been called.
func (l *Launch) LastError() error { return l.failures.last }

func (l *Launch) writesDone() (writes int) {
	for rank, pod := range l.Pods {
		switch claim := l.Claims[rank]; {
		case pod == nil:
		case claim == nil:
			writes++
		case !podset.Serves(claim, pod):
			writes += 2
		default:
			writes += 3
		}
	}
	return writes
}
