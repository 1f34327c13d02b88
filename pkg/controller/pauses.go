package controller

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// pauses has the time until which each key is paused. A new leader starts with none.
type pauses[K comparable] struct {
	mu   sync.Mutex
	ends map[K]time.Time
}

func (p *pauses[K]) add(key K, end time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ends == nil {
		p.ends = map[K]time.Time{}
	}
	p.ends[key] = end
}

// endOf may be in the past, or zero.
func (p *pauses[K]) endOf(key K) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ends[key]
}

// current forgets the pauses that are over. It also returns when the first of the rest ends, or zero.
func (p *pauses[K]) current(now time.Time) (keys sets.Set[K], firstEnd time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if maps.DeleteFunc(p.ends, func(_ K, end time.Time) bool { return !end.After(now) }); len(p.ends) == 0 {
		return nil, time.Time{}
	}
	return sets.KeySet(p.ends), slices.MinFunc(slices.Collect(maps.Values(p.ends)), time.Time.Compare)
}
