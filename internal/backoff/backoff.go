// Package backoff gives delays that double. They follow from a count alone, so a count in a status restores them.
package backoff

import "time"

// Delay returns first for n = 1, twice that for n = 2, and so on up to limit.
func Delay(first time.Duration, n int, limit time.Duration) time.Duration {
	return min(first<<min(max(n-1, 0), 20), limit)
}
