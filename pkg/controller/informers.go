package controller

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	kubeinformers "k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/informer"
	"github.com/gpujob/gpujob/pkg/generated/clientset/versioned"
	"github.com/gpujob/gpujob/pkg/generated/informers/externalversions"
)

// informers has one informer for each resource. Each is a reflector, a DeltaFIFO
// and an indexer; see internal/informer. handlers.go has a handler for each.
type informers struct {
	kubeFactory kubeinformers.SharedInformerFactory
	jobFactory  externalversions.SharedInformerFactory
	byResource  map[cluster.Resource]cache.SharedIndexInformer
}

func newInformers(kube kubernetes.Interface, jobs versioned.Interface, metrics *metrics) *informers {
	kubeFactory, jobFactory := informer.NewFactories(kube, jobs, informer.Config{
		PodTransform: func(obj any) (any, error) { return cluster.TrimPod(obj.(*corev1.Pod)), nil },
		OnList:       func(resource string) { metrics.lists.WithLabelValues(resource).Inc() },
		OnWatch:      func(resource string) { metrics.watches.WithLabelValues(resource).Inc() },
	})
	core, dra := kubeFactory.Core().V1(), kubeFactory.Resource().V1()
	return &informers{kubeFactory, jobFactory, map[cluster.Resource]cache.SharedIndexInformer{
		cluster.Jobs:            jobFactory.GPUJob().V1alpha1().GPUJobs().Informer(),
		cluster.Pods:            core.Pods().Informer(),
		cluster.Claims:          dra.ResourceClaims().Informer(),
		cluster.Slices:          dra.ResourceSlices().Informer(),
		cluster.Nodes:           core.Nodes().Informer(),
		cluster.Namespaces:      core.Namespaces().Informer(),
		cluster.Quotas:          core.ResourceQuotas().Informer(),
		cluster.PriorityClasses: kubeFactory.Scheduling().V1().PriorityClasses().Informer(),
		cluster.VolumeClaims:    core.PersistentVolumeClaims().Informer(),
		cluster.Volumes:         core.PersistentVolumes().Informer(),
		cluster.Services:        core.Services().Informer(),
		cluster.Events:          core.Events().Informer(),
	}}
}

func (i *informers) cache() (*cluster.Cache, error) {
	indexers := map[cluster.Resource]cache.Indexer{}
	for resource, informer := range i.byResource {
		indexers[resource] = informer.GetIndexer()
	}
	return cluster.NewCache(indexers)
}

// start returns once the handlers have seen all that the first lists held, or the context has ended.
func (i *informers) start(ctx context.Context, c *controller) (synced bool, err error) {
	var handled []cache.InformerSynced
	for resource, handler := range newHandlers(c) {
		registration, err := i.byResource[resource].AddEventHandler(handler)
		if err != nil {
			return false, fmt.Errorf("adding the handler of %s: %w", resource, err)
		}
		handled = append(handled, registration.HasSynced)
	}
	i.kubeFactory.Start(ctx.Done())
	i.jobFactory.Start(ctx.Done())
	return cache.WaitForCacheSync(ctx.Done(), handled...), nil
}

func (i *informers) shutDown() {
	i.kubeFactory.Shutdown()
	i.jobFactory.Shutdown()
}
