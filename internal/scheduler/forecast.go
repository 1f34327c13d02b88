package scheduler

import (
	"cmp"
	"slices"

	"github.com/gpujob/gpujob/pkg/gpu"
)

// forecast is one look for the earliest time at which a job will have room.
type forecast struct {
	job   *job
	basis basis
	// kept are nodes on which estimates count, whatever the basis.
	kept []*node
	// planned is the room that jobs ahead of this one are expected to take.
	planned map[*node][]plannedUse
}

type plannedUse struct {
	room  room
	until instant
}

// opening is the time from which a node has room for more workers.
type opening struct {
	at      instant
	node    *node
	model   string
	workers int
}

func (a opening) Compare(b opening) int {
	return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.node.name, b.node.name), cmp.Compare(a.model, b.model))
}

// plannedStart is where and when a job is expected to start.
type plannedStart struct {
	at    instant
	model string
	// parts has each node once.
	parts []opening
}

// earliestStart plays the running jobs' ends in order until the job fits. It reports false if it never does.
func (s *Scheduler) earliestStart(f forecast) (plannedStart, bool) {
	s.reviewReleases()
	class := f.job.class
	coming := newOrdered[opening]()
	seen := map[*node]bool{}
	visit := func(n *node, b basis) {
		if !seen[n] && class.mayUse(n) {
			f.openings(n, b, func(o opening) { coming.ReplaceOrInsert(o) })
		}
		seen[n] = true
	}
	var opened []opening
	workers := map[string]int{}
	fitsBefore := func(t instant) bool {
		for o, ok := coming.Min(); ok && o.at < t; o, ok = coming.Min() {
			coming.DeleteMin()
			o.workers = min(o.workers, class.Workers-workers[o.model])
			opened = append(opened, o)
			if workers[o.model] += o.workers; workers[o.model] == class.Workers {
				return true
			}
		}
		return false
	}

	for _, n := range f.kept {
		visit(n, withEstimates)
	}
	for _, on := range f.job.nodes {
		visit(on.node, f.basis)
	}
	s.byFree.AscendGreaterOrEqual(freeGPUs{count: class.GPUs}, func(e freeGPUs) bool {
		visit(e.node, f.basis)
		return true
	})
	// No other node has an opening before enough of its GPUs have been released.
	released := map[*node]gpu.Set{}
	for other := range s.releases.soonest[f.basis].Ascend {
		if fitsBefore(other.release.at) {
			return startFrom(opened), true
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
	return startFrom(opened), true
}

// startFrom keeps the model of the last opening, which completed the job.
func startFrom(opened []opening) plannedStart {
	last := opened[len(opened)-1]
	start := plannedStart{at: last.at, model: last.model}
	index := map[*node]int{}
	for _, o := range opened {
		if o.model != start.model {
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

func (f forecast) openings(n *node, b basis, yield func(opening)) {
	times := append(make([]instant, 0, 16), already)
	for _, on := range n.jobs {
		times = append(times, on.job.releasesAt(b))
	}
	for _, use := range f.planned[n] {
		times = append(times, use.until)
	}
	slices.Sort(times)
	times = slices.Compact(times)
	class := f.job.class
	for model, gpus := range class.models(n) {
		had := 0
		for _, at := range times {
			if at == never || had == class.Workers {
				break
			}
			if workers := class.workersIn(n, f.roomAt(n, b, at), gpus); workers > had {
				yield(opening{at, n, model, workers - had})
				had = workers
			}
		}
	}
}

func (f forecast) roomAt(n *node, b basis, at instant) room {
	r := room{n.usable, n.allocatable}
	for _, on := range n.jobs {
		if on.job.releasesAt(b) > at && (on.job != f.job || f.job.run == nil) {
			r = r.minus(on.used())
		}
	}
	for _, use := range f.planned[n] {
		if use.until > at {
			r = r.minus(use.room)
		}
	}
	return r
}

// roomNeeded returns what some workers would take from r. It favours GPUs that
// are busy now, which leaves the free ones to others.
func (c *requestClass) roomNeeded(n *node, model string, r room, workers int) room {
	gpus := r.gpus & c.gpusOfModel(n, model)
	needed := room{resources: c.requests.times(workers)}
	if busy := gpus & n.taken; !c.Selector.NVLink {
		needed.gpus = busy.Lowest(workers * c.GPUs)
		needed.gpus |= (gpus &^ busy).Lowest(workers*c.GPUs - needed.gpus.Len())
		return needed
	}
	for _, set := range n.allocator.Pick(gpus, n.taken, workers, c.GPUs, true) {
		needed.gpus |= set
	}
	return needed
}
