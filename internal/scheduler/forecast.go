package scheduler

import (
	"cmp"
	"slices"
	"sort"

	"github.com/gpujob/gpujob/pkg/gpu"
)

// forecast is one look for the earliest time at which a job will have room.
type forecast struct {
	job   *job
	basis basis
	// kept are nodes on which estimates count, whatever the basis.
	kept []*node
	// unreservedOnly leaves out the nodes that are reserved.
	unreservedOnly bool
	// planned and plannedQuota are what jobs ahead of this one are expected to take.
	planned      map[*node][]plannedUse
	plannedQuota map[*namespace][]quotaRelease
}

// releaseOf is when the forecast's job can have the other's room.
func (f forecast) releaseOf(other *job, b basis) instant {
	at := other.releasesAt(b)
	if f.job.mayEvictBackfilled(other) {
		at = min(at, instantOf(other.run.BackfillEnd))
	}
	if f.job.mayReclaim(other) {
		at = min(at, other.reclaimTime())
	}
	return at
}

type plannedUse struct {
	room  room
	until instant
}

// opening is the time from which a node has room for more workers.
type opening struct {
	at      instant
	set     *setClass
	node    *node
	model   string
	workers int
}

func (a opening) Compare(b opening) int {
	return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.node.name, b.node.name), cmp.Compare(a.model, b.model))
}

// plannedStart is where and when a job is expected to start.
type plannedStart struct {
	at instant
	// parts has each node once for each set.
	parts []opening
}

// earliestStart reports false if the job never fits.
func (s *Scheduler) earliestStart(f forecast) (plannedStart, bool) {
	s.reviewReleases()
	start := plannedStart{at: already}
	for _, set := range f.job.class.gpuSets() {
		alone, found := s.earliestRoom(f, set)
		if !found {
			return plannedStart{}, false
		}
		if alone.at >= start.at {
			start = alone
		}
	}
	if f.job.class.uniform() == nil || s.constraintsOf(f.job) != nil {
		return s.earliestByTrial(f, start.at)
	}
	return start, true
}

// earliestRoom plays the running jobs' ends in order until one pool has room for all workers of a set with GPUs.
func (s *Scheduler) earliestRoom(f forecast, class *setClass) (plannedStart, bool) {
	coming := newOrdered[opening]()
	seen := map[*node]bool{}
	free, fitsNow := map[pool]int{}, false
	visit := func(n *node, b basis) {
		if !seen[n] && class.mayUse(n) {
			f.openings(class, n, b, func(o opening) {
				if coming.ReplaceOrInsert(o); o.at == already {
					p := class.poolOf(n, o.model)
					free[p] += o.workers
					fitsNow = fitsNow || free[p] >= class.Workers
				}
			})
		}
		seen[n] = true
	}
	var opened []opening
	workers := map[pool]int{}
	fitsBefore := func(t instant) bool {
		for o, ok := coming.Min(); ok && o.at < t; o, ok = coming.Min() {
			coming.DeleteMin()
			p := class.poolOf(o.node, o.model)
			o.workers = min(o.workers, class.Workers-workers[p])
			opened = append(opened, o)
			if workers[p] += o.workers; workers[p] == class.Workers {
				return true
			}
		}
		return false
	}

	for _, n := range f.kept {
		visit(n, withEstimates)
	}
	for _, j := range append([]*job{f.job}, s.limitRaised...) {
		for _, on := range j.nodes {
			visit(on.node, f.basis)
		}
	}
	if f.job.reclaims() {
		// The index of releases does not have the times at which borrowers can be reclaimed.
		for n := range s.byName.Ascend {
			visit(n, f.basis)
		}
	}
	s.byFree.AscendGreaterOrEqual(freeGPUs{count: class.GPUs}, func(e freeGPUs) bool {
		visit(e.node, f.basis)
		return !fitsNow
	})
	// No other node has an opening before enough of its GPUs have been released.
	released := map[*node]gpu.Set{}
	for other := range s.releases.soonest[f.basis].Ascend {
		if fitsBefore(other.release.at) {
			return class.startFrom(opened), true
		}
		for _, on := range other.nodes {
			gpus := released[on.node] | on.held.gpus | on.granted.gpus
			if released[on.node] = gpus; on.node.open() && (gpus|on.node.free.gpus).Len() >= class.GPUs {
				visit(on.node, f.basis)
			}
		}
	}
	if !fitsBefore(never) {
		return plannedStart{}, false
	}
	return class.startFrom(opened), true
}

// earliestByTrial tries the times of release from the first that could do. Each try reads every node, so it takes doubling steps.
func (s *Scheduler) earliestByTrial(f forecast, from instant) (plannedStart, bool) {
	basisOn := func(n *node) basis { return f.basis || basis(slices.Contains(f.kept, n)) }
	releaseOf := func(other *job) instant {
		return f.releaseOf(other, f.basis || basis(slices.ContainsFunc(other.nodes, func(on *jobOnNode) bool { return bool(basisOn(on.node)) })))
	}
	roomAt := func(at instant) []offer {
		rooms := map[*node]room{} // Each set, and each order of them, asks again.
		future := func(n *node) room {
			if _, known := rooms[n]; !known {
				rooms[n] = f.roomAt(n, basisOn(n), at)
			}
			return rooms[n]
		}
		return s.findRoom(search{job: f.job, future: future, gone: func(other *job) bool { return releaseOf(other) <= at }})
	}
	at, offers := from, roomAt(from)
	if offers == nil {
		times := s.releasesAfter(from, f, releaseOf)
		low, high := 0, 1
		for high < len(times) && roomAt(times[high-1]) == nil {
			low, high = high, 2*high
		}
		i := low + sort.Search(min(high, len(times))-low, func(i int) bool { return roomAt(times[low+i]) != nil })
		if i == len(times) {
			return plannedStart{}, false
		}
		at, offers = times[i], roomAt(times[i])
	}
	start := plannedStart{at: at}
	for _, o := range offers {
		start.parts = append(start.parts, opening{at, o.set, o.node, o.model, o.workers})
	}
	return start, true
}

func (s *Scheduler) releasesAfter(from instant, f forecast, releaseOf func(*job) instant) (times []instant) {
	for other := range s.releases.soonest[withEstimates].Ascend {
		times = append(times, releaseOf(other))
	}
	for _, uses := range f.planned {
		for _, use := range uses {
			times = append(times, use.until)
		}
	}
	times = slices.DeleteFunc(times, func(at instant) bool { return at <= from || at == never })
	slices.Sort(times)
	return slices.Compact(times)
}

// startFrom keeps the pool of the last opening, which completed the job.
func (c *setClass) startFrom(opened []opening) plannedStart {
	last := opened[len(opened)-1]
	start := plannedStart{at: last.at}
	index := map[*node]int{}
	for _, o := range opened {
		if c.poolOf(o.node, o.model) != c.poolOf(last.node, last.model) {
			continue
		}
		if i, again := index[o.node]; again {
			start.parts[i].workers += o.workers
		} else {
			index[o.node], start.parts = len(start.parts), append(start.parts, o)
		}
	}
	return start
}

func (f forecast) openings(class *setClass, n *node, b basis, yield func(opening)) {
	times := append(make([]instant, 0, 16), already)
	for _, on := range n.jobs {
		times = append(times, f.releaseOf(on.job, b))
	}
	for _, use := range f.planned[n] {
		times = append(times, use.until)
	}
	slices.Sort(times)
	times = slices.Compact(times)
	for model, gpus := range class.models(n) {
		had := 0
		for _, at := range times {
			if at == never || had == class.Workers {
				break
			}
			if workers := class.workersIn(n, f.roomAt(n, b, at), gpus); workers > had {
				yield(opening{at, class, n, model, workers - had})
				had = workers
			}
		}
	}
}

func (f forecast) roomAt(n *node, b basis, at instant) room {
	if f.unreservedOnly && len(n.reserved) > 0 {
		return room{}
	}
	r := n.roomWithNoPods()
	for _, on := range n.jobs {
		if f.releaseOf(on.job, b) > at && (on.job != f.job || f.job.run == nil) {
			r.subtract(on.used())
		}
	}
	for _, use := range f.planned[n] {
		if use.until > at {
			r.subtract(use.room)
		}
	}
	return r
}

// roomNeeded returns what the opening's workers would take from r. It favours GPUs that
// are busy now, which leaves the free ones to others.
func (o opening) roomNeeded(r room) room {
	c, n, workers := o.set, o.node, o.workers
	gpus := r.gpus & c.gpusOfModel(n, o.model)
	needed := room{resources: c.requests.times(workers)}
	if busy := gpus & n.taken; !c.Selector.NVLink || c.GPUs == 0 {
		needed.gpus = busy.Lowest(workers * c.GPUs)
		needed.gpus |= (gpus &^ busy).Lowest(workers*c.GPUs - needed.gpus.Len())
		return needed
	}
	for _, set := range n.allocator.Pick(gpus, n.taken, workers, c.GPUs, true) {
		needed.gpus |= set
	}
	return needed
}
