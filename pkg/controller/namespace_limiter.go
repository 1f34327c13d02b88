package controller

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// purpose is a kind of request that each namespace has its own slots for.
type purpose int

const (
	launchPods purpose = iota
	launchUnderQuota
	dryRunWaiting
	dryRunUrgent
	writeWaitingStatus
	readLogs
)

// namespaceLimiter bounds how many of a namespace's keys make one kind of request at
// once. It blocks no worker: a key that finds no slot is queued again when it has been given one.
type namespaceLimiter struct {
	enqueue func(key)

	mu    sync.Mutex
	pools map[poolKey]*slotPool
	// held has the slots of each key, until its next sync ends.
	held map[key][]poolKey
}

type poolKey struct {
	namespace string
	purpose   purpose
}

// slotPool has no free slot while any key waits.
type slotPool struct {
	inUse int
	// waiting and isWaiting have the same keys.
	waiting   []key
	isWaiting sets.Set[key]
}

func newNamespaceLimiter(enqueue func(key)) *namespaceLimiter {
	return &namespaceLimiter{enqueue: enqueue, pools: map[poolKey]*slotPool{}, held: map[key][]poolKey{}}
}

func (l *namespaceLimiter) acquire(k key, p purpose, slots int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	id := poolKey{k.namespace, p}
	if slices.Contains(l.held[k], id) {
		return true
	}
	pool := l.pools[id]
	if pool == nil {
		pool = &slotPool{isWaiting: sets.New[key]()}
		l.pools[id] = pool
	}
	if pool.inUse < slots {
		pool.inUse++
		l.held[k] = append(l.held[k], id)
		return true
	}
	if !pool.isWaiting.Has(k) {
		pool.isWaiting.Insert(k)
		pool.waiting = append(pool.waiting, k)
	}
	return false
}

// release is called after every sync. It hands the key's slots to those that have waited longest, whether or not it used them.
func (l *namespaceLimiter) release(k key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.held[k]
	delete(l.held, k)
	for _, id := range held {
		pool := l.pools[id]
		if len(pool.waiting) > 0 {
			next := pool.waiting[0]
			pool.waiting = pool.waiting[1:]
			pool.isWaiting.Delete(next)
			l.held[next] = append(l.held[next], id)
			l.enqueue(next)
		} else if pool.inUse--; pool.inUse == 0 {
			delete(l.pools, id)
		}
	}
}
