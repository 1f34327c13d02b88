package controller

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gpujob/gpujob/internal/scheduler"
)

// Parked jobs have no timer, so one that is never called up would wait for ever.
func TestEveryParkedJobIsCalledUpThoughOthersLeaveTheLineOrJumpIt(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var queue []scheduler.JobID
		enqueue := func(id scheduler.JobID) {
			if !slices.Contains(queue, id) {
				queue = append(queue, id)
			}
		}
		gate, places := newTurnstile(enqueue), 1+random.IntN(4)
		waiting, inside := map[scheduler.JobID]bool{}, map[scheduler.JobID]func(){}
		for n := range 40 {
			id := scheduler.JobID(fmt.Sprint(n))
			waiting[id] = true
			enqueue(id)
		}

		for len(queue)+len(inside) > 0 {
			if len(queue) == 0 || len(inside) > 0 && random.IntN(3) == 0 {
				id := slices.Sorted(maps.Keys(inside))[random.IntN(len(inside))]
				inside[id]()
				gate.passOn(id)
				delete(inside, id)
				continue
			}
			switch other := scheduler.JobID(fmt.Sprint(random.IntN(40))); random.IntN(10) {
			case 0:
				delete(waiting, other) // suspended or deleted, say
			case 1:
				enqueue(other) // by some event
			}
			id := queue[0]
			if queue = queue[1:]; inside[id] != nil {
				continue
			}
			if waiting[id] {
				if leave, ok := gate.enter(id, "lane", places, time.Time{}); ok {
					inside[id] = leave
					delete(waiting, id)
					if len(inside) > places {
						t.Fatalf("seed %d: %d jobs are inside, with %d places", seed, len(inside), places)
					}
					continue
				}
			}
			gate.passOn(id)
		}
		if len(waiting)+len(gate.lanes)+len(gate.calls) > 0 {
			t.Fatalf("seed %d: at rest with jobs waiting %v, lanes %v and calls %v", seed, waiting, gate.lanes, gate.calls)
		}
	}
}

func TestAPlaceThatComesFreeCallsUpOneJobInOrder(t *testing.T) {
	var called []scheduler.JobID
	gate := newTurnstile(func(id scheduler.JobID) { called = append(called, id) })
	leave, _ := gate.enter("first", "lane", 1, time.Time{})
	for _, id := range []scheduler.JobID{"second", "third", "fourth"} {
		gate.enter(id, "lane", 1, time.Time{})
	}
	leave()
	gate.passOn("second")
	if want := []scheduler.JobID{"second", "third"}; !slices.Equal(called, want) {
		t.Errorf("called up %v, want %v", called, want)
	}
}
