package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/gpujob/gpujob/internal/inventory"
)

// occupancy is the content of the ConfigMap that internal/inventory describes.
type occupancy struct{ data, annotations map[string]string }

// syncOccupancy tells users who may not read other namespaces' claims which
// GPUs are taken, and tells agents whose node is changing its kind when it is empty.
func (c *controller) syncOccupancy(ctx context.Context) (requeueAt time.Time, err error) {
	taken, others := c.scheduler.occupancy(), c.scheduler.otherPods()
	next := occupancy{data: make(map[string]string, len(taken)), annotations: map[string]string{
		inventory.AnnotationTopologyLabels: strings.Join(c.options.TopologyLabels, ","),
	}}
	for node, indices := range taken {
		for _, index := range indices {
			next.data[node] = strings.TrimPrefix(next.data[node]+","+strconv.Itoa(index), ",")
		}
	}
	if len(others) > 0 {
		encoded, _ := json.Marshal(others) // It has only strings and numbers.
		next.annotations[inventory.AnnotationOtherPods] = string(encoded)
	}
	emptied, waiting := c.scheduler.emptiedNodes(c.clock.Now())
	if len(emptied) > 0 {
		next.annotations[inventory.AnnotationEmptied] = strings.Join(emptied, ",")
	}
	if waiting {
		requeueAt = c.clock.Now().Add(occupancyDelay) // Not all that empties a node queues this.
	}

	if last := c.published; last != nil && maps.Equal(last.data, next.data) && maps.Equal(last.annotations, next.annotations) {
		return requeueAt, nil
	}
	c.published = nil // A write that fails may still have landed.
	if err := c.client.PutOccupancy(ctx, next.data, next.annotations); err != nil {
		return requeueAt, fmt.Errorf("publishing which GPUs are taken: %w", err)
	}
	c.published = &next
	return requeueAt, nil
}
