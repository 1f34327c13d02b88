package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/fvbommel/sortorder"
)

// QueueKey is all that decides a job's place in the queue. Every part of it follows from
// what is stored in the cluster, so the order survives a restart and the CLI can show it.
type QueueKey struct {
	// Guaranteed is set if the job fits what is left of its team's guarantee.
	Guaranteed bool
	Priority   int32
	// Turn is when the job was fixed ahead of the others of its priority, or zero.
	Turn            time.Time
	Share           FairShare
	Created         time.Time
	Namespace, Name string
}

// FairShare is what a job's team and user have had. Less comes first.
type FairShare struct {
	// TeamUse is the team's recent use over its weight.
	TeamUse float64
	// TeamGPUs is what the team holds. It decides between teams that have used nothing yet.
	TeamGPUs int
	UserUse  float64
}

func (a FairShare) compare(b FairShare) int {
	return cmp.Or(cmp.Compare(a.TeamUse, b.TeamUse), cmp.Compare(a.TeamGPUs, b.TeamGPUs), cmp.Compare(a.UserUse, b.UserUse))
}

func shareOf(ns *namespace, user *useTracker) FairShare {
	return FairShare{user.team.use() / ns.team.Weight(), ns.gpus, user.use()}
}

// Compare is negative if a comes first: by guarantee, priority, turn, fair share and age.
// The API server records age in seconds, so names break ties, with sweep-2 before sweep-10.
func (a QueueKey) Compare(b QueueKey) int {
	order := cmp.Or(
		falseFirst(!a.Guaranteed, !b.Guaranteed),
		cmp.Compare(b.Priority, a.Priority),
		falseFirst(a.Turn.IsZero(), b.Turn.IsZero()),
		a.Turn.Compare(b.Turn),
		a.Share.compare(b.Share),
		a.Created.Compare(b.Created),
	)
	if order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), sortorder.NaturalCompare(a.Name, b.Name))
}

// queueEntry is a job's place in the queue at one moment. subQueue is nil for a job with a grant.
type queueEntry struct {
	job      *job
	key      QueueKey
	subQueue *subQueue
}

func (j *job) queuedBy() (*namespace, *useTracker) {
	if q := j.subQueue; q != nil {
		return q.ns, q.user
	}
	return j.chargedTo, j.useEntry.tracker
}

func compareInQueue(a, b *job) int {
	first, second := a.entry(), b.entry()
	first.key.Share, second.key.Share = shareOf(a.queuedBy()), shareOf(b.queuedBy())
	return first.Compare(second)
}

// entry leaves out fair share.
func (j *job) entry() queueEntry {
	e := j.fixedEntry()
	if e.key.Guaranteed = j.guaranteed; j.subQueue != nil {
		e.key.Guaranteed = j.subQueue.guaranteed
	}
	return e
}

// fixedEntry has only what cannot change while the job is in a sub-queue.
func (j *job) fixedEntry() queueEntry {
	spec := &j.spec
	return queueEntry{j, QueueKey{Priority: spec.Priority, Turn: j.turn, Created: spec.Created, Namespace: spec.Namespace, Name: spec.Name}, j.subQueue}
}

// Compare goes by ID last, for a job that was deleted and made again within a second.
func (e queueEntry) Compare(other queueEntry) int {
	if order := e.key.Compare(other.key); order != 0 {
		return order
	}
	return cmp.Compare(e.job.key.id, other.job.key.id)
}

func (s *Scheduler) Turn(id JobID) time.Time {
	if j := s.queuedJob(id); j != nil {
		return j.turn
	}
	return time.Time{}
}

// keepTurn puts the job ahead of later jobs of its priority, regardless of fair share.
// No two turns are equal, even in the whole microseconds that a status stores.
func (s *Scheduler) keepTurn(j *job) {
	if !j.turn.IsZero() {
		return
	}
	s.lastTurn = max(s.now-s.now%instant(time.Microsecond), s.lastTurn.add(time.Microsecond))
	kinds, former := j.class.kinds, j.subQueue
	s.leaveSubQueue(j)
	j.turn = s.lastTurn.time()
	s.updateJob(j)
	if j.restrictTo(kinds); j.waiting() {
		j.subQueue.guaranteed = former.guaranteed
	}
	s.notify(j)
}

// notePassedOver follows a grant to a job from this sub-queue. It finds the oldest larger job that a teammate has waiting.
// Fair share alone would put that behind other users' small jobs for as long as they keep coming.
func (s *Scheduler) notePassedOver(j *job, from *subQueue) {
	if from.user.team.refs < 2 {
		return
	}
	oldest := j
	for _, q := range s.subQueues {
		if q.ns == from.ns && q.user != from.user && q.key.priority == from.key.priority && q.guaranteed == from.guaranteed &&
			q.class.totalGPUs() > j.class.totalGPUs() && q.first.spec.Created.Before(oldest.spec.Created) && q.fitError == nil {
			oldest = q.first
		}
	}
	if oldest != j {
		s.passedOver = append(s.passedOver, oldest)
	}
}

// protectPassedOver gives those jobs a turn, unless the same pass went on to start them.
func (p *pass) protectPassedOver() {
	for _, j := range p.passedOver {
		// A turn counts between teams too, so it waits until this one is first.
		isAhead := func(q *subQueue) bool {
			return q.ns != j.subQueue.ns && q.key.priority == j.spec.Priority && compareInQueue(q.first, j) < 0 && p.stateOf(q) == eligible
		}
		if j.waiting() && j.turn.IsZero() && p.stateOf(j.subQueue) == eligible && !slices.ContainsFunc(p.subQueues, isAhead) {
			p.keepTurn(j)
			p.again = true
		}
	}
	p.passedOver = nil
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
