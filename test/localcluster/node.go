package localcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/machine"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// NodeSpec describes a simulated node.
type NodeSpec struct {
	Name string
	// Machine names its GPUs, as internal/machine does: dgx-h100, or dgx-a100:4. Empty means none.
	Machine string
	// Kind decides how the node offers its GPUs, and which of gpujob's labels it has.
	Kind inventory.Kind
	// Driver publishes the GPUs under a DRA driver that gpujob does not know.
	Driver string
	// DevicePlugin offers the GPUs as a counted node does, but adds none of gpujob's labels.
	DevicePlugin bool
	// Resources adds to or replaces the default 128 CPUs, 1Ti of memory, 1Ti of disk and 110 pods.
	Resources corev1.ResourceList
	Labels    map[string]string
	Taints    []corev1.Taint
}

// Node is a simulated node with its agent, or with one of NVIDIA's plugins. The agent follows
// the label gpujob.dev/shared, and not the admin's node annotations.
type Node struct {
	Name string

	kubelet *Kubelet
	spec    NodeSpec
	owner   []metav1.OwnerReference

	// Guarded by the kubelet's mutex.
	silent      bool
	allocatable corev1.ResourceList
	runs        map[types.UID]*run // the pods that hold room here

	sliceMu    sync.Mutex
	devices    []gpu.Device
	mode       inventory.Mode
	generation int64
}

// AddNodes adds many nodes, several at a time.
func (k *Kubelet) AddNodes(ctx context.Context, specs ...NodeSpec) ([]*Node, error) {
	nodes := make([]*Node, len(specs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, spec := range specs {
		group.Go(func() (err error) {
			nodes[i], err = k.AddNode(ctx, spec)
			return err
		})
	}
	return nodes, group.Wait()
}

func (k *Kubelet) newNode(spec NodeSpec) (_ *Node, err error) {
	spec.Driver = cmp.Or(spec.Driver, spec.Kind.Driver())
	n := &Node{Name: spec.Name, kubelet: k, spec: spec, runs: map[types.UID]*run{}}
	n.mode.Shared = spec.Kind == inventory.SharedAgent
	if spec.Machine != "" {
		if n.devices, err = machine.Describe(spec.Machine, spec.Name); err != nil {
			return nil, err
		}
	}
	n.allocatable = corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("128"), corev1.ResourceMemory: resource.MustParse("1Ti"),
		corev1.ResourceEphemeralStorage: resource.MustParse("1Ti"), corev1.ResourcePods: resource.MustParse("110"),
	}
	if n.hasDevicePlugin() {
		n.allocatable[nvidiaResource] = *resource.NewQuantity(int64(len(n.devices)), resource.DecimalSI)
	}
	maps.Copy(n.allocatable, spec.Resources)
	return n, nil
}

func (n *Node) hasDevicePlugin() bool { return n.spec.DevicePlugin || n.spec.Kind == inventory.Counted }

func (n *Node) hasAgent() bool {
	return n.spec.Machine != "" && n.spec.Driver == inventory.Driver && !n.hasDevicePlugin()
}

// AddNode creates a ready Node, its Lease and its ResourceSlice, and runs the pods bound to it.
// The first node with NVIDIA's DRA driver also brings that driver's DeviceClasses.
func (k *Kubelet) AddNode(ctx context.Context, spec NodeSpec) (*Node, error) {
	n, err := k.newNode(spec)
	if err != nil {
		return nil, err
	}
	if spec.Kind == inventory.SharedNVIDIA {
		if err := k.installNVIDIAClasses(ctx); err != nil {
			return nil, err
		}
	}
	created, err := k.client.CoreV1().Nodes().Create(ctx, n.object(), metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("adding node %s: %w", n.Name, err)
	}
	n.owner = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: created.UID, Controller: ptr.To(true)}}
	k.mu.Lock()
	k.nodes[n.Name] = n
	k.mu.Unlock()
	k.syncNode(n.Name)
	if err := n.renewLease(ctx); err != nil {
		return nil, err
	}
	return n, n.PublishSlice(ctx)
}

func (n *Node) object() *corev1.Node {
	labels := map[string]string{
		corev1.LabelHostname: n.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
		// Without the old spellings, kube-controller-manager patches every node to add them.
		"beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "amd64",
	}
	if n.hasAgent() {
		labels[v1alpha1.LabelEnabled] = "true"
	}
	if n.spec.Kind.Shared() {
		labels[v1alpha1.LabelShared] = "true"
	}
	if n.hasDevicePlugin() {
		maps.Copy(labels, devicePluginLabels(n.devices))
	}
	maps.Copy(labels, n.spec.Labels)
	now := metav1.Now()
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: labels},
		Spec:       corev1.NodeSpec{Taints: n.spec.Taints},
		Status: corev1.NodeStatus{
			Capacity: n.allocatable, Allocatable: n.allocatable,
			Conditions: []corev1.NodeCondition{{
				Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", Message: "the kubelet is simulated",
				LastHeartbeatTime: now, LastTransitionTime: now,
			}},
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: n.kubelet.port}},
			NodeInfo: corev1.NodeSystemInfo{
				KubeletVersion: n.kubelet.version, OSImage: "simulated", ContainerRuntimeVersion: "simulated://1",
				OperatingSystem: "linux", Architecture: "amd64",
			},
		},
	}
}

func (n *Node) renewLease(ctx context.Context) error {
	leases := n.kubelet.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	now := metav1.NowMicro()
	patch := fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, now.UTC().Format(metav1.RFC3339Micro))
	_, err := leases.Patch(ctx, n.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		_, err = leases.Create(ctx, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: n.Name, OwnerReferences: n.owner},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &n.Name, LeaseDurationSeconds: ptr.To[int32](40), RenewTime: &now},
		}, metav1.CreateOptions{})
	}
	return err
}

// Devices returns the node's GPUs, by index.
func (n *Node) Devices() []gpu.Device {
	n.sliceMu.Lock()
	defer n.sliceMu.Unlock()
	return slices.Clone(n.devices)
}

// DeviceName is what slices and claims call one of the node's GPUs.
func (n *Node) DeviceName(index int) string {
	if n.spec.Kind == inventory.SharedNVIDIA {
		return nvidiaDeviceName(index)
	}
	return inventory.DeviceName(n.Devices()[index].UUID)
}

// SetFault marks a GPU as bad, or as good again if the fault is empty. Pods that use it run on.
// The agent says so in the slice, NVIDIA's DRA driver leaves the GPU out, and the device plugin offers one less.
func (n *Node) SetFault(ctx context.Context, index int, fault string) error {
	if index < 0 || index >= len(n.Devices()) {
		return fmt.Errorf("node %s has no GPU %d", n.Name, index)
	}
	n.sliceMu.Lock()
	n.devices[index].Fault = fault
	n.sliceMu.Unlock()
	if n.hasDevicePlugin() {
		return n.publishCount(ctx)
	}
	return n.PublishSlice(ctx)
}

func (n *Node) sliceName() string { return n.Name + "-" + n.spec.Driver }

// PublishSlice writes the node's ResourceSlice, as a new generation of its pool.
func (n *Node) PublishSlice(ctx context.Context) error {
	n.sliceMu.Lock()
	defer n.sliceMu.Unlock()
	if len(n.devices) == 0 || n.hasDevicePlugin() {
		return nil
	}
	n.generation++
	slice := &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: n.sliceName(), OwnerReferences: n.owner},
		Spec: resourcev1.ResourceSliceSpec{
			Driver: n.spec.Driver, NodeName: &n.Name,
			Pool: resourcev1.ResourcePool{Name: n.Name, Generation: n.generation, ResourceSliceCount: 1},
		},
	}
	if n.spec.Kind == inventory.SharedNVIDIA {
		slice.Spec.Devices = nvidiaDevices(n.devices)
	} else {
		for _, device := range n.devices {
			slice.Spec.Devices = append(slice.Spec.Devices, n.mode.Mark(inventory.Encode(device)))
		}
	}
	client := n.kubelet.client.ResourceV1().ResourceSlices()
	_, err := client.Create(ctx, slice, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = client.Update(ctx, slice, metav1.UpdateOptions{})
	}
	return err
}

// RemoveSlice deletes the node's ResourceSlice, as a kubelet does when it restarts or the agent goes away.
func (n *Node) RemoveSlice(ctx context.Context) error {
	return ignoreNotFound(n.kubelet.client.ResourceV1().ResourceSlices().Delete(ctx, n.sliceName(), metav1.DeleteOptions{}))
}

// Silence makes the node stop reporting on itself and its pods. Nobody knows
// until Options.NodeGracePeriod has passed.
func (n *Node) Silence() {
	n.kubelet.mu.Lock()
	defer n.kubelet.mu.Unlock()
	n.silent = true
}

// PowerOff silences the node and marks it Ready=Unknown at once, as
// kube-controller-manager would later. That then adds the taints itself.
func (n *Node) PowerOff(ctx context.Context) error {
	n.Silence()
	return n.setReady(ctx, corev1.ConditionUnknown, "NodeStatusUnknown", "Kubelet stopped posting node status.")
}

// PowerOn boots the node. The pods that ran on it have failed.
func (n *Node) PowerOn(ctx context.Context) error {
	n.kubelet.mu.Lock()
	for _, run := range n.runs {
		run.lose(time.Now())
	}
	n.kubelet.mu.Unlock()
	return n.Reconnect(ctx)
}

// Reconnect ends a Silence or PowerOff that was only the network's: the pods have run on.
func (n *Node) Reconnect(ctx context.Context) error {
	n.kubelet.mu.Lock()
	n.silent = false
	n.kubelet.mu.Unlock()
	n.kubelet.syncNode(n.Name)
	n.kubelet.agents.Add(n.Name)
	return errors.Join(n.renewLease(ctx), n.setReady(ctx, corev1.ConditionTrue, "KubeletReady", "the kubelet is simulated"))
}

func (n *Node) setReady(ctx context.Context, status corev1.ConditionStatus, reason, message string) error {
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":%q,"reason":%q,"message":%q,"lastHeartbeatTime":%[4]q,"lastTransitionTime":%[4]q}]}}`,
		status, reason, message, time.Now().UTC().Format(time.RFC3339))
	_, err := n.kubelet.client.CoreV1().Nodes().PatchStatus(ctx, n.Name, patch)
	return err
}

// Remove deletes the Node and its slice. kube-controller-manager collects its pods about a minute later.
func (n *Node) Remove(ctx context.Context) error {
	n.kubelet.mu.Lock()
	delete(n.kubelet.nodes, n.Name)
	n.kubelet.mu.Unlock()
	return errors.Join(n.RemoveSlice(ctx), ignoreNotFound(n.kubelet.client.CoreV1().Nodes().Delete(ctx, n.Name, metav1.DeleteOptions{})))
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
