package inventory

import (
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// Mode is what the agent says, on each of its devices, of who may allocate them.
//
// The two allocators must never overlap, so a change takes three steps. The agent publishes a new
// Change, which closes the node to both. The controller lists that under AnnotationEmptied once
// nothing holds a GPU there. Then the agent turns Shared over, and drops Change.
type Mode struct {
	// Shared lets the DeviceClass select the healthy devices, unless Change is set.
	Shared bool
	// Change is a random word, so that no earlier answer can be taken for this one's.
	Change string
}

// Mark adds the mode to a device from Encode. The zero Mode adds nothing.
func (m Mode) Mark(d resourcev1.Device) resourcev1.Device {
	if m.Shared {
		d.Attributes["shared"] = resourcev1.DeviceAttribute{BoolValue: new(true)}
	}
	if m.Change != "" {
		d.Attributes["change"] = text(m.Change)
	}
	return d
}

func decodeMode(d *resourcev1.Device) Mode {
	return Mode{Shared: ptr.Deref(d.Attributes["shared"].BoolValue, false), Change: ptr.Deref(d.Attributes["change"].StringValue, "")}
}

// ModeOf reads slices as GPUsOf does. It reports false if the agent publishes no device.
func ModeOf(node string, all []*Slice) (Mode, bool) {
	for _, slice := range currentPool(Driver, node, all) {
		if slice.Mode != nil {
			return *slice.Mode, true
		}
	}
	return Mode{}, false
}
