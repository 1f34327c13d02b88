package manager

import (
	"context"
	"runtime"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"
)

func TestGCPercentGivesSmallHeapsMoreHeadroom(t *testing.T) {
	for mebibytes, want := range map[uint64]int{0: 400, 12: 400, 24: 200, 48: 100, 96: 50, 160: 30, 1 << 20: 30} {
		if got := gcPercent(mebibytes << 20); got != want {
			t.Errorf("a live heap of %d MiB gets GOGC=%d, want %d", mebibytes, got, want)
		}
	}
}

func TestTuneGCFollowsTheLiveHeapUnlessGOGCIsSet(t *testing.T) {
	const untouched = 77
	for gogc, want := range map[string]int{"": minHeadroomPercent, "77": untouched} {
		t.Setenv("GOGC", gogc)
		original := debug.SetGCPercent(untouched)
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go tuneGC(ctx)
			synctest.Wait()
			// The heap grows only after the first reading.
			cache := make([]byte, 250<<20)
			runtime.GC()
			time.Sleep(time.Second)
			runtime.KeepAlive(cache)
		})
		if got := debug.SetGCPercent(original); got != want {
			t.Errorf("with GOGC=%q the percentage is %d, want %d", gogc, got, want)
		}
	}
}
