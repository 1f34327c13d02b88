package scheduler

import (
	"maps"
	"slices"
	"sort"
)

// A victim may be needed for more than its room, because its pods rule the preemptor out. Then, and for
// a job of several sets, victims cannot be counted node by node, and are found by trying whole placements.

// cheaperVictims takes what chooseForRoom found, or else what chooseByTrial finds if that loses less.
func (vs *victimSearch) cheaperVictims(pools [][]*candidate, offers []offer, victims []*job) ([]offer, []*job) {
	offers, victims = vs.spareUnneeded(offers, victims)
	if vs.s.constraintsOf(vs.search.job) == nil || offers != nil && len(victims) == 0 {
		return offers, victims
	}
	otherOffers, otherVictims := vs.spareUnneeded(vs.chooseByTrial(slices.Concat(pools...)))
	if otherOffers != nil && (offers == nil || vs.s.sumLostWork(otherVictims) < vs.s.sumLostWork(victims)) {
		return otherOffers, otherVictims
	}
	return offers, victims
}

func (vs *victimSearch) candidatesOfAllSets() (all []*candidate) {
	for _, set := range vs.search.job.class.gpuSets() {
		all = append(all, slices.Concat(vs.candidates(set)...)...)
	}
	return all
}

// chooseByTrial takes jobs, the cheapest first, until there is a placement.
func (vs *victimSearch) chooseByTrial(candidates []*candidate) ([]offer, []*job) {
	found := map[*job]bool{}
	for _, c := range candidates {
		for _, on := range c.node.jobs {
			found[on.job] = true
		}
	}
	for _, nb := range vs.s.constraintsOf(vs.search.job).neighbours {
		found[nb.job] = true
	}
	maps.DeleteFunc(found, func(v *job, _ bool) bool { return !vs.mayEvict(v) })
	evictable := slices.SortedFunc(maps.Keys(found), vs.s.compareLostWork)
	if vs.findRoomWithout(evictable, candidates) == nil {
		return nil, nil
	}
	victims := evictable[:sort.Search(len(evictable), func(n int) bool { return vs.findRoomWithout(evictable[:n], candidates) != nil })]
	return vs.findRoomWithout(victims, candidates), victims
}

// spareUnneeded keeps the workers on their nodes. Of these victims and those for the quota, it returns the ones that they need.
func (vs *victimSearch) spareUnneeded(offers []offer, victims []*job) ([]offer, []*job) {
	if offers == nil {
		return nil, nil
	}
	s, j, chosen := vs.s, vs.search.job, maps.Clone(vs.forQuota)
	for _, v := range victims {
		chosen[v] = true
	}
	q, c := vs.search, s.constraintsOf(j)
	q.gone = func(v *job) bool { return v == j && j.run != nil || v.leaving() || chosen[v] }
	byNode := make(map[*node][]*offer, len(offers))
	for i, o := range offers {
		byNode[o.node] = append(byNode[o.node], &offers[i])
	}
	lacksRoom := func(on *jobOnNode) bool {
		return byNode[on.node] != nil && !refit(byNode[on.node], s.roomOn(q, on.node))
	}
	victims = s.reprieve(chosen, func(v *job) bool {
		return !slices.ContainsFunc(v.nodes, lacksRoom) && (v.chargedTo != j.subQueue.ns || j.fitsIn(s.quotaLeft(j, q.gone))) &&
			(!c.involves(v) || s.checkPlacement(q, offers).ok())
	})
	for n, onNode := range byNode {
		if !refit(onNode, s.roomOn(q, n)) {
			return nil, nil
		}
	}
	return offers, victims
}
