package controller

import (
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/lifecycle"
)

// syncArray queues the jobs on which a change among an array's members bears. It decides nothing:
// each of them reads the cache for itself. A handler could not afford this for every member of a large array.
func (c *controller) syncArray(k key) {
	members := c.cache.MembersOf(k.namespace, k.name)
	for _, job := range lifecycle.NextInArray(members) {
		c.enqueueJob(cluster.IDOf(job))
	}

	// Most members' ends change nothing for those who wait, which may be another large array.
	outcome := c.cache.OutcomeOf(k.namespace, k.name)
	last, _ := c.arrayOutcomes.Swap(k, outcome)
	if len(members) == 0 {
		c.arrayOutcomes.Delete(k)
	}
	if last != outcome || !outcome.Unfinished {
		c.enqueueReferrers(cluster.JobReference(k.namespace, k.name), 0)
	}
}
