package scheduler

import (
	"cmp"
	"time"

	"github.com/fvbommel/sortorder"
)

// QueueKey is all that decides a job's place in the queue. Every part of it is
// stored in the cluster, so the order survives a restart and the CLI can show it.
type QueueKey struct {
	Priority int32
	// Turn is when the job was fixed ahead of the others of its priority, or zero.
	Turn time.Time
	// NamespaceGPUs is how many GPUs the job's namespace holds.
	NamespaceGPUs   int
	Created         time.Time
	Namespace, Name string
}

// Compare is negative if a comes first: by priority, turn, fair share and age.
// The API server records age in seconds, so names break ties, with sweep-2 before sweep-10.
func (a QueueKey) Compare(b QueueKey) int {
	order := cmp.Or(
		cmp.Compare(b.Priority, a.Priority),
		falseFirst(a.Turn.IsZero(), b.Turn.IsZero()),
		a.Turn.Compare(b.Turn),
		cmp.Compare(a.NamespaceGPUs, b.NamespaceGPUs),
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

func (j *job) queuedIn() *namespace {
	if j.subQueue != nil {
		return j.subQueue.ns
	}
	return j.chargedTo
}

func compareInQueue(a, b *job) int {
	return a.entryAt(a.queuedIn().gpus).Compare(b.entryAt(b.queuedIn().gpus))
}

func (j *job) entryAt(namespaceGPUs int) queueEntry {
	spec := &j.spec
	return queueEntry{j, QueueKey{spec.Priority, j.turn, namespaceGPUs, spec.Created, spec.Namespace, spec.Name}, j.subQueue}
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
	kinds := j.class.kinds
	s.leaveSubQueue(j)
	j.turn = s.lastTurn.time()
	s.updateJob(j)
	j.restrictTo(kinds)
	s.notify(j)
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
