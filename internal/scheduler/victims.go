package scheduler

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gpujob/gpujob/pkg/gpu"
)

// maxSubsets bounds the search for one node's cheapest victims. It covers every subset of eight.
const maxSubsets = 1024

type victimSearch struct {
	s      *Scheduler
	search search
	chosen map[*job]bool
}

// candidate is a node that could take a worker if all that may be evicted were.
type candidate struct {
	node *node
	gpus gpu.Set
	// workers is how many fit without the victims chosen so far.
	workers int
	// next are the cheapest further victims that make room for one more, or nil.
	next []*job
	cost float64
}

// lostWork is what evicting the job throws away, in GPU-seconds. The added
// second makes fewer GPUs cheaper among jobs that have only just begun.
func (s *Scheduler) lostWork(v *job) float64 {
	seconds := 1.0
	if !v.run.Started.IsZero() {
		seconds += s.now.since(instantOf(v.run.Started)).Seconds()
	}
	return seconds * float64(max(v.heldGPUs, 1))
}

func (s *Scheduler) compareLostWork(a, b *job) int {
	return cmp.Or(cmp.Compare(s.lostWork(a), s.lostWork(b)), cmp.Compare(a.run.Priority, b.run.Priority), cmp.Compare(a.key.id, b.key.id))
}

// selectVictims returns the room and the victims that lose the least work.
func (s *Scheduler) selectVictims(j *job) (offers []offer, victims []*job) {
	vs := &victimSearch{s: s, search: searchFor(j, honourReservations), chosen: map[*job]bool{}}
	going := func(v *job) bool { return v == j && j.run != nil || v.leaving() }
	vs.search.gone = func(v *job) bool { return going(v) || j.mayEvict(v) }
	byModel := vs.candidates()
	vs.search.gone = func(v *job) bool { return going(v) || vs.chosen[v] }

	var best []*candidate
	least := 0.0
	for _, candidates := range byModel {
		// A victim on several nodes is dear for one worker, but may be cheap for many.
		for _, splitCost := range []bool{false, true}[:min(j.class.Workers, 2)] {
			found, ok := vs.choose(candidates, splitCost)
			lost := 0.0
			for _, v := range found {
				lost += s.lostWork(v)
			}
			if ok && (best == nil || lost < least) {
				best, victims, least = candidates, found, lost
			}
		}
	}
	if best == nil {
		return nil, nil
	}
	clear(vs.chosen)
	for _, v := range victims {
		vs.chosen[v] = true
	}
	for _, c := range best {
		vs.search.extra = append(vs.search.extra, c.node)
	}
	return s.findRoom(vs.search), victims
}

func (vs *victimSearch) candidates() (enough [][]*candidate) {
	class := vs.search.job.class
	byModel, workers := map[string][]*candidate{}, map[string]int{}
	for n := range vs.s.byName.Ascend {
		for _, o := range vs.s.appendOffers(nil, vs.search, n) {
			byModel[o.model] = append(byModel[o.model], &candidate{node: n, gpus: class.gpusOfModel(n, o.model)})
			workers[o.model] += o.workers
		}
	}
	for _, model := range slices.Sorted(maps.Keys(byModel)) {
		if workers[model] >= class.Workers {
			enough = append(enough, byModel[model])
		}
	}
	return enough
}

func (vs *victimSearch) workersOn(c *candidate, q search) int {
	return q.job.class.workersIn(c.node, vs.s.roomOn(q, c.node), c.gpus)
}

// choose adds the cheapest victims until all workers fit, and then drops those that are not needed.
func (vs *victimSearch) choose(candidates []*candidate, splitCost bool) ([]*job, bool) {
	clear(vs.chosen)
	byNode, total, need := make(map[*node]*candidate, len(candidates)), 0, vs.search.job.class.Workers
	for _, c := range candidates {
		byNode[c.node], c.workers = c, vs.workersOn(c, vs.search)
		total += c.workers
	}
	recount := func(v *job) (enough bool) {
		for _, on := range v.nodes {
			if c := byNode[on.node]; c != nil {
				workers := vs.workersOn(c, vs.search)
				total, c.workers = total+workers-c.workers, workers
			}
		}
		return total >= need
	}
	if total >= need {
		return nil, true
	}
	for _, c := range candidates {
		vs.findNextVictims(c, splitCost)
	}
	for total < need {
		var cheapest *candidate
		for _, c := range candidates {
			if c.next != nil && (cheapest == nil || c.cost < cheapest.cost) {
				cheapest = c
			}
		}
		if cheapest == nil {
			return nil, false
		}
		added := cheapest.next
		for _, v := range added {
			vs.chosen[v] = true
		}
		for _, v := range added {
			recount(v)
			for _, on := range v.nodes {
				if c := byNode[on.node]; c != nil {
					vs.findNextVictims(c, splitCost)
				}
			}
		}
	}
	return vs.s.reprieve(vs.chosen, recount), true
}

// findNextVictims sets c.next by branch and bound. With splitCost, a victim's cost
// is divided among the workers that its GPUs could serve.
func (vs *victimSearch) findNextVictims(c *candidate, splitCost bool) {
	j := vs.search.job
	var evictable []*job
	for _, on := range c.node.jobs {
		if j.mayEvict(on.job) && !vs.chosen[on.job] {
			evictable = append(evictable, on.job)
		}
	}
	slices.SortFunc(evictable, vs.s.compareLostWork)
	makeRoom := func(some, more []*job) bool {
		q := vs.search
		q.gone = func(v *job) bool { return vs.search.gone(v) || slices.Contains(some, v) || slices.Contains(more, v) }
		return vs.workersOn(c, q) > c.workers
	}
	c.next = nil
	tried := 0
	var try func(picked, rest []*job, cost float64)
	try = func(picked, rest []*job, cost float64) {
		if tried++; c.next != nil && (cost >= c.cost || tried > maxSubsets) {
			return
		}
		if len(picked) > 0 && makeRoom(picked, nil) {
			c.next, c.cost = slices.Clone(picked), cost
			return
		}
		for i := 0; i < len(rest) && makeRoom(picked, rest[i:]); i++ {
			lost := vs.s.lostWork(rest[i])
			if splitCost {
				lost /= float64(min(max(rest[i].heldGPUs/j.class.GPUs, 1), j.class.Workers))
			}
			try(append(picked, rest[i]), rest[i+1:], cost+lost)
		}
	}
	try(nil, evictable, 0)
}

// reprieve drops from chosen each victim that is not needed, dearest first, and
// returns the rest. enough is called after each change, with the job that changed.
func (s *Scheduler) reprieve(chosen map[*job]bool, enough func(changed *job) bool) (victims []*job) {
	for _, v := range slices.Backward(slices.SortedFunc(maps.Keys(chosen), s.compareLostWork)) {
		if delete(chosen, v); !enough(v) {
			chosen[v] = true
			enough(v)
			victims = append(victims, v)
		}
	}
	return victims
}
