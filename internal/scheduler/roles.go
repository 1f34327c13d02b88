package scheduler

import (
	"cmp"
	"slices"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/topology"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// A job with roles has several pod sets. They are placed one after another, each as a job of its own
// would be in the room that the earlier ones leave. That is bin packing, so only a few orders are tried.

// findRoomForSets keeps all sets with GPUs on one kind of node, and as close together as it can.
func (s *Scheduler) findRoomForSets(q search) []offer {
	class := q.job.class
	// The largest workers are the hardest to fit.
	order := slices.SortedStableFunc(slices.Values(class.sets), func(a, b *setClass) int { return cmp.Compare(b.GPUs, a.GPUs) })
	var withGPUs, withoutGPUs []offer
	for _, set := range order {
		switch offers := s.offersFor(q.forSet(set), false); {
		case workersOf(offers) < set.Workers:
			return nil
		case set.GPUs > 0:
			withGPUs = append(withGPUs, offers...)
		default:
			withoutGPUs = append(withoutGPUs, offers...)
		}
	}
	if withGPUs == nil {
		return s.tryOrders(q, order, withoutGPUs)
	}

	inOnePool := func(networkDomain func(*node) *domain) []offer {
		for _, inPool := range groupOffers(withGPUs, func(o offer) jobPool { return jobPool{o.node.kind, o.set.domainOf(o.node), networkDomain(o.node)} }) {
			if !slices.ContainsFunc(class.gpuSets(), func(set *setClass) bool { return workersOf(offersOf(set, inPool)) < set.Workers }) {
				if placed := s.tryOrders(q, order, slices.Concat(inPool, withoutGPUs)); placed != nil {
					return placed
				}
			}
		}
		return nil
	}
	anywhere := inOnePool(func(*node) *domain { return nil })
	if anywhere == nil || q.future != nil || !s.hasSeveralDomains() || len(class.gpuSets()) == 1 {
		return anywhere
	}
	for wider := range topology.Levels {
		if placed := inOnePool(func(n *node) *domain { return n.domains[topology.NVLink-wider] }); placed != nil {
			return placed
		}
	}
	return anywhere
}

// jobPool is what the workers with GPUs of all sets have in common.
type jobPool struct {
	kind    inventory.Kind
	within  any
	network *domain
}

// tryOrders places the sets on the nodes of their offers. A set that finds no room is tried first the next time.
// If it was first already, it is tried last, since its pod affinity may be to another.
func (s *Scheduler) tryOrders(q search, order []*setClass, offers []offer) []offer {
	order = slices.Clone(order)
	for range 2 * len(order) {
		placed, failed := s.placeInOrder(q, order, offers)
		switch {
		case placed != nil:
			return placed
		case failed > 0:
			order = slices.Concat(order[failed:failed+1], order[:failed], order[failed+1:])
		default:
			order = append(order[1:], order[0])
		}
	}
	return nil
}

// placeInOrder returns nil, and the place in the order of the set that is to blame, if there is no room for all.
func (s *Scheduler) placeInOrder(q search, order []*setClass, offers []offer) (placed []offer, failed int) {
	taken := map[*node]room{}
	for i, set := range order {
		next := q.forSet(set)
		next.placed, next.taken = placed, taken
		for _, o := range offersOf(set, offers) {
			next.only = append(next.only, o.node)
		}
		found := s.findRoomForSet(next)
		if found == nil {
			return nil, i
		}
		for _, o := range found {
			preferred := o.own
			if q.future != nil {
				preferred = o.node.taken // That leaves the GPUs that are free now to other jobs.
			}
			taken[o.node] = taken[o.node].plus(o.pick(preferred))
			placed = append(placed, o)
		}
	}
	// A later set may break a rule of an earlier one. Spread is judged as each is added, as kube-scheduler would.
	if v := s.checkPlacement(q, placed); !v.ok() && !v.ofSpread() {
		return nil, 0
	}
	return placed, 0
}

func offersOf(set *setClass, offers []offer) (ofSet []offer) {
	for _, o := range offers {
		if o.set.index == set.index {
			ofSet = append(ofSet, o)
		}
	}
	return ofSet
}

// pick chooses the GPUs of the offer's workers, and returns the room that they take.
func (o *offer) pick(preferred gpu.Set) room {
	taken := room{resources: o.set.requests.times(o.workers)}
	if o.picks = make([]gpu.Set, o.workers); o.set.GPUs > 0 {
		o.picks = o.node.allocator.Pick(o.gpus, preferred, o.workers, o.set.GPUs, o.set.Selector.NVLink)
	}
	for _, gpus := range o.picks {
		taken.gpus |= gpus
	}
	return taken
}

// refit moves the offers of one node into other room there, and reports whether they all fit.
func refit(offers []*offer, r room) bool {
	for _, o := range offers {
		gpus := o.set.gpusOfModel(o.node, o.model)
		if o.set.workersIn(o.node, r, gpus) < o.workers {
			return false
		}
		if o.gpus, o.picks = r.gpus&gpus, nil; len(offers) > 1 {
			r = r.minus(o.pick(o.own))
		}
	}
	return true
}

// blockedSet returns a set for which the search finds no room even on its own, or nil. One without
// GPUs comes first, since the job evicts nobody until that has room.
func (s *Scheduler) blockedSet(q search) *setClass {
	byGPUs := func(a, b *setClass) int { return falseFirst(a.GPUs > 0, b.GPUs > 0) }
	for _, set := range slices.SortedStableFunc(slices.Values(q.job.class.sets), byGPUs) {
		if s.findRoomForSet(q.forSet(set)) == nil {
			return set
		}
	}
	return nil
}

// setToExplain is the set that a job's diagnosis is about: one that has no room, or else the largest.
func (s *Scheduler) setToExplain(j *job) *setClass {
	largest := slices.MaxFunc(j.class.sets, func(a, b *setClass) int { return cmp.Compare(a.totalGPUs(), b.totalGPUs()) })
	if len(j.class.sets) == 1 {
		return largest
	}
	return cmp.Or(s.blockedSet(searchFor(j, ignoreReservations)), largest)
}
