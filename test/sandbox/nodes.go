package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/machine"
	"github.com/gpujob/gpujob/test/localcluster"
)

// kindWords name the kinds of node in -nodes, and kindNotes explain them.
var (
	kindWords = [inventory.NumKinds]string{
		inventory.Exclusive: "exclusive", inventory.Counted: "counted", inventory.SharedAgent: "shared", inventory.SharedNVIDIA: "nvidia-dra",
	}
	kindNotes = [inventory.NumKinds]string{
		inventory.Exclusive:    "for GPUJobs alone, with gpujob's agent",
		inventory.Counted:      "shared, with NVIDIA's device plugin: any pod may ask for nvidia.com/gpu",
		inventory.SharedAgent:  "shared, with gpujob's agent: any pod may claim from the DeviceClass gpu.gpujob.dev",
		inventory.SharedNVIDIA: "shared, with NVIDIA's DRA driver: any pod may claim from the DeviceClass gpu.nvidia.com",
	}
)

// parseNodes reads -nodes, and also returns a line about each node.
func parseNodes(list string) (nodes []localcluster.NodeSpec, listing string, err error) {
	for entry := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		node := localcluster.NodeSpec{Name: fmt.Sprint("gpu-", len(nodes)+1)}
		var word string
		var hasKind bool
		if node.Machine, word, hasKind = strings.Cut(entry, "@"); hasKind {
			at := slices.Index(kindWords[:], word)
			if at < 0 {
				return nil, "", fmt.Errorf("unknown kind %q: choose one of %s", word, strings.Join(kindWords[:], ", "))
			}
			node.Kind = inventory.Kind(at)
		}
		devices, err := machine.Describe(node.Machine, node.Name)
		if err != nil {
			return nil, "", err
		}
		nodes = append(nodes, node)
		listing += fmt.Sprintf("  %s  %d x %s, %s\n", node.Name, len(devices), devices[0].Model, kindNotes[node.Kind])
	}
	return nodes, listing, nil
}
