package scheduler

import (
	"encoding/json"
	"fmt"

	"github.com/gpujob/gpujob/pkg/gpu"
)

// requestClass is a Demand, parsed for searching.
type requestClass struct {
	PodSet
	// key is the same for equal demands.
	key      string
	requests resourceVector
	nodeFilter
}

func newRequestClass(d Demand) *requestClass {
	if len(d) != 1 {
		panic(fmt.Sprintf("scheduler: a demand must have one pod set, not %d", len(d)))
	}
	set := d[0]
	set.Workers, set.GPUs = max(set.Workers, 1), max(set.GPUs, 1)
	key, _ := json.Marshal(set) // A PodSet has nothing that JSON cannot hold.
	return &requestClass{PodSet: set, key: string(key), requests: vectorOf(set.Requests), nodeFilter: newNodeFilter(set)}
}

func (c *requestClass) totalGPUs() int { return c.Workers * c.GPUs }

// workersIn returns how many workers fit in the room, using only the given GPUs.
func (c *requestClass) workersIn(n *node, r room, gpus gpu.Set) int {
	most := min(c.Workers, (r.gpus&gpus).Len()/c.GPUs)
	if most == 0 {
		return 0
	}
	if c.OnePerNode {
		most = 1
	}
	return min(most, r.resources.fits(c.requests), n.allocator.Capacity(r.gpus&gpus, c.GPUs, c.Selector.NVLink))
}

// mostWorkersIn returns how many workers fit in the room on any one model.
func (c *requestClass) mostWorkersIn(n *node, r room) (most int) {
	for _, gpus := range c.models(n) {
		most = max(most, c.workersIn(n, r, gpus))
	}
	return most
}
