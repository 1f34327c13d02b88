package inventory

// The controller keeps a ConfigMap that says which GPUs are taken and not by
// whom, for users who may not read other namespaces' claims. Each key is a
// node, and its value the taken indices, split by commas.
const (
	OccupancyNamespace = "gpujob-system"
	OccupancyName      = "gpujob-occupancy"
)

// AnnotationTopologyLabels, on that ConfigMap, has the controller's --topology-labels, so that the commands read nodes as it does.
const AnnotationTopologyLabels = "gpujob.dev/topology-labels"
