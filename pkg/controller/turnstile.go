package controller

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/internal/scheduler"
)

// turnstile bounds how many jobs do something at once without blocking a
// worker: the others are parked, and cost nothing until they are called up.
type turnstile struct {
	// callUp queues a job for which a place has come free.
	callUp func(scheduler.JobID)

	mu    sync.Mutex
	lanes map[string]*lane
	// calls are the lanes that have called a job up and had no answer yet.
	calls map[scheduler.JobID][]*lane
}

// lane keeps inside + called at places or above while it has a line, so the line always moves.
type lane struct {
	name                   string
	places, inside, called int
	// line may hold jobs that have got in since; parked does not.
	line   []scheduler.JobID
	parked sets.Set[scheduler.JobID]
	// lastParked is when a job last found no place.
	lastParked time.Time
}

func newTurnstile(callUp func(scheduler.JobID)) *turnstile {
	return &turnstile{callUp: callUp, lanes: map[string]*lane{}, calls: map[scheduler.JobID][]*lane{}}
}

// namespaceShare is how many workers may be creating one namespace's pods, so
// that a webhook that hangs there leaves workers for the rest.
func (c *controller) namespaceShare() int { return max(c.options.Workers/2, 1) }

// quotaLane takes a namespace's jobs of several workers one at a time, or two could each get half of their pods.
func quotaLane(namespace string) string { return namespace + "/quota" }

// enter takes any free place, called up or not, since a job that was may be far back in the work queue.
func (t *turnstile) enter(id scheduler.JobID, name string, places int, now time.Time) (leave func(), ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.lanes[name]
	if l == nil {
		l = &lane{name: name, places: places, parked: sets.New[scheduler.JobID]()}
		t.lanes[name] = l
	}
	if at := slices.Index(t.calls[id], l); at >= 0 {
		l.called--
		if t.calls[id] = slices.Delete(t.calls[id], at, at+1); len(t.calls[id]) == 0 {
			delete(t.calls, id)
		}
	}
	if l.inside >= l.places {
		if !l.parked.Has(id) {
			l.parked.Insert(id)
			l.line, l.lastParked = append(l.line, id), now
		}
		return nil, false
	}
	l.inside++
	l.parked.Delete(id)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		l.inside--
		t.fill(l)
	}, true
}

// passOn ends every reconcile. A job that was called up and no longer wanted its place gives it to the next.
func (t *turnstile) passOn(id scheduler.JobID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	unanswered := t.calls[id]
	delete(t.calls, id)
	for _, l := range unanswered {
		l.called--
		t.fill(l)
	}
}

// fill needs the lock.
func (t *turnstile) fill(l *lane) {
	for len(l.line) > 0 && l.inside+l.called < l.places {
		next := l.line[0]
		if l.line = l.line[1:]; l.parked.Has(next) {
			l.parked.Delete(next)
			l.called++
			t.calls[next] = append(t.calls[next], l)
			t.callUp(next)
		}
	}
	if l.inside+l.called == 0 {
		delete(t.lanes, l.name)
	}
}

// backlog reports whether a job of the namespace is parked, or just was: in a sweep the line empties for moments.
func (t *turnstile) backlog(namespace string, now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc([]*lane{t.lanes[namespace], t.lanes[quotaLane(namespace)]}, func(l *lane) bool {
		return l != nil && (l.parked.Len() > 0 || now.Sub(l.lastParked) < time.Second)
	})
}
