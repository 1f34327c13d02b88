package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/version"
)

// syncOccupancy tells users who may not read other namespaces' claims which
// GPUs are taken, and tells agents whose node is changing its kind when it is empty.
func (c *controller) syncOccupancy(ctx context.Context) (requeueAt time.Time, err error) {
	taken, others := c.scheduler.occupancy(), c.scheduler.otherPods()
	next := &corev1.ConfigMap{Data: make(map[string]string, len(taken)), ObjectMeta: metav1.ObjectMeta{
		Namespace: inventory.OccupancyNamespace, Name: inventory.OccupancyName,
		Annotations: map[string]string{
			inventory.AnnotationTopologyLabels: strings.Join(c.options.TopologyLabels, ","), inventory.AnnotationVersion: version.String(),
		},
	}}
	for node, indices := range taken {
		for _, index := range indices {
			next.Data[node] = strings.TrimPrefix(next.Data[node]+","+strconv.Itoa(index), ",")
		}
	}
	if len(others) > 0 {
		encoded, _ := json.Marshal(others) // It has only strings and numbers.
		next.Annotations[inventory.AnnotationOtherPods] = string(encoded)
	}
	emptied, waiting := c.scheduler.emptiedNodes(c.clock.Now())
	if len(emptied) > 0 {
		next.Annotations[inventory.AnnotationEmptied] = strings.Join(emptied, ",")
	}
	if waiting {
		requeueAt = c.clock.Now().Add(occupancyDelay) // Not all that empties a node queues this.
	}
	if err := c.publishOccupancy(ctx, next); err != nil {
		return requeueAt, fmt.Errorf("publishing which GPUs are taken: %w", err)
	}
	return requeueAt, nil
}

// publishOccupancy writes over the version that it has read, so that a write which is held up cannot undo a later one.
func (c *controller) publishOccupancy(ctx context.Context, next *corev1.ConfigMap) error {
	current, err := c.client.GetConfigMap(ctx, next.Namespace, next.Name)
	switch {
	case apierrors.IsNotFound(err):
		return c.client.CreateConfigMap(ctx, next)
	case err != nil:
		return err
	case maps.Equal(current.Data, next.Data) && maps.Equal(current.Annotations, next.Annotations):
		return nil
	}
	next.UID, next.ResourceVersion = current.UID, current.ResourceVersion
	return c.client.UpdateConfigMap(ctx, next)
}
