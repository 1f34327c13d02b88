package controller

import (
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	kubeinformers "k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/informer"
	"github.com/gpujob/gpujob/pkg/generated/informers/externalversions"
)

// newInformers returns an informer for each resource, from the two factories. Each is
// a reflector, a DeltaFIFO and an indexer; see internal/informer. handlers.go has a handler for each.
func newInformers(kube kubeinformers.SharedInformerFactory, jobs externalversions.SharedInformerFactory) informers {
	core, dra := kube.Core().V1(), kube.Resource().V1()
	return informers{
		cluster.Jobs:              jobs.GPUJob().V1alpha1().GPUJobs().Informer(),
		cluster.GPUQuotas:         jobs.GPUJob().V1alpha1().GPUQuotas().Informer(),
		cluster.Pods:              core.Pods().Informer(),
		cluster.Claims:            dra.ResourceClaims().Informer(),
		cluster.Slices:            dra.ResourceSlices().Informer(),
		cluster.Nodes:             core.Nodes().Informer(),
		cluster.Namespaces:        core.Namespaces().Informer(),
		cluster.Quotas:            core.ResourceQuotas().Informer(),
		cluster.PriorityClasses:   kube.Scheduling().V1().PriorityClasses().Informer(),
		cluster.VolumeClaims:      core.PersistentVolumeClaims().Informer(),
		cluster.Volumes:           core.PersistentVolumes().Informer(),
		cluster.StorageClasses:    kube.Storage().V1().StorageClasses().Informer(),
		cluster.DisruptionBudgets: kube.Policy().V1().PodDisruptionBudgets().Informer(),
		cluster.Services:          core.Services().Informer(),
		cluster.Events:            core.Events().Informer(),
	}
}

type informers map[cluster.Resource]cache.SharedIndexInformer

func informerConfig(metrics *metrics) informer.Config {
	return informer.Config{
		Trim:    cluster.Trim,
		OnList:  func(resource string) { metrics.lists.WithLabelValues(resource).Inc() },
		OnWatch: func(resource string) { metrics.watches.WithLabelValues(resource).Inc() },
	}
}

func (i informers) cache() *cluster.Cache {
	return cluster.NewCache(func(resource cluster.Resource) cache.Indexer { return i[resource].GetIndexer() })
}

// addHandlers returns functions that report whether the handlers have seen all that the first lists held.
func (i informers) addHandlers(c *controller) (synced []cache.InformerSynced) {
	for resource, handler := range newHandlers(c) {
		registration, err := i[resource].AddEventHandler(handler)
		utilruntime.Must(err) // It fails only for an informer that has stopped.
		synced = append(synced, registration.HasSynced)
	}
	return synced
}
