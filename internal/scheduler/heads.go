package scheduler

import "slices"

// heads has the jobs that a pass is yet to try, in queue order. It keeps them by user,
// because a grant moves all of a user's jobs back and leaves their own order as it is.
type heads struct {
	byUser map[*useTracker]*userHeads
	// ranked has the users that have any. Like their jobs, it ends with the first.
	ranked []*userHeads
}

type userHeads struct {
	ns   *namespace
	user *useTracker
	jobs []*queueEntry
	// first is the last of jobs, with the fair share as it was when it was ranked.
	first queueEntry
}

func (h *heads) push(j *job) {
	ns, user := j.queuedBy()
	if h.byUser[user] == nil {
		h.byUser[user] = &userHeads{user: user}
	}
	uh, entry := h.byUser[user], j.entry()
	uh.ns = ns
	i, _ := slices.BinarySearchFunc(uh.jobs, &entry, func(a, b *queueEntry) int { return b.Compare(*a) })
	if uh.jobs = slices.Insert(uh.jobs, i, &entry); i == len(uh.jobs)-1 {
		h.rank(uh)
	}
}

// pop returns nil at the end.
func (h *heads) pop() *queueEntry {
	for len(h.ranked) > 0 {
		uh := h.ranked[len(h.ranked)-1]
		if uh.first.key.Share.compare(shareOf(uh.ns, uh.user)) < 0 {
			h.rank(uh)
			continue
		}
		entry := uh.jobs[len(uh.jobs)-1]
		uh.jobs = uh.jobs[:len(uh.jobs)-1]
		h.rank(uh)
		return entry
	}
	return nil
}

func (h *heads) rank(uh *userHeads) {
	if h.ranked = without(h.ranked, uh); len(uh.jobs) == 0 {
		return
	}
	uh.first = *uh.jobs[len(uh.jobs)-1]
	uh.first.key.Share = shareOf(uh.ns, uh.user)
	i, _ := slices.BinarySearchFunc(h.ranked, uh, func(a, b *userHeads) int { return b.first.Compare(a.first) })
	h.ranked = slices.Insert(h.ranked, i, uh)
}
