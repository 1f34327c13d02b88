package scheduler

import "github.com/google/btree"

// heads has the jobs that a pass is yet to try, in queue order. It keeps them by namespace,
// because a grant moves all of a namespace's jobs back and leaves their own order as it is.
type heads struct {
	byNamespace map[*namespace]*btree.BTreeG[queueEntry]
	// firsts has the first of each namespace, and entries that were first earlier.
	firsts *btree.BTreeG[head]
}

type head struct {
	queueEntry
	ns *namespace
}

func (a head) Compare(b head) int { return a.queueEntry.Compare(b.queueEntry) }

func newHeads() heads {
	return heads{byNamespace: map[*namespace]*btree.BTreeG[queueEntry]{}, firsts: newOrdered[head]()}
}

func (h heads) push(j *job) {
	ns := j.queuedIn()
	if h.byNamespace[ns] == nil {
		h.byNamespace[ns] = newOrdered[queueEntry]()
	}
	h.byNamespace[ns].ReplaceOrInsert(j.entryAt(0))
	if first, _ := h.byNamespace[ns].Min(); first.job == j {
		h.rank(ns)
	}
}

// rank puts the namespace's first job where it belongs now.
func (h heads) rank(ns *namespace) {
	if e, ok := h.byNamespace[ns].Min(); ok {
		e.key.NamespaceGPUs = ns.gpus
		h.firsts.ReplaceOrInsert(head{e, ns})
	}
}

func (h heads) pop() (queueEntry, bool) {
	for next, ok := h.firsts.DeleteMin(); ok; next, ok = h.firsts.DeleteMin() {
		jobs := h.byNamespace[next.ns]
		first, _ := jobs.Min()
		isNext := first.job == next.job && next.key.NamespaceGPUs >= next.ns.gpus
		if isNext {
			jobs.DeleteMin()
		}
		if h.rank(next.ns); isNext {
			return first, true
		}
	}
	return queueEntry{}, false
}
