package manager

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Most of the heap is caches that last. Go's default lets it double between collections,
// which wastes memory in a large cluster and collects all the time in a small one.
const (
	minHeadroomBytes   = 48 << 20
	minHeadroomPercent = 30
	maxHeadroomPercent = 400
)

// tuneGC keeps GOGC at what gives the live heap that headroom, unless the admin has set it.
func tuneGC(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(live)
		debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	}, 250*time.Millisecond)
}

func gcPercent(liveBytes uint64) int {
	return int(min(max(100*minHeadroomBytes/max(liveBytes, 1), minHeadroomPercent), maxHeadroomPercent))
}
