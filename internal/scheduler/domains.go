package scheduler

import (
	"cmp"
	"slices"

	"github.com/gpujob/gpujob/internal/topology"
)

// domain is the GPU nodes under one branch of the network. Nodes that lack a level's label share one there.
type domain struct {
	key   domainKey
	nodes int
	// free and taken count the GPUs of its open nodes.
	free, taken int
}

type domainKey struct {
	level topology.Level
	path  topology.Path
}

func (s *Scheduler) joinDomains(n *node) {
	for level := range topology.Levels {
		key := domainKey{level, n.path.Through(level)}
		if s.domains[key] == nil {
			s.domains[key] = &domain{key: key}
		}
		n.domains[level] = s.domains[key]
		n.domains[level].nodes++
	}
}

func (s *Scheduler) leaveDomains(n *node) {
	n.countInDomains(-1)
	for _, d := range n.domains {
		if d.nodes--; d.nodes == 0 {
			delete(s.domains, d.key)
		}
	}
}

// countInDomains adds the node's GPUs to its domains, or with a sign of -1 takes them out.
func (n *node) countInDomains(sign int) {
	if n.open() {
		for _, d := range n.domains {
			d.free, d.taken = d.free+sign*n.free.gpus.Len(), d.taken+sign*n.taken.Len()
		}
	}
}

func (s *Scheduler) hasSeveralDomains() bool { return len(s.domains) > int(topology.Levels) }

// domainOf returns what the node must have in common with the job's others, by its Within.
// A node that lacks the label is a domain of its own.
func (c *setClass) domainOf(n *node) any {
	if c.Within == "" {
		return nil
	}
	switch level, named := topology.Named(c.Within); {
	case !c.isInADomain(n):
		return n
	case !named:
		return n.object.Labels[c.Within]
	case level == topology.NVLink:
		return n.path[level]
	default:
		return n.domains[level]
	}
}

func (c *setClass) isInADomain(n *node) bool {
	if level, named := topology.Named(c.Within); named {
		return n.path[level].Key != ""
	}
	_, labelled := n.object.Labels[c.Within]
	return labelled
}

// placementCost ranks placements. Each field counts only where those before it are equal.
type placementCost struct {
	// domains has ten bits for the number used at each level, the widest highest.
	domains int64
	// preference sums the workers' offer.tier.
	preference int32
	// opened counts the domains that were wholly free, and free the free GPUs of the narrowest.
	opened, free int32
}

func (a placementCost) plus(b placementCost) placementCost {
	return placementCost{a.domains + b.domains, a.preference + b.preference, a.opened + b.opened, a.free + b.free}
}

func (a placementCost) compare(b placementCost) int {
	if a.domains != b.domains {
		return cmp.Compare(a.domains, b.domains)
	}
	return cmp.Or(cmp.Compare(a.preference, b.preference), cmp.Compare(a.opened, b.opened), cmp.Compare(a.free, b.free))
}

func (d *domain) cost() placementCost {
	cost := placementCost{domains: 1 << (10 * (topology.NVLink - d.key.level))}
	if d.taken == 0 {
		cost.opened = 1
	}
	if d.key.level == topology.NVLink {
		cost.free = int32(d.free)
	}
	return cost
}

// comparePacking puts first the node whose use does most to leave whole domains free.
func comparePacking(a, b *node) int {
	if a.domains[topology.NVLink] == b.domains[topology.NVLink] {
		return 0
	}
	var costA, costB placementCost
	for level := range topology.Levels {
		costA, costB = costA.plus(a.domains[level].cost()), costB.plus(b.domains[level].cost())
	}
	return costA.compare(costB)
}

// fewestDomains takes the cheapest of offers that have room for the workers, in topology order.
// It solves a knapsack at each branch, since the largest spine need not have the largest leaves.
func fewestDomains(offers []offer, workers int) ([]offer, placementCost) {
	root := newBranch(offers, topology.Zone, workers)
	return root.take(workers), root.costs[workers]
}

// branch is the offers in one domain.
type branch struct {
	// costs has the least cost of each number of workers.
	costs    []placementCost
	offers   []offer
	children []*branch
	// splits[i][w] is how many workers child i takes, if it and those before it take w.
	splits [][]int16
}

func newBranch(offers []offer, level topology.Level, workers int) *branch {
	b := &branch{costs: []placementCost{{}}, offers: offers}
	if level == topology.Levels {
		for _, o := range offers {
			for range min(o.workers, workers+1-len(b.costs)) {
				b.costs = append(b.costs, b.costs[len(b.costs)-1].plus(placementCost{preference: o.tier}))
			}
		}
		return b
	}
	for _, inDomain := range groupOffers(offers, func(o offer) *domain { return o.node.domains[level] }) {
		b.addChild(newBranch(inDomain, level+1, workers), inDomain[0].node.domains[level].cost(), workers)
	}
	return b
}

func (b *branch) addChild(child *branch, entry placementCost, workers int) {
	before := b.costs
	b.costs = make([]placementCost, min(len(before)+len(child.costs)-1, workers+1))
	split := make([]int16, len(b.costs))
	for total := range b.costs {
		least := max(total-len(before)+1, 0)
		for part := least; part <= total && part < len(child.costs); part++ {
			cost := before[total-part]
			if part > 0 {
				cost = cost.plus(entry).plus(child.costs[part])
			}
			if part == least || cost.compare(b.costs[total]) < 0 {
				b.costs[total], split[total] = cost, int16(part)
			}
		}
	}
	b.children, b.splits = append(b.children, child), append(b.splits, split)
}

// take puts the domain with most workers first, so that rank 0 has most of its peers near.
func (b *branch) take(workers int) []offer {
	if b.children == nil {
		return takeOffers(b.offers, workers)
	}
	var parts [][]offer
	for i, child := range slices.Backward(b.children) {
		if part := int(b.splits[i][workers]); part > 0 {
			parts, workers = append(parts, child.take(part)), workers-part
		}
	}
	slices.Reverse(parts)
	slices.SortStableFunc(parts, func(a, b []offer) int { return cmp.Compare(workersOf(b), workersOf(a)) })
	return slices.Concat(parts...)
}
