// Package topology reads where a node is in the network from its labels. The clouds and
// NVIDIA each have their own, and this is the only place that knows them.
package topology

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Level is one layer of the network. A domain is the nodes that one switch or zone of a level joins.
type Level int

// The levels, widest first.
const (
	Zone Level = iota
	Fabric
	Core
	Spine
	Leaf
	NVLink
	Levels
)

func (l Level) String() string {
	return [Levels]string{"zone", "fabric", "core", "spine", "leaf", "nvlink"}[l]
}

// Named returns the level that spec.topology.within names. Any other word is the key of a label.
func Named(within string) (Level, bool) {
	for _, level := range []Level{NVLink, Leaf, Spine, Zone} {
		if within == level.String() {
			return level, true
		}
	}
	return 0, false
}

// NetworkLabels are the keys of one source's levels, widest first. The last is the leaf.
type NetworkLabels []string

const maxNetworkLabels = int(Leaf - Zone)

func (keys NetworkLabels) String() string { return strings.Join(keys, ",") }

// Set reads keys that are split by commas.
func (keys *NetworkLabels) Set(text string) error {
	*keys = strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
	return keys.Validate()
}

func (keys NetworkLabels) Validate() error {
	if len(keys) > maxNetworkLabels {
		return fmt.Errorf("at most %d levels are supported, not %d", maxNetworkLabels, len(keys))
	}
	for _, key := range keys {
		if problems := validation.IsQualifiedName(key); len(problems) > 0 {
			return fmt.Errorf("%q is not the key of a label: %s", key, problems[0])
		}
	}
	return nil
}

var knownNetworks = []NetworkLabels{
	{"fabric.topograph.run/tier-3", "fabric.topograph.run/tier-2", "fabric.topograph.run/tier-1", "fabric.topograph.run/tier-0"},
	{"network.topology.nvidia.com/core", "network.topology.nvidia.com/spine", "network.topology.nvidia.com/leaf"},
	{"cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock"},
	{"topology.k8s.aws/network-node-layer-1", "topology.k8s.aws/network-node-layer-2", "topology.k8s.aws/network-node-layer-3"},
	{"oci.oraclecloud.com/rdma.hpc_island_id", "oci.oraclecloud.com/rdma.network_block_id", "oci.oraclecloud.com/rdma.local_block_id"},
	{"ib.coreweave.cloud/fabric", "ib.coreweave.cloud/superpod", "ib.coreweave.cloud/leafgroup"},
}

var nvlinkLabels = []string{
	"nvidia.com/gpu.clique", "accelerator.topograph.run/domain", "topology.k8s.aws/ultraserver-id", "oci.oraclecloud.com/host.gpu_memory_fabric_id",
}

// Label is the node label that gives one level. It is zero if the node has none.
type Label struct{ Key, Value string }

// Path is a node's place at each level.
type Path [Levels]Label

// PathOf takes the network's levels from the first source that has labelled the node, beginning with custom.
func PathOf(labels map[string]string, custom NetworkLabels) (path Path) {
	has := func(key string) bool { return labels[key] != "" }
	read := func(level Level, key string) {
		if has(key) {
			path[level] = Label{key, labels[key]}
		}
	}
	read(Zone, corev1.LabelTopologyZone)
	for _, keys := range slices.Concat([]NetworkLabels{custom}, knownNetworks) {
		if slices.ContainsFunc(keys, has) {
			for i, key := range keys {
				read(Leaf-Level(len(keys)-1-i), key)
			}
			break
		}
	}
	if i := slices.IndexFunc(nvlinkLabels, has); i >= 0 {
		read(NVLink, nvlinkLabels[i])
	}
	return path
}

// Through cuts the path below a level. That names the node's branch of the network, since a value can repeat under different parents.
func (p Path) Through(level Level) Path {
	clear(p[level+1:])
	return p
}

// Domain names the node's domain at a level. An NVLink domain's name is unique by itself, and it may span leaves.
func (p Path) Domain(level Level) Path {
	if level == NVLink {
		return Path{NVLink: p[NVLink]}
	}
	return p.Through(level)
}
