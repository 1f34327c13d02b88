package view

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// allocation says whose a GPU is.
type allocation struct {
	// id is what the scheduler calls the owner. It is empty for what belongs to no job.
	id scheduler.JobID
	// job is nil if the user may not see it, or if it is gone.
	job *v1alpha1.GPUJob
	// otherPod is set on a shared node for a pod that is not a GPUJob's, and stays if that always restarts.
	otherPod, stays bool
	// pod is that pod, or on a counted node the worker's. It is nil if the user may not see it.
	pod *corev1.Pod
}

// allocations are the GPUs that are held, by node and deviceKey.
type allocations map[string]map[string]allocation

// deviceKey is a GPU's name in claims. Those of a counted node are numbered, and held from 0 up.
func (n Node) deviceKey(d gpu.Device) string {
	if n.Kind == inventory.Counted {
		return strconv.Itoa(d.Index)
	}
	return inventory.NameOn(n.Kind, d.UUID, d.Index)
}

func (all allocations) set(node, device string, a allocation) {
	if all[node] == nil {
		all[node] = map[string]allocation{}
	}
	all[node][device] = a
}

func (all allocations) addCounted(node string, gpus int, a allocation) {
	for range min(gpus, inventory.MaxCounted) {
		all.set(node, strconv.Itoa(len(all[node])), a)
	}
}

func (c *Cluster) allocations(nodes []Node) allocations {
	all := allocations{}
	if c.AllClaims {
		c.addClaimed(all, nodes)
	}
	c.addFromStatus(all)
	for _, n := range nodes {
		if n.Kind == inventory.Counted {
			c.addCountedPods(all, n)
		}
		if n.Kind == inventory.Counted && (!c.AllPods || !c.AllJobs) || n.Kind != inventory.Counted && !c.AllClaims {
			c.addOccupied(all, n)
		}
	}
	return all
}

// addClaimed takes names from the jobs and pods alone, so the right to read claims shows
// no name that the right to list those would not.
func (c *Cluster) addClaimed(all allocations, nodes []Node) {
	kinds := map[string]inventory.Kind{}
	for _, n := range nodes {
		kinds[n.Name] = n.Kind
	}
	for _, claim := range c.Cache.AllClaims() {
		node, devices := inventory.Claimed(claim)
		if !c.Cache.HoldsGPUs(claim) || kinds[node] == inventory.Counted {
			continue
		}
		a := c.holderOf(claim, kinds[node])
		for _, device := range devices {
			// A GPU can have two claims while the earlier one waits to be collected.
			if known := all[node][device].job; known == nil || (a.job != nil && usage.HeldGPUs(&a.job.Status) > 0) {
				all.set(node, device, a)
			}
		}
	}
}

// holderOf leaves the workers on shared nodes to addFromStatus, unless the user may not see their job.
func (c *Cluster) holderOf(claim *resourcev1.ResourceClaim, kind inventory.Kind) allocation {
	id := cluster.LabelledJob(claim)
	if job := c.Cache.Job(id); !kind.Shared() || id != "" && job == nil && !c.AllJobs {
		return allocation{id: id, job: job}
	}
	pods := c.Cache.PodsOf(claim)
	a := allocation{otherPod: true, stays: slices.ContainsFunc(pods, cluster.Stays)}
	if i := slices.IndexFunc(pods, podset.Live); i >= 0 {
		a.pod = pods[i]
	}
	return a
}

func (c *Cluster) addFromStatus(all allocations) {
	for _, job := range c.jobs() {
		kind := inventory.KindNamed(job.Status.NodeKind)
		if c.AllClaims && !kind.Shared() {
			continue
		}
		for _, w := range usage.ActiveWorkers(&job.Status) {
			a := allocation{id: cluster.IDOf(job), job: job}
			for _, name := range cluster.DeviceNames(kind, w.Devices) {
				all.set(w.Node, name, a)
			}
			if kind == inventory.Counted {
				a.pod = c.Cache.Pod(job.Namespace, w.Pod)
				all.addCounted(w.Node, int(usage.GPUsOf(&job.Status, w)), a)
			}
		}
	}
}

func (c *Cluster) addCountedPods(all allocations, n Node) {
	listed := map[*corev1.Pod]bool{}
	for _, a := range all[n.Name] {
		listed[a.pod] = true
	}
	for _, pod := range c.Cache.DevicePluginPodsOn(n.Node) {
		a := allocation{otherPod: true, stays: cluster.Stays(pod), pod: pod}
		if owner := cluster.OwnerOf(pod); owner != "" && c.Cache.Job(owner) == nil && !c.AllJobs {
			a = allocation{id: owner, pod: pod}
		}
		if !listed[pod] {
			all.addCounted(n.Name, cluster.CountedGPUsOf(pod), a)
		}
	}
}

// addOccupied adds what else the ConfigMap says is taken. It does not say by which job, so all count as one.
func (c *Cluster) addOccupied(all allocations, n Node) {
	indices, others := strings.FieldsFunc(c.Occupancy[n.Name], func(r rune) bool { return r == ',' }), c.OtherPods[n.Name]
	for _, a := range all[n.Name] {
		if a.otherPod {
			others.Held--
		}
		if a.stays {
			others.Staying--
		}
	}
	for _, d := range n.GPUs {
		taken := slices.Contains(indices, strconv.Itoa(d.Index))
		if n.Kind == inventory.Counted {
			taken = d.Index < len(indices)
		}
		if _, known := all[n.Name][n.deviceKey(d)]; known || !taken {
			continue
		}
		a := allocation{id: scheduler.JobID("hidden on " + n.Name)}
		if others.Held > 0 {
			a = allocation{otherPod: true, stays: others.Staying > 0}
			others.Held, others.Staying = others.Held-1, others.Staying-1
		}
		all.set(n.Name, n.deviceKey(d), a)
	}
}

func (c *Cluster) holderName(a allocation) string {
	switch {
	case !a.otherPod:
		return c.nameOf(a.job)
	case a.pod == nil:
		return "(a pod that is not a GPUJob)"
	}
	return "pod " + a.pod.Namespace + "/" + a.pod.Name
}
