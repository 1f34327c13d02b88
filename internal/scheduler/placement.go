package scheduler

import (
	"cmp"
	"slices"

	"github.com/gpujob/gpujob/pkg/gpu"
)

// offer is room for some of a job's workers on one node, on one model.
type offer struct {
	node    *node
	model   string
	gpus    gpu.Set
	workers int
	// own is what the job has there already.
	own   gpu.Set
	score int64
	// reliesOnEstimate is set if only an estimate lets the job use this reserved node.
	reliesOnEstimate bool
}

type reservationPolicy bool

const honourReservations, ignoreReservations reservationPolicy = true, false

// search is one look for a job's room.
type search struct {
	job          *job
	reservations reservationPolicy
	// extra are nodes to look at even if they have no free GPU.
	extra []*node
	// own is the GPUs that the job would rather keep, by node.
	own map[*node]gpu.Set
	// gone, unless nil, says whose holds count as free.
	gone func(*job) bool
}

// searchFor starts a search in which the room of a job's old workers counts as free.
func searchFor(j *job, reservations reservationPolicy) search {
	q := search{job: j, reservations: reservations}
	if j.replacing() {
		q.own, q.gone = map[*node]gpu.Set{}, func(other *job) bool { return other == j }
		for _, on := range j.nodes {
			q.extra, q.own[on.node] = append(q.extra, on.node), on.held.gpus
		}
	}
	return q
}

func (s *Scheduler) roomOn(q search, n *node) room {
	r := n.free
	if q.gone != nil {
		r = n.roomWithout(q.gone)
	}
	if q.reservations == honourReservations && n.reserved != nil && !s.endsInTime(q.job, n.reserved.reservation) {
		r = n.reserved.spareIn(r, q.job)
	}
	return r
}

// findRoom returns room for all of a job's workers, or nil.
func (s *Scheduler) findRoom(q search) []offer {
	class := q.job.class
	var offers []offer
	seen := make(map[*node]bool, len(q.extra))
	for _, n := range q.extra {
		if !seen[n] {
			seen[n], offers = true, s.appendOffers(offers, q, n)
		}
	}
	// The index has the fullest nodes first, so the search ends once offers that cannot be bettered are enough.
	best, counted := workersByZone{}, 0
	s.byFree.AscendGreaterOrEqual(freeGPUs{count: class.GPUs}, func(e freeGPUs) bool {
		if !seen[e.node] {
			offers = s.appendOffers(offers, q, e.node)
		}
		for ; counted < len(offers); counted++ {
			if o := offers[counted]; o.score >= class.maxScore && !o.reliesOnEstimate && best.add(o) >= class.Workers {
				return false
			}
		}
		return true
	})
	slices.SortFunc(offers, compareOffers)
	return chooseOffers(offers, class.Workers)
}

func (s *Scheduler) appendOffers(offers []offer, q search, n *node) []offer {
	class := q.job.class
	if !n.open() {
		return offers
	}
	// Counting is cheaper than the filters, so it comes first.
	r := s.roomOn(q, n)
	if r.gpus.Len() < class.GPUs || r.resources.fits(class.requests) == 0 || !class.mayUse(n) {
		return offers
	}
	reliesOnEstimate := q.reservations == honourReservations && n.reserved != nil && q.job.spec.Limit == 0 && s.endsInTime(q.job, n.reserved.reservation)
	for model, gpus := range class.models(n) {
		if workers := class.workersIn(n, r, gpus); workers > 0 {
			offers = append(offers, offer{n, model, r.gpus & gpus, workers, q.own[n], class.score(n), reliesOnEstimate})
		}
	}
	return offers
}

// compareOffers prefers the job's own nodes, then its preferred ones, then those where
// it can delay no reservation, then the fullest, so that whole nodes stay free.
func compareOffers(a, b offer) int {
	return cmp.Or(cmp.Compare(b.own.Len(), a.own.Len()), cmp.Compare(b.score, a.score), falseFirst(a.reliesOnEstimate, b.reliesOnEstimate),
		cmp.Compare(a.gpus.Len(), b.gpus.Len()), cmp.Compare(a.node.name, b.node.name), cmp.Compare(a.model, b.model))
}

type zoneAndModel struct{ zone, model string }

type workersByZone map[zoneAndModel]int

func (w workersByZone) add(o offer) int {
	key := zoneAndModel{o.node.zone, o.model}
	w[key] += o.workers
	return w[key]
}

// chooseOffers takes the best offers of one model: in one zone, or else in the fewest.
func chooseOffers(offers []offer, workers int) []offer {
	zones := workersByZone{}
	for _, o := range offers {
		if zones.add(o) >= workers {
			return takeOffers(offers, workers, func(other offer) bool { return other.model == o.model && other.node.zone == o.node.zone })
		}
	}
	models := map[string]int{}
	for _, o := range offers {
		if models[o.model] += o.workers; models[o.model] >= workers {
			inZone := func(of offer) int { return zones[zoneAndModel{of.node.zone, o.model}] }
			slices.SortStableFunc(offers, func(a, b offer) int {
				return cmp.Or(cmp.Compare(inZone(b), inZone(a)), cmp.Compare(a.node.zone, b.node.zone))
			})
			return takeOffers(offers, workers, func(other offer) bool { return other.model == o.model })
		}
	}
	return nil
}

func takeOffers(offers []offer, workers int, suits func(offer) bool) (taken []offer) {
	for _, o := range offers {
		if workers > 0 && suits(o) {
			o.workers = min(o.workers, workers)
			workers -= o.workers
			taken = append(taken, o)
		}
	}
	return taken
}

func (c *requestClass) pickGPUs(offers []offer) []Slot {
	slots := make([]Slot, 0, c.Workers)
	for _, o := range offers {
		for _, set := range o.node.allocator.Pick(o.gpus, o.own, o.workers, c.GPUs, c.Selector.NVLink) {
			slots = append(slots, Slot{Node: o.node.name, GPUs: o.node.devices(set)})
		}
	}
	return slots
}
