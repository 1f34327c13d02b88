package scheduler

import (
	"time"

	"github.com/google/btree"
)

// subQueueKey must hold everything that a pass reads of a job, except its age and
// the length of its time limit. A rule that reads something new must add it here.
// TestGroupingChangesNoDecision fails if one does not.
type subQueueKey struct {
	class      string
	namespace  string
	priority   int32
	mayPreempt bool
	limited    bool
	// only is set for a job that is like no other: it has a turn, or old workers.
	only *job
}

// subQueue is waiting jobs that a pass cannot tell apart, oldest first. So if the
// first finds no room, a pass need not try the rest.
type subQueue struct {
	key   subQueueKey
	class *requestClass
	ns    *namespace
	// jobs is in queue order. byLimit has the same, shortest time limit first.
	jobs, byLimit *btree.BTreeG[*job]

	// fitError is nil if the class fits the empty cluster, as of fitVersion.
	fitError   *fitError
	fitVersion uint64
	// wait is what the last pass told the jobs that are not at the front.
	wait Wait
}

func (s *Scheduler) subQueueKeyOf(j *job) subQueueKey {
	key := subQueueKey{class: j.class.key, namespace: j.spec.Namespace, priority: j.spec.Priority, mayPreempt: j.spec.MayPreempt, limited: j.spec.Limit > 0}
	if !j.turn.IsZero() || j.replacing() || s.ungrouped {
		key.only = j
	}
	return key
}

func newSubQueue(key subQueueKey, class *requestClass, ns *namespace) *subQueue {
	older := func(a, b *job) bool { return queueEntry{job: a}.Compare(queueEntry{job: b}) < 0 }
	shorter := func(a, b *job) bool {
		return a.spec.Limit < b.spec.Limit || a.spec.Limit == b.spec.Limit && a.serial < b.serial
	}
	return &subQueue{key: key, class: class, ns: ns, jobs: btree.NewG(btreeDegree, older), byLimit: btree.NewG(btreeDegree, shorter)}
}

func (q *subQueue) add(j *job) {
	q.jobs.ReplaceOrInsert(j)
	q.byLimit.ReplaceOrInsert(j)
	q.ns.waiting += q.class.totalGPUs()
	j.subQueue, j.class = q, q.class
}

func (q *subQueue) remove(j *job) {
	q.jobs.Delete(j)
	q.byLimit.Delete(j)
	q.ns.waiting -= q.class.totalGPUs()
	j.subQueue = nil
}

func (q *subQueue) first() *job {
	j, _ := q.jobs.Min()
	return j
}

// next returns the oldest job that is younger than j and has a time limit of at most longest, or nil.
func (q *subQueue) next(j *job, longest time.Duration) (found *job) {
	if shortest, _ := q.byLimit.Min(); shortest.spec.Limit > longest {
		return nil
	}
	q.jobs.AscendGreaterOrEqual(j, func(other *job) bool {
		if other != j && other.spec.Limit <= longest {
			found = other
		}
		return found == nil
	})
	return found
}

type eligibility uint8

const (
	// eligible jobs would start if there were room. The others hold, block and evict nothing.
	eligible eligibility = iota
	overQuota
	unfit
)

func (s *Scheduler) stateOf(q *subQueue) eligibility {
	// Showing that a class fits nowhere reads every node, so the answer is kept until a node changes.
	if q.fitVersion != s.capacityVersion {
		q.fitError, q.fitVersion = s.checkFit(q.class), s.capacityVersion
	}
	switch {
	case q.fitError != nil:
		return unfit
	case !q.ns.allows(q.first().growth()):
		return overQuota
	}
	return eligible
}
