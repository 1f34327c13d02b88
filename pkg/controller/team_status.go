package controller

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/cluster"
)

// teamDelay gathers the changes of a busy team into one write.
const teamDelay = 2 * time.Second

// syncTeam writes the status of a namespace's GPUQuota. Nothing is decided from that.
func (c *controller) syncTeam(ctx context.Context, namespace string) error {
	quota := c.cache.GPUQuota(namespace)
	if quota == nil {
		return nil
	}
	status := c.cache.TeamStatus(namespace)
	status.Warnings = cluster.GuaranteeWarnings(quota, c.cache.AllGPUQuotas(), c.scheduler.gpusByModel())
	if equality.Semantic.DeepEqual(quota.Status, status) {
		return nil
	}
	// After a conflict, the quota's change queues this again.
	return apiclient.UnlessGone(c.client.UpdateQuotaStatus(ctx, quota, status), "writing the status of the GPUQuota in", namespace)
}

func (c *controller) enqueueTeam(namespace string) {
	if c.cache.GPUQuota(namespace) != nil {
		c.queue.AddAfter(key{kind: teamKind, namespace: namespace}, teamDelay)
	}
}

// enqueueTeams follows a change in what there is to guarantee, or in what is guaranteed.
func (c *controller) enqueueTeams() {
	for _, quota := range c.cache.AllGPUQuotas() {
		c.enqueueTeam(quota.Namespace)
	}
}
