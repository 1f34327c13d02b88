// Package inventory is how nodes offer GPUs: the kinds of node, what NVIDIA's plugins publish, and the format of
// gpujob's ResourceSlices. The agent encodes with it, and everything else decodes with it. Only uuid and index are required.
package inventory

import (
	"cmp"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/pkg/gpu"
)

const (
	// Driver names gpujob in slices and claims. It is also the DeviceClass, which selects only shared devices.
	Driver = "gpu.gpujob.dev"
	// QuotaKey limits a namespace's GPUs on the agent's nodes, in a ResourceQuota.
	QuotaKey               = Driver + deviceClassQuotaSuffix
	deviceClassQuotaSuffix = ".deviceclass.resource.k8s.io/devices"
)

// linkLetters spells a gpu.Link as one letter, so that the links of 64 GPUs fit an attribute.
const linkLetters = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

// DeviceName is the name of the GPU with this UUID in slices and claims.
func DeviceName(uuid string) string { return strings.ToLower(uuid) }

// Encode describes a GPU for a ResourceSlice.
func Encode(d gpu.Device) resourcev1.Device {
	out := resourcev1.Device{
		Name: DeviceName(d.UUID),
		Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
			"uuid":    text(d.UUID),
			"index":   {IntValue: ptr.To(int64(d.Index))},
			"healthy": {BoolValue: ptr.To(d.Fault == "")},
		},
	}
	if d.Model != "" {
		out.Attributes["model"] = text(d.Model)
	}
	if d.Fault != "" {
		out.Attributes["fault"] = text(d.Fault)
	}
	if d.NUMA >= 0 {
		out.Attributes["numa"] = resourcev1.DeviceAttribute{IntValue: ptr.To(int64(d.NUMA))}
	}
	if len(d.Links) > 0 {
		letters := make([]byte, len(d.Links))
		for i, link := range d.Links {
			letters[i] = linkLetters[min(int(link), len(linkLetters)-1)]
		}
		out.Attributes["links"] = text(string(letters))
	}
	if d.Memory > 0 {
		out.Capacity = map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{
			"memory": {Value: *resource.NewQuantity(d.Memory, resource.BinarySI)},
		}
	}
	return out
}

func text(s string) resourcev1.DeviceAttribute {
	s = strings.ToValidUTF8(s[:min(len(s), resourcev1.DeviceAttributeMaxValueLength)], "")
	return resourcev1.DeviceAttribute{StringValue: &s}
}

func decodeDevice(in *resourcev1.Device) (gpu.Device, bool) {
	uuid, index := in.Attributes["uuid"].StringValue, in.Attributes["index"].IntValue
	if uuid == nil || index == nil || DeviceName(*uuid) != in.Name {
		return gpu.Device{}, false
	}
	memory := in.Capacity["memory"].Value
	d := gpu.Device{
		UUID:   *uuid,
		Index:  int(*index),
		Model:  ptr.Deref(in.Attributes["model"].StringValue, ""),
		Memory: memory.Value(),
		NUMA:   int(ptr.Deref(in.Attributes["numa"].IntValue, -1)),
	}
	if !ptr.Deref(in.Attributes["healthy"].BoolValue, true) {
		d.Fault = cmp.Or(ptr.Deref(in.Attributes["fault"].StringValue, ""), "marked unhealthy")
	}
	for _, letter := range []byte(ptr.Deref(in.Attributes["links"].StringValue, "")) {
		d.Links = append(d.Links, gpu.Link(max(strings.IndexByte(linkLetters, letter), 0)))
	}
	return d, true
}
