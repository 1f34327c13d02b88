package scheduler

import (
	"encoding/json"
	"slices"

	"github.com/gpujob/gpujob/internal/inventory"
)

// requestClass is a Demand, parsed for searching.
type requestClass struct {
	sets []*setClass
	// key is the same for equal demands. Of their labels it has only what their own rules read.
	key string
	// workers and gpus sum over the sets.
	workers, gpus int
	// within, unless empty, is the Within of all sets with GPUs.
	within string
	// hasCPUSet is set if any set has no GPUs, and hasRules if any has rules between pods.
	hasCPUSet, hasRules bool

	// kinds and guaranteedModels are restrictions that each set has a copy of. The key leaves them out.
	kinds            inventory.KindSet
	guaranteedModels modelsBySet
}

// modelsBySet has some GPU models for each set, and none for one that has no GPUs.
type modelsBySet [][]string

func (m modelsBySet) count() (models int) {
	for _, ofSet := range m {
		models += len(ofSet)
	}
	return models
}

func newRequestClass(namespace string, d Demand) *requestClass {
	c, gpuWorkers := &requestClass{kinds: inventory.AllKinds}, 0
	for _, set := range d {
		if set.GPUs > 0 {
			gpuWorkers += max(set.Workers, 1)
		}
	}
	for i, set := range d {
		if set.Workers = max(set.Workers, 1); set.GPUs == 0 || gpuWorkers == 1 {
			set.Within = ""
		}
		parsed := newSetClass(namespace, set, i, c.workers)
		key, _ := json.Marshal(set) // A PodSet has nothing that JSON cannot hold.
		c.sets, c.key = append(c.sets, parsed), c.key+string(key)
		c.workers, c.gpus, c.within = c.workers+set.Workers, c.gpus+parsed.totalGPUs(), max(c.within, set.Within)
		c.hasCPUSet, c.hasRules = c.hasCPUSet || set.GPUs == 0, c.hasRules || parsed.hasRules
	}
	for _, set := range c.sets {
		for _, other := range c.sets {
			c.key += set.matchKey(other)
		}
	}
	return c
}

func (c *requestClass) totalGPUs() int { return c.gpus }

// uniform returns the set of a job whose workers are all alike and have GPUs, or else nil. The indexes of
// free GPUs and of releases answer for such a job directly. Any other is placed by trial; see roles.go.
func (c *requestClass) uniform() *setClass {
	if len(c.sets) == 1 && !c.hasCPUSet {
		return c.sets[0]
	}
	return nil
}

// gpuSets returns the sets that have GPUs.
func (c *requestClass) gpuSets() []*setClass {
	if !c.hasCPUSet {
		return c.sets
	}
	return slices.DeleteFunc(slices.Clone(c.sets), func(set *setClass) bool { return set.GPUs == 0 })
}

// setOf takes a rank past the end for the last set's.
func (c *requestClass) setOf(rank int) *setClass {
	for _, set := range c.sets {
		if rank < set.firstRank+set.Workers {
			return set
		}
	}
	return c.sets[len(c.sets)-1]
}

// competesFor reports whether the job could use what is reserved or comes free on a node. A launcher
// can go almost anywhere, and must not make its job wait behind jobs that want other GPUs.
func (c *requestClass) competesFor(n *node) bool {
	return slices.ContainsFunc(c.sets, func(set *setClass) bool { return (set.GPUs > 0 || c.gpus == 0) && set.mayUse(n) })
}

// only returns the class of a job that may use just these kinds of node.
func (c *requestClass) only(kinds inventory.KindSet) *requestClass {
	if c.kinds == kinds {
		return c
	}
	return c.restricted(kinds, c.guaranteedModels)
}

// onGuarantee returns the class of a job that acts on its guarantee of these models, or with none of one that does not.
func (c *requestClass) onGuarantee(models modelsBySet) *requestClass {
	if models == nil && c.guaranteedModels == nil {
		return c
	}
	return c.restricted(c.kinds, models)
}

func (c *requestClass) restricted(kinds inventory.KindSet, models modelsBySet) *requestClass {
	class := *c
	class.kinds, class.guaranteedModels, class.sets = kinds, models, make([]*setClass, len(c.sets))
	for i, original := range c.sets {
		set := *original
		if set.kinds, set.guaranteedModels = kinds, nil; models != nil {
			set.guaranteedModels = models[i]
		}
		class.sets[i] = &set
	}
	return &class
}
