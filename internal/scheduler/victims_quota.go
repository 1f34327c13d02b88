package scheduler

import "slices"

// chooseForQuota takes the cheapest of the namespace's jobs until the quota would do.
func (vs *victimSearch) chooseForQuota() bool {
	j := vs.search.job
	left := vs.s.quotaLeft(j, vs.search.gone)
	if j.fitsIn(left) {
		return true
	}
	var evictable []*job
	for _, v := range vs.s.jobs {
		if v.chargedTo == j.subQueue.ns && vs.mayEvict(v) {
			evictable = append(evictable, v)
		}
	}
	slices.SortFunc(evictable, vs.s.compareLostWork)
	for short := j.shortOf(left); short >= 0; short = j.shortOf(left) {
		i := slices.IndexFunc(evictable, func(v *job) bool { return !vs.forQuota[v] && v.charged.at(short) > 0 })
		if i < 0 {
			return false
		}
		vs.forQuota[evictable[i]] = true
		left.add(evictable[i].charged, 1)
	}
	return true
}
