package scheduler

import (
	"cmp"
	"slices"

	"github.com/gpujob/gpujob/pkg/gpu"
)

// The GPUs of a counted node have no identity. So that it can be searched like any other,
// each hold and grant there is given positions. They move only when they must.

func (n *node) assignPositions() {
	var held, granted gpu.Set
	for _, on := range n.jobs {
		on.held.gpus = takePositions(on.heldCount, n.usable&^held, on.held.gpus&on.granted.gpus, on.held.gpus)
		held, granted = held|on.held.gpus, granted|on.granted.gpus
	}
	var leaving gpu.Set
	var grants []*jobOnNode
	for _, on := range n.jobs {
		on.held.gpus |= takePositions(on.heldCount-on.held.gpus.Len(), n.usable&^held, on.granted.gpus, ^granted, n.usable)
		if held |= on.held.gpus; on.job.leaving() {
			leaving |= on.held.gpus
		}
		if on.hasGrant() {
			grants = append(grants, on)
		}
	}

	// A grant takes from a later one only if waiting would not do. One that is left short is broken.
	slices.SortFunc(grants, func(a, b *jobOnNode) int { return cmp.Compare(a.job.grant.serial, b.job.grant.serial) })
	left := n.usable
	for _, on := range grants {
		comingFree := ^held | leaving | on.held.gpus
		on.granted.gpus = takePositions(on.grantedCount(), left&comingFree, on.granted.gpus, on.held.gpus, ^held&^granted, ^granted, n.usable)
		left &^= on.granted.gpus
	}
}

// takePositions takes up to count of those that are allowed, from each choice in turn.
func takePositions(count int, allowed gpu.Set, choices ...gpu.Set) (taken gpu.Set) {
	for _, choice := range choices {
		taken |= (choice & allowed &^ taken).Lowest(count - taken.Len())
	}
	return taken
}
