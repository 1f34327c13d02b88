package controller

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/topology"
)

// occupancyPublisher tells users who may not read other namespaces' claims which GPUs are taken.
type occupancyPublisher struct {
	// published is nil unless the ConfigMap is known to hold it.
	published map[string]string
}

func (p *occupancyPublisher) publish(ctx context.Context, client apiclient.Interface, taken map[string][]int, labels topology.NetworkLabels) error {
	data := make(map[string]string, len(taken))
	for node, indices := range taken {
		for _, index := range indices {
			data[node] = strings.TrimPrefix(data[node]+","+strconv.Itoa(index), ",")
		}
	}
	if p.published != nil && maps.Equal(data, p.published) {
		return nil
	}
	p.published = nil // A write that fails may still have landed.
	if err := client.PutOccupancy(ctx, data, labels.String()); err != nil {
		return fmt.Errorf("publishing which GPUs are taken: %w", err)
	}
	p.published = data
	return nil
}
