package scheduler

import (
	"math"
	"slices"
)

// assignment is some of a job's workers on nodes, added one at a time as kube-scheduler would.
type assignment struct {
	*ruleState
	first *node
	nodes map[*node]bool
	// near has the domains that the workers' anti-affinity to each other has closed.
	near    map[topologyPair]bool
	volumes *volumeBinding
	// spreadWorkers has the workers by domain for each spread constraint, and spreadLeast what its skew is measured from.
	spreadWorkers []map[string]int
	spreadLeast   []int
}

func (st *ruleState) newAssignment() *assignment {
	a := &assignment{ruleState: st, nodes: map[*node]bool{}, near: map[topologyPair]bool{}, volumes: st.volumes}
	for _, counts := range st.spread {
		a.spreadWorkers, a.spreadLeast = append(a.spreadWorkers, map[string]int{}), append(a.spreadLeast, counts.least)
	}
	return a
}

// add puts one more worker on the node if the rules, other than spread, allow it.
func (a *assignment) add(n *node) violation {
	if v := a.violationOn(n); !v.ok() {
		return v
	}
	if v := a.violationOfPeers(n); !v.ok() {
		return v
	}
	volumes, unmatched := a.volumes.bind(n, a.class.Pod.UnboundVolumes)
	if unmatched != nil {
		return violation{n, "has no free PersistentVolume for the volume %s", unmatched.Name}
	}
	if a.first == nil {
		a.first = n
	}
	a.volumes, a.nodes[n] = volumes, true
	mark(a.near, n, a.peers.avoids...)
	for _, i := range a.peers.spread {
		a.spreadWorkers[i][n.object.Labels[a.class.spread[i].TopologyKey]]++
	}
	return violation{}
}

func (a *assignment) violationOfPeers(n *node) violation {
	for _, key := range a.peers.avoids {
		if pair, labelled := n.pair(key); labelled && a.near[pair] {
			return violation{n, "can take no more workers, as the job's pod anti-affinity allows one in each %s", key}
		}
	}
	switch {
	case a.first == nil:
	case a.peers.hostPort != "" && a.nodes[n]:
		return violation{n, "can give host port %s to only one worker", a.peers.hostPort}
	case a.peers.onePodVolume != "":
		return violation{n, "cannot give the ReadWriteOncePod volume %s to a second worker", a.peers.onePodVolume}
	case a.peers.oneNodeVolume != "" && n != a.first:
		return violation{n, "cannot mount the ReadWriteOnce volume %s beside a worker on another node", a.peers.oneNodeVolume}
	case a.selfAffinityOnly() && a.sharedByPeers(n) != a.sharedByPeers(a.first):
		return violation{n, "is not in the %s of the other workers, as the job's pod affinity asks", a.class.affinity[0].topologyKey}
	}
	return violation{}
}

const passesMaxSkew = "would pass the maxSkew of the job's topology spread over %s"

func (v violation) ofSpread() bool { return v.format == passesMaxSkew }

// skewOn checks the spread constraints with so many more workers on the node.
func (a *assignment) skewOn(n *node, more int) violation {
	for i, spread := range a.class.spread {
		domain, labelled := n.object.Labels[spread.TopologyKey]
		pods := a.spread[i].pods[domain] + a.spreadWorkers[i][domain]
		if slices.Contains(a.peers.spread, i) {
			pods += more
		}
		if labelled && pods-a.spreadLeast[i] > int(spread.MaxSkew) {
			return violation{n, passesMaxSkew, spread.TopologyKey}
		}
	}
	return violation{}
}

// addWithinSkew is add under all rules.
func (a *assignment) addWithinSkew(n *node) violation {
	if v := a.skewOn(n, 1); !v.ok() {
		return v
	}
	return a.add(n)
}

// measureSkewAnew lets the workers added so far make room for more, by filling the emptiest domains.
func (a *assignment) measureSkewAnew() {
	for _, i := range a.peers.spread {
		a.spreadLeast[i] = a.leastInAnyDomain(i, a.spreadWorkers[i])
	}
}

// fill takes up to most workers from the offers, as far as the rules allow, in at most so many rounds.
// The skew is measured anew between rounds.
func (a *assignment) fill(offers []offer, most, rounds int) []offer {
	taken := slices.Clone(offers)
	for i := range taken {
		taken[i].workers = 0
	}
	for total, before := 0, -1; total > before && total < most && rounds > 0; rounds-- {
		before = total
		for i, o := range offers {
			for total < most && taken[i].workers < o.workers && a.addWithinSkew(o.node).ok() {
				taken[i].workers++
				total++
			}
		}
		a.measureSkewAnew()
	}
	return slices.DeleteFunc(taken, func(o offer) bool { return o.workers == 0 })
}

// allowedOf returns a part of one pool's offers in which any choice of the job's workers keeps the rules.
func (st *ruleState) allowedOf(offers []offer) []offer {
	// In the first round no worker relies on another, so any may be left out again.
	allowed := st.newAssignment().fill(offers, math.MaxInt, 1)
	if workersOf(allowed) >= st.class.Workers || len(st.peers.spread) == 0 {
		return allowed
	}
	return st.newAssignment().fill(offers, st.class.Workers, math.MaxInt)
}

// check judges a whole placement, and its spread last.
func (st *ruleState) check(offers []offer) violation {
	a := st.newAssignment()
	for _, o := range offers {
		for range o.workers {
			if v := a.add(o.node); !v.ok() {
				return v
			}
		}
	}
	a.measureSkewAnew()
	for _, o := range offers {
		if v := a.skewOn(o.node, 0); !v.ok() {
			return v
		}
	}
	return violation{}
}

// explain returns how many workers the best pool has room for, and a rule that keeps one more from the offers.
func (st *ruleState) explain(offers []offer) (most int, cause violation) {
	best := st.newAssignment()
	var chosen []offer
	for _, inPool := range st.class.pools(st, offers) {
		a := st.newAssignment()
		if taken := a.fill(inPool, st.class.Workers, math.MaxInt); workersOf(taken) > most {
			most, best, chosen = workersOf(taken), a, taken
		}
	}
	// A node that has no worker yet tells most, since its cause is seldom the job's own.
	byUse := func(a, b offer) int { return falseFirst(best.nodes[a.node], best.nodes[b.node]) }
	for _, o := range slices.SortedStableFunc(slices.Values(offers), byUse) {
		full := slices.ContainsFunc(chosen, func(c offer) bool { return c.node == o.node && c.workers == o.workers })
		if !full && (chosen == nil || st.class.poolOf(o.node, o.model) == st.class.poolOf(chosen[0].node, chosen[0].model)) {
			if cause = best.addWithinSkew(o.node); !cause.ok() {
				break
			}
		}
	}
	return most, cause
}
