package scheduler

import (
	"cmp"
	"slices"
	"time"
)

// waiter is the part of a job that exists from Enqueue to Dequeue.
type waiter struct {
	spec  Job
	shape *shape
	// arrival orders jobs created within one second, which is all that the API records.
	arrival uint64
	// turn, unless 0, puts the job ahead of all others of its priority, whatever their share.
	turn       uint64
	considered bool

	// A job has a grant or stands in a line.
	grant *grant
	line  *line
	links treeLinks

	// promise is what the job's reservation remembers from pass to pass.
	promise   *promise
	told      *telling
	inBacklog bool
}

// lineKey is all that makes jobs alike to a pass, but for age and the length of their limits.
type lineKey struct {
	shape      *shape
	namespace  string
	priority   int32
	mayPreempt bool
	limited    bool
	// solo is set for a job that is like no other: one that is edited or has a turn.
	solo *job
}

// line is waiting jobs that are alike, oldest first. If the first does not fit,
// none does, so a pass need not look at the rest.
type line struct {
	lineKey
	account *namespace
	index   int
	jobs    ageTree
	// standing is as of the last pass, and excuse is what its deep jobs were told of it.
	standing standing
	excuse   Wait
	// hopeless is the last pass in which no eviction could make room.
	hopeless uint64
}

// standing is what kind of thing a line waits for.
type standing uint8

const (
	unjudged standing = iota
	contending
	overQuota
	impossible
)

// Enqueue adds a waiting job or updates it. If it has a grant and its Demand has
// changed, the next pass tries it first, with that room as its own.
func (s *Scheduler) Enqueue(in Job) {
	j := s.job(jobKey{id: in.ID})
	sh := s.acquire(in.Demand)
	if j.waiter == nil {
		j.waiter = &waiter{spec: in, shape: sh, arrival: s.nextSerial()}
		j.namespace = in.Namespace
		if in.HadTurn {
			j.turn = s.nextSerial()
		}
		s.arrived = append(s.arrived, j)
		s.requeue(j)
		return
	}
	old, oldShape := j.spec, j.shape
	if sh == oldShape && old.Priority == in.Priority && old.MayPreempt == in.MayPreempt && old.Limit > 0 == (in.Limit > 0) && old.Created.Equal(in.Created) {
		s.release(sh)
		s.relimit(j, in.Limit)
		return
	}
	s.leaveLine(j)
	j.spec, j.shape = in, sh
	s.release(oldShape)
	if sh != oldShape {
		j.promise, j.told, j.considered = nil, nil, false
	}
	if sh.total() > oldShape.total() || old.Priority != in.Priority {
		// A turn earned by a small job, or at another priority, is no pass for this one.
		j.turn = 0
	}
	if j.grant != nil {
		s.amend(j)
		return
	}
	s.arrived = append(s.arrived, j)
	s.requeue(j)
}

// relimit notifies nobody: what is left of a running job's limit differs each
// time that it is enqueued, and a notice would have it enqueued again.
func (s *Scheduler) relimit(j *job, limit time.Duration) {
	if j.line == nil || limit == j.spec.Limit {
		j.spec.Limit = limit
		return
	}
	j.line.jobs.remove(j)
	j.spec.Limit = limit
	j.line.jobs.insert(j)
	s.dirty = s.dirty || len(s.reservations) > 0
}

// Dequeue forgets a waiting job and frees its grant. Its holds stay.
func (s *Scheduler) Dequeue(id JobID) {
	j := s.waiting(id)
	if j == nil {
		return
	}
	w := j.waiter
	if j.line != nil {
		s.leaveLine(j)
		s.wake()
	}
	s.revoke(j)
	j.waiter = nil
	s.release(w.shape)
	s.settle(j)
	s.retryRestored()
}

func (s *Scheduler) waiting(id JobID) *job {
	if j := s.jobs[jobKey{id: id}]; j != nil && j.waiter != nil {
		return j
	}
	return nil
}

// requeue puts a job that has no grant in the line where it belongs.
func (s *Scheduler) requeue(j *job) {
	if j.grant != nil {
		return
	}
	key := lineKey{shape: j.shape, namespace: j.spec.Namespace, priority: j.spec.Priority, mayPreempt: j.spec.MayPreempt, limited: j.spec.Limit > 0}
	if j.turn != 0 || j.edited() {
		key.solo = j
	}
	if j.line != nil && j.line.lineKey == key {
		return
	}
	from := j.line
	s.leaveLine(j)
	l := s.lineOf[key]
	if l == nil {
		l = &line{lineKey: key, account: s.namespace(key.namespace), index: len(s.lines)}
		s.lineOf[key], s.lines = l, append(s.lines, l)
		l.account.lines++
		// Gains go unrecorded while nothing waits.
		l.shape.stuck = 0
		if l.mayPreempt {
			s.preemptors++
		}
	}
	if from != nil && l.standing == unjudged {
		l.standing, l.excuse = from.standing, from.excuse
	} else if from != nil && l.excuse != from.excuse {
		s.notify(j)
	}
	l.jobs.insert(j)
	l.account.wanted += l.shape.total()
	j.line, s.dirty = l, true
}

func (s *Scheduler) leaveLine(j *job) {
	l := j.line
	if l == nil {
		return
	}
	l.jobs.remove(j)
	l.account.wanted -= l.shape.total()
	j.line = nil
	if l.jobs.root != nil {
		return
	}
	last := len(s.lines) - 1
	s.lines[l.index], s.lines[last].index = s.lines[last], l.index
	s.lines = slices.Delete(s.lines, last, last+1)
	delete(s.lineOf, l.lineKey)
	l.account.lines--
	s.dropIfIdle(l.account)
	if l.mayPreempt {
		s.preemptors--
	}
}

func compareAge(a, b *job) int {
	return cmp.Or(a.spec.Created.Compare(b.spec.Created), cmp.Compare(a.arrival, b.arrival))
}

// entry is a job's place in the order of the queue.
type entry struct {
	job *job
	// share is what its namespace held when the entry was made.
	share int
}

func entryOf(j *job) entry { return entry{j, j.line.account.used} }

// Compare is the queue's order: priority, a kept turn, fair share, age.
func (a entry) Compare(b entry) int {
	if a.job.spec.Priority != b.job.spec.Priority {
		return cmp.Compare(b.job.spec.Priority, a.job.spec.Priority)
	}
	if a.job.turn != b.job.turn {
		// No turn wraps round to the last.
		return cmp.Compare(a.job.turn-1, b.job.turn-1)
	}
	if a.share != b.share {
		return cmp.Compare(a.share, b.share)
	}
	return compareAge(a.job, b.job)
}

// standingOf judges a job that has no grant.
func (s *Scheduler) standingOf(j *job, account *namespace) standing {
	switch {
	case !s.couldFit(j.shape):
		return impossible
	case !account.allows(j.growth()):
		return overQuota
	}
	return contending
}
