package scheduler

import "slices"

// heads has the jobs that a pass is yet to try, in queue order. It keeps them by namespace,
// because a grant moves all of a namespace's jobs back and leaves their own order as it is.
type heads struct {
	byNamespace map[*namespace]*namespaceHeads
	// ranked has the namespaces that have any. Like their jobs, it ends with the first.
	ranked []*namespaceHeads
}

type namespaceHeads struct {
	ns   *namespace
	jobs []*queueEntry
	// first is the last of jobs, with the GPUs that the namespace held when it was ranked.
	first queueEntry
}

func (h *heads) push(j *job) {
	ns, entry := j.queuedIn(), j.entryAt(0)
	if h.byNamespace[ns] == nil {
		h.byNamespace[ns] = &namespaceHeads{ns: ns}
	}
	nh := h.byNamespace[ns]
	i, _ := slices.BinarySearchFunc(nh.jobs, &entry, func(a, b *queueEntry) int { return b.Compare(*a) })
	if nh.jobs = slices.Insert(nh.jobs, i, &entry); i == len(nh.jobs)-1 {
		h.rank(nh)
	}
}

// pop returns nil at the end.
func (h *heads) pop() *queueEntry {
	for len(h.ranked) > 0 {
		nh := h.ranked[len(h.ranked)-1]
		if nh.first.key.NamespaceGPUs < nh.ns.gpus {
			h.rank(nh)
			continue
		}
		entry := nh.jobs[len(nh.jobs)-1]
		nh.jobs = nh.jobs[:len(nh.jobs)-1]
		h.rank(nh)
		return entry
	}
	return nil
}

func (h *heads) rank(nh *namespaceHeads) {
	if h.ranked = without(h.ranked, nh); len(nh.jobs) == 0 {
		return
	}
	nh.first = *nh.jobs[len(nh.jobs)-1]
	nh.first.key.NamespaceGPUs = nh.ns.gpus
	i, _ := slices.BinarySearchFunc(h.ranked, nh, func(a, b *namespaceHeads) int { return b.first.Compare(a.first) })
	h.ranked = slices.Insert(h.ranked, i, nh)
}
