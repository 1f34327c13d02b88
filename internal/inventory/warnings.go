package inventory

import (
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
)

// An agent's warnings name a safeguard that does not work on its node, whose GPUs are offered all the same.
// Each is also the reason of an event. Joined by commas, all must fit the 64 bytes of one attribute.
const (
	WarningXIDs       = "XIDsUnwatched"
	WarningHealth     = "HealthUnread"
	WarningCgroups    = "CgroupsUnseen"
	WarningCheckpoint = "CheckpointNotSaved"
)

// AllWarnings lists them in the order in which they are published.
var AllWarnings = []string{WarningXIDs, WarningHealth, WarningCgroups, WarningCheckpoint}

// WithWarnings adds the node's warnings to a device from Encode.
func WithWarnings(d resourcev1.Device, warnings []string) resourcev1.Device {
	if len(warnings) > 0 {
		d.Attributes["warnings"] = text(strings.Join(warnings, ","))
	}
	return d
}

func decodeWarnings(d *resourcev1.Device) []string {
	if joined := d.Attributes["warnings"].StringValue; joined != nil {
		return strings.Split(*joined, ",")
	}
	return nil
}

// WarningsOf reads slices as GPUsOf does.
func WarningsOf(node string, all []*Slice) []string {
	for _, slice := range currentPool(Driver, node, all) {
		if slice.Warnings != nil {
			return slice.Warnings
		}
	}
	return nil
}
