package controller

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// A key that waits has no timer, so one that is never given a slot would wait for ever.
func TestEveryWaitingKeyGetsASlotThoughOthersStopWantingOne(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var queue []string
		enqueue := func(k key) {
			if !slices.Contains(queue, k.name) {
				queue = append(queue, k.name)
			}
		}
		limiter, slots := newNamespaceLimiter(enqueue), 1+random.IntN(4)
		wanting, running := map[string]bool{}, map[string]bool{}
		for n := range 40 {
			wanting[fmt.Sprint(n)] = true
			enqueue(key{name: fmt.Sprint(n)})
		}

		for len(queue)+len(running) > 0 {
			if len(queue) == 0 || len(running) > 0 && random.IntN(3) == 0 {
				name := slices.Sorted(maps.Keys(running))[random.IntN(len(running))]
				limiter.release(key{name: name})
				delete(running, name)
				continue
			}
			switch other := fmt.Sprint(random.IntN(40)); random.IntN(10) {
			case 0:
				delete(wanting, other) // It was suspended or deleted, say.
			case 1:
				enqueue(key{name: other})
			}
			name := queue[0]
			if queue = queue[1:]; running[name] {
				continue
			}
			if !wanting[name] || !limiter.acquire(key{name: name}, launchPods, slots) {
				limiter.release(key{name: name})
				continue
			}
			delete(wanting, name)
			if running[name] = true; len(running) > slots {
				t.Fatalf("seed %d: %d keys run, with %d slots", seed, len(running), slots)
			}
		}
		if len(wanting)+len(limiter.pools)+len(limiter.held) > 0 {
			t.Fatalf("seed %d: at rest with %v wanting a slot, pools %v and slots %v", seed, wanting, limiter.pools, limiter.held)
		}
	}
}

func TestASlotThatComesFreeGoesToOneKeyInOrder(t *testing.T) {
	var queued []string
	limiter := newNamespaceLimiter(func(k key) { queued = append(queued, k.name) })
	for _, name := range []string{"first", "second", "third", "fourth"} {
		limiter.acquire(key{name: name}, launchPods, 1)
	}
	if !limiter.acquire(key{namespace: "other"}, launchPods, 1) || !limiter.acquire(key{name: "fifth"}, dryRunWaiting, 1) {
		t.Error("another namespace, or another purpose, has no slot")
	}
	limiter.release(key{name: "first"})
	limiter.release(key{name: "second"})
	if want := []string{"second", "third"}; !slices.Equal(queued, want) {
		t.Errorf("queued %v, want %v", queued, want)
	}
}
