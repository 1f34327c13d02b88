package controller

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/gpujob/gpujob/internal/scheduler"
)

const (
	// explanationRate is how many waiting jobs a second are checked with a dry run and told why they wait.
	explanationRate  = 100
	explanationBurst = 50
	// explanationTick is how often turns are handed out while jobs wait for one.
	explanationTick = 100 * time.Millisecond
)

// explanations shares a fixed rate of requests among the waiting jobs. Namespaces
// take turns, so that one team's sweep does not leave another's job without a status.
type explanations struct {
	mu   sync.Mutex
	rate *rate.Limiter
	// lines are by namespace and never empty; rota has their names, the next to be served first.
	lines map[string][]*ticket
	rota  []string
}

// ticket is a job's place in its line.
type ticket struct {
	job scheduler.JobID
	// void spares the turn of a job that has started or gone meanwhile.
	granted, void atomic.Bool
}

func newExplanations() *explanations {
	return &explanations{rate: rate.NewLimiter(explanationRate, explanationBurst), lines: map[string][]*ticket{}}
}

// turnToExplain reports whether it is the job's turn. If not, the job is queued when it is.
func (c *controller) turnToExplain(o *observation, m *memory) bool {
	if m.pace.ticket == nil {
		m.pace.ticket = &ticket{job: idOf(o.job)}
		if c.explanations.join(o.job.Namespace, m.pace.ticket, o.now) {
			c.queue.AddAfter(key{kind: explanationsKind}, explanationTick)
		}
	}
	return m.pace.ticket.granted.Load()
}

// join grants the ticket or puts it in line, and reports whether it is the only one there.
func (e *explanations) join(namespace string, t *ticket, now time.Time) (first bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if first = len(e.rota) == 0; first && e.rate.AllowN(now, 1) {
		t.granted.Store(true)
		return false
	}
	if e.lines[namespace] == nil {
		e.rota = append(e.rota, namespace)
	}
	e.lines[namespace] = append(e.lines[namespace], t)
	return first
}

// serve grants the turns that the rate allows, and returns when to do so again, or zero.
func (e *explanations) serve(now time.Time, callUp func(scheduler.JobID)) time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	for len(e.rota) > 0 {
		namespace := e.rota[0]
		line := e.lines[namespace]
		if t := line[0]; !t.void.Load() {
			if !e.rate.AllowN(now, 1) {
				return now.Add(explanationTick)
			}
			t.granted.Store(true)
			callUp(t.job)
		}
		if e.rota = e.rota[1:]; len(line) == 1 {
			delete(e.lines, namespace)
		} else {
			e.lines[namespace], e.rota = line[1:], append(e.rota, namespace)
		}
	}
	return time.Time{}
}
