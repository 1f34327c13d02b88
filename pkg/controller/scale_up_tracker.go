package controller

import (
	"maps"
	"sync"
	"time"

	"github.com/gpujob/gpujob/internal/scheduler"
)

// scaleUpPause is how long a job leaves the cap to others after its timeout. Autoscalers remove idle nodes within it.
const scaleUpPause = 15 * time.Minute

// scaleUpTracker times the jobs that ask for nodes. An edit does not start the time again.
type scaleUpTracker struct {
	mu   sync.Mutex
	jobs map[scheduler.JobID]scaleUp
}

type scaleUp struct {
	// attempt is the one that the nodes are for.
	attempt  int32
	deadline time.Time
	// err is why the placeholders could not be made, or empty.
	err string
}

func (s scaleUp) pausedAt(now time.Time) bool {
	return !now.Before(s.deadline) && now.Before(s.deadline.Add(scaleUpPause))
}

// record takes the deadline only from a job's first request. It reports whether the error has changed.
func (t *scaleUpTracker) record(id scheduler.JobID, s scaleUp) (changed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	old, known := t.jobs[id]
	if known {
		s.deadline = old.deadline
	} else if t.jobs == nil {
		t.jobs = map[scheduler.JobID]scaleUp{}
	}
	t.jobs[id] = s
	return s.err != old.err
}

func (t *scaleUpTracker) get(id scheduler.JobID) scaleUp {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.jobs[id]
}

func (t *scaleUpTracker) all() map[scheduler.JobID]scaleUp {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.jobs)
}

func (t *scaleUpTracker) forget(id scheduler.JobID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.jobs, id)
}
