package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// inventoryRole is the ClusterRole that lets a user read nodes, slices and occupancy.
const inventoryRole = "gpujob-inventory-reader"

// Why an admin has closed a node.
const nodeDrained, nodeCordoned = "is drained", "is cordoned"

// node is a machine that has, or should have, gpujob's GPUs.
type node struct {
	*corev1.Node
	devices []gpu.Device
	// rival, unless empty, says how another GPU manager shows here.
	rival string
	// taken maps the device names that are held to their job, which is nil
	// where the user may not see it.
	taken map[string]*v1alpha1.GPUJob
}

func (n *node) enabled() bool { return n.Labels[v1alpha1.LabelEnabled] == "true" }

// closed says why no new job goes to the node, or is empty.
func (n *node) closed() string {
	switch {
	case !inventory.Ready(n.Node):
		return "is not ready"
	case inventory.Drained(n.Node):
		return nodeDrained
	case n.Spec.Unschedulable:
		return nodeCordoned
	}
	return n.rival
}

// readNodes returns gpujob's nodes by name, and the other nodes that have GPUs.
func (s *session) readNodes(ctx context.Context) (ours, others []*node, err error) {
	nodes, err := s.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	published, err := s.kube.ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	byNode := map[string][]*resourcev1.ResourceSlice{}
	for _, slice := range pointers(published.Items) {
		name := ptr.Deref(slice.Spec.NodeName, "")
		byNode[name] = append(byNode[name], slice)
	}

	for _, object := range pointers(nodes.Items) {
		n := &node{
			Node: object, rival: inventory.Rival(object, byNode[object.Name]), taken: map[string]*v1alpha1.GPUJob{},
			devices: inventory.WithCordons(object, inventory.Decode(object.Name, byNode[object.Name])),
		}
		switch {
		case n.enabled() || len(n.devices) > 0:
			ours = append(ours, n)
		case n.rival != "" || n.Labels["nvidia.com/gpu.present"] == "true":
			others = append(others, n)
		}
	}
	slices.SortFunc(ours, func(a, b *node) int { return compareNames(a.Name, b.Name) })
	return ours, others, nil
}

// cluster is the GPUs and their holders, as far as the user may see.
type cluster struct {
	nodes []*node
	jobs  []*v1alpha1.GPUJob
	// allJobs and allHolders say whether other namespaces are covered.
	allJobs, allHolders bool
}

// readCluster fails with a Forbidden error for a user without the inventory role.
func (s *session) readCluster(ctx context.Context) (*cluster, error) {
	nodes, _, err := s.readNodes(ctx)
	if err != nil {
		return nil, err
	}
	c := &cluster{nodes: nodes, allJobs: true, allHolders: true}
	if c.jobs, err = s.listJobs(ctx, metav1.NamespaceAll, ""); apierrors.IsForbidden(err) {
		c.allJobs = false
		c.jobs, err = s.listJobs(ctx, s.namespace, "")
	}
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}

	claims, err := s.kube.ResourceV1().ResourceClaims(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err == nil {
		c.takeClaimed(claims.Items)
		return c, nil
	}
	if !apierrors.IsForbidden(err) {
		return nil, err
	}
	occupancy, err := s.kube.CoreV1().ConfigMaps(inventory.OccupancyNamespace).Get(ctx, inventory.OccupancyName, metav1.GetOptions{})
	switch {
	case err == nil:
		c.takeOccupied(occupancy.Data)
	case apierrors.IsForbidden(err) || apierrors.IsNotFound(err):
		c.allHolders = c.allJobs
	default:
		return nil, err
	}
	c.takeFromStatus()
	if !c.allHolders {
		s.note("GPUs that other namespaces hold show as free, as the ConfigMap %s/%s cannot be read", inventory.OccupancyNamespace, inventory.OccupancyName)
	}
	return c, nil
}

func (c *cluster) byName() map[string]*node {
	nodes := map[string]*node{}
	for _, n := range c.nodes {
		nodes[n.Name] = n
	}
	return nodes
}

// takeClaimed names a holder from the list of jobs alone, so that the right to
// read claims shows no name that the right to list jobs would not.
func (c *cluster) takeClaimed(claims []resourcev1.ResourceClaim) {
	nodes, jobs := c.byName(), map[types.UID]*v1alpha1.GPUJob{}
	for _, job := range c.jobs {
		jobs[job.UID] = job
	}
	for _, claim := range pointers(claims) {
		name, devices := inventory.Claimed(claim)
		job := jobs[types.UID(claim.Labels[v1alpha1.LabelJobUID])]
		if job != nil && job.Namespace != claim.Namespace {
			job = nil
		}
		// Claims are cleaned up some time after their job has let go.
		if n := nodes[name]; n != nil && (job == nil || !job.Status.Phase.Finished()) {
			for _, device := range devices {
				n.taken[device] = cmp.Or(job, n.taken[device])
			}
		}
	}
}

func (c *cluster) takeOccupied(occupancy map[string]string) {
	for _, n := range c.nodes {
		indices := strings.Split(occupancy[n.Name], ",")
		for _, d := range n.devices {
			if slices.Contains(indices, strconv.Itoa(d.Index)) {
				n.taken[inventory.DeviceName(d.UUID)] = nil
			}
		}
	}
}

func (c *cluster) takeFromStatus() {
	nodes := c.byName()
	for _, job := range c.jobs {
		for _, w := range holders(job) {
			for _, d := range w.Devices {
				if n := nodes[w.Node]; n != nil {
					n.taken[inventory.DeviceName(d.UUID)] = job
				}
			}
		}
	}
}

// holderName names a job that is in the way, where the user may know it.
func (c *cluster) holderName(job *v1alpha1.GPUJob) string {
	switch {
	case job != nil:
		return job.Namespace + "/" + job.Name
	case c.allJobs:
		return "(a deleted job, ending)"
	}
	return "(another namespace)"
}

func noInventory(consequence string) string {
	return fmt.Sprintf("you may not read the cluster's GPUs, so %s; an admin can bind you to the ClusterRole %s", consequence, inventoryRole)
}

// livePods returns the pods of every namespace that take room on a node.
func (s *session) livePods(ctx context.Context) ([]*corev1.Pod, error) {
	list, err := s.kube.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed",
	})
	if err != nil {
		return nil, err
	}
	return pointers(list.Items), nil
}

func usesRivalGPU(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers), func(c corev1.Container) bool {
		asked := c.Resources.Limits[inventory.RivalResource]
		return asked.Sign() > 0
	})
}
