package lifecycle

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Timer collects the times at which a job must be synced again even if nothing changes.
type Timer struct {
	Now time.Time
	// Next is the soonest of them, or zero.
	Next time.Time
}

// WaitsFor reports whether a time is still to come, and if so asks for a sync then.
func (t *Timer) WaitsFor(at time.Time) bool {
	if !at.After(t.Now) {
		return false
	}
	if t.Next.IsZero() || at.Before(t.Next) {
		t.Next = at
	}
	return true
}

// timestamp is a time as it will read back from the API server.
func timestamp(t time.Time) *metav1.Time { return new(metav1.NewTime(t.Truncate(time.Second))) }

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
