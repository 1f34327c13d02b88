// Package view is what list, why, gpus and usage report, as data for a caller to render.
// It makes no API calls, reads no clock and prints nothing. It takes the controller's own
// definitions from the packages cluster, scheduler and usage, and names no job that it was not given.
//
// Its text comes from the cluster as it is, so the caller must escape it.
package view

import (
	"slices"
	"strconv"
	"strings"

	"github.com/fvbommel/sortorder"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/internal/topology"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// Cluster is as much of a cluster as one user may read.
type Cluster struct {
	// Cache must have the pods that have ended too, or their claims count as held.
	Cache *cluster.Cache
	// AllJobs, AllClaims and AllPods say whether Cache has those of every namespace.
	AllJobs, AllClaims, AllPods bool
	// AllVolumes says whether it has the free PersistentVolumes.
	AllVolumes bool
	// TopologyLabels are the controller's.
	TopologyLabels topology.NetworkLabels
	// Occupancy is the data of the controller's ConfigMap. It is read only without AllClaims.
	Occupancy map[string]string
}

// Node is a machine that has, or should have, GPUs.
type Node struct {
	*corev1.Node
	GPUs []gpu.Device
	// Closed is cluster.Cache.ClosedReason, and OtherManager is cluster.Cache.OtherGPUManager.
	Closed, OtherManager string
}

// Nodes returns gpujob's nodes, and the other nodes that have GPUs. Both have gpu-2 before gpu-10.
func Nodes(cache *cluster.Cache) (ours, others []Node) {
	all := cache.AllNodes()
	slices.SortFunc(all, func(a, b *corev1.Node) int { return sortorder.NaturalCompare(a.Name, b.Name) })
	for _, object := range all {
		n := Node{Node: object, GPUs: cache.GPUs(object), Closed: cache.ClosedReason(object), OtherManager: cache.OtherGPUManager(object)}
		switch {
		case n.Labels[v1alpha1.LabelEnabled] == "true" || len(n.GPUs) > 0:
			ours = append(ours, n)
		case n.OtherManager != "" || n.Labels["nvidia.com/gpu.present"] == "true":
			others = append(others, n)
		}
	}
	return ours, others
}

// allocation says whose a GPU is.
type allocation struct {
	// id is what the scheduler calls the owner. It is empty for a claim of no job.
	id scheduler.JobID
	// job is nil if the user may not see it, or if it is gone.
	job *v1alpha1.GPUJob
}

// allocations are the GPUs that are held, by node and device name.
type allocations map[string]map[string]allocation

func (all allocations) set(node, device string, a allocation) {
	if all[node] == nil {
		all[node] = map[string]allocation{}
	}
	all[node][device] = a
}

func (c *Cluster) allocations(nodes []Node) allocations {
	all := allocations{}
	if c.AllClaims {
		c.addClaimed(all)
	} else {
		c.addOccupied(all, nodes)
		c.addFromStatus(all)
	}
	return all
}

// addClaimed takes names from the jobs alone, so the right to read claims shows
// no name that the right to list jobs would not.
func (c *Cluster) addClaimed(all allocations) {
	for _, claim := range c.Cache.AllClaims() {
		if !c.Cache.HoldsGPUs(claim) {
			continue
		}
		id := cluster.LabelledJob(claim)
		a := allocation{id, c.Cache.Job(id)}
		node, devices := inventory.Claimed(claim)
		for _, device := range devices {
			// A GPU can have two claims while the earlier one waits to be collected.
			if known := all[node][device].job; known == nil || (a.job != nil && usage.HeldGPUs(&a.job.Status) > 0) {
				all.set(node, device, a)
			}
		}
	}
}

// addOccupied counts all that is taken on a node as one job, since the ConfigMap does not say whose it is.
func (c *Cluster) addOccupied(all allocations, nodes []Node) {
	for _, n := range nodes {
		indices := strings.Split(c.Occupancy[n.Name], ",")
		for _, d := range n.GPUs {
			if slices.Contains(indices, strconv.Itoa(d.Index)) {
				all.set(n.Name, inventory.DeviceName(d.UUID), allocation{id: scheduler.JobID("hidden on " + n.Name)})
			}
		}
	}
}

func (c *Cluster) addFromStatus(all allocations) {
	for _, job := range c.jobs() {
		for _, w := range usage.ActiveWorkers(&job.Status) {
			for _, d := range w.Devices {
				all.set(w.Node, inventory.DeviceName(d.UUID), allocation{cluster.IDOf(job), job})
			}
		}
	}
}

func (c *Cluster) jobs() []*v1alpha1.GPUJob { return c.Cache.JobsIn(metav1.NamespaceAll) }

// nameOf takes nil for a job that is not in the cache.
func (c *Cluster) nameOf(job *v1alpha1.GPUJob) string {
	switch {
	case job != nil:
		return job.Namespace + "/" + job.Name
	case c.AllJobs:
		return "(a deleted job, ending)"
	}
	return "(another namespace)"
}
