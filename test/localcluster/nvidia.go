package localcluster

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/pkg/gpu"
)

// This file publishes what NVIDIA's device plugin and DRA driver do. It takes
// nothing from the package inventory, so that it tests how that reads them.

const (
	nvidiaResource = corev1.ResourceName("nvidia.com/gpu")
	nvidiaDriver   = "gpu.nvidia.com"
)

// devicePluginLabels are those of NVIDIA's GPU feature discovery.
func devicePluginLabels(devices []gpu.Device) map[string]string {
	if len(devices) == 0 {
		return nil
	}
	return map[string]string{
		"nvidia.com/gpu.product":          strings.ReplaceAll(devices[0].Model, " ", "-"),
		"nvidia.com/gpu.memory":           strconv.FormatInt(devices[0].Memory>>20, 10),
		"nvidia.com/gpu.count":            strconv.Itoa(len(devices)),
		"nvidia.com/gpu.replicas":         "1",
		"nvidia.com/gpu.sharing-strategy": "none",
	}
}

// publishCount lowers what is allocatable by the unhealthy GPUs. As with a real kubelet, the capacity stays.
func (n *Node) publishCount(ctx context.Context) error {
	n.sliceMu.Lock()
	defer n.sliceMu.Unlock()
	var healthy int64
	for _, d := range n.devices {
		if d.Fault == "" {
			healthy++
		}
	}
	n.kubelet.mu.Lock()
	n.allocatable[nvidiaResource] = *resource.NewQuantity(healthy, resource.DecimalSI)
	n.kubelet.mu.Unlock()
	_, err := n.kubelet.client.CoreV1().Nodes().PatchStatus(ctx, n.Name, fmt.Appendf(nil, `{"status":{"allocatable":{%q:"%d"}}}`, nvidiaResource, healthy))
	return err
}

// nvidiaDeviceName takes the minor number, which here is the index.
func nvidiaDeviceName(minor int) string { return fmt.Sprint("gpu-", minor) }

// nvidiaDevices lists the healthy GPUs, and a MIG device on one more card, which no job may get.
// The driver keeps no order, so this is not that of the indices.
func nvidiaDevices(gpus []gpu.Device) []resourcev1.Device {
	type (
		attributes = map[resourcev1.QualifiedName]resourcev1.DeviceAttribute
		capacities = map[resourcev1.QualifiedName]resourcev1.DeviceCapacity
	)
	describe := func(kind, uuid string, minor int) attributes {
		return attributes{
			"type": {StringValue: &kind}, "uuid": {StringValue: &uuid}, "productName": {StringValue: new(gpus[0].Model)},
			"brand": {StringValue: new("Nvidia")}, "architecture": {StringValue: new("Simulated")},
			"cudaComputeCapability": {VersionValue: new("9.0.0")}, "cudaDriverVersion": {VersionValue: new("13.0.0")}, "driverVersion": {VersionValue: new("580.95.5")},
			"pcieBusID":                       {StringValue: new(fmt.Sprintf("0000:%02x:00.0", 0x18+minor))},
			"resource.kubernetes.io/pcieRoot": {StringValue: new("pci0000:00")},
		}
	}
	count := func(n int64) resourcev1.DeviceCapacity {
		return resourcev1.DeviceCapacity{Value: *resource.NewQuantity(n, resource.BinarySI)}
	}

	// The name ends with the profile's number and the first and the count of its memory slices.
	tail := gpus[0].UUID[len("GPU-00000000"):]
	mig := resourcev1.Device{
		Name:       nvidiaDeviceName(len(gpus)) + "-mig-19-0-1",
		Attributes: describe("mig", "MIG-00000001"+tail, len(gpus)),
		Capacity: capacities{
			"memory": count(9984 << 20), "memorySlice0": count(1), "multiprocessors": count(16),
			"copyEngines": count(1), "decoders": count(1), "encoders": count(0), "jpegEngines": count(1), "ofaEngines": count(0),
		},
	}
	mig.Attributes["parentUUID"] = resourcev1.DeviceAttribute{StringValue: new("GPU-00000000" + tail)}
	mig.Attributes["profile"] = resourcev1.DeviceAttribute{StringValue: new("1g.10gb")}

	devices := []resourcev1.Device{mig}
	for _, d := range slices.Backward(gpus) {
		if d.Fault == "" {
			devices = append(devices, resourcev1.Device{Name: nvidiaDeviceName(d.Index), Attributes: describe("gpu", d.UUID, d.Index), Capacity: capacities{"memory": count(d.Memory)}})
		}
	}
	return devices
}

// installNVIDIAClasses creates the DeviceClasses that come with NVIDIA's DRA driver.
func (k *Kubelet) installNVIDIAClasses(ctx context.Context) error {
	for _, kind := range []string{"gpu", "mig"} {
		_, err := k.client.ResourceV1().DeviceClasses().Create(ctx, &resourcev1.DeviceClass{
			ObjectMeta: metav1.ObjectMeta{Name: kind + ".nvidia.com"},
			Spec: resourcev1.DeviceClassSpec{Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{
				Expression: fmt.Sprintf("device.driver == %[1]q && device.attributes[%[1]q].type == %[2]q", nvidiaDriver, kind),
			}}}},
		}, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	return nil
}
