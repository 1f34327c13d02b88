package ui

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/informer"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/internal/view"
)

var configMaps = reflect.TypeFor[*corev1.ConfigMap]()

// caches has an informer for each source that the user may watch. It is replaced when the user's rights change.
type caches struct {
	*cluster.Cache
	watches []*sourceWatch
	// scopes are those of the resources in Cache.
	scopes map[cluster.Resource]scope
	// accounts reads the stored months once after each change.
	accounts atomic.Pointer[func() storedAccounts]
}

type sourceWatch struct {
	source
	informer cache.SharedIndexInformer
	handler  cache.ResourceEventHandlerRegistration
	// err is the outcome of the latest request.
	err atomic.Pointer[error]
}

type storedAccounts struct {
	months     []*usage.Month
	unreadable map[string]error
	forbidden  bool
}

// startCaches runs until ctx ends. It calls changed when an object or the state of a watch has, and refused when a right seems to be gone.
func startCaches(ctx context.Context, sources []source, scopes []scope, own string, changed, refused func()) *caches {
	c, indexers := &caches{scopes: map[cluster.Resource]scope{}}, map[cluster.Resource]cache.Indexer{}
	c.invalidateAccounts()
	for i, s := range sources {
		if scopes[i] == noScope {
			continue
		}
		inSystemNamespace, transform := s.namespace != "", informer.DropManagedFields(cluster.Trim)
		if inSystemNamespace {
			transform = informer.DropManagedFields(nil)
		} else if scopes[i] == ownNamespace {
			s.namespace = own
		}
		w := &sourceWatch{source: s}
		w.err.Store(new(error))
		w.informer = informer.New(s.listWatch(func(err error) {
			if apierrors.IsResourceExpired(err) {
				return // The informer lists again.
			}
			if w.err.Store(&err); apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
				refused()
			}
			changed()
		}), reflect.New(s.kind.Elem()).Interface().(runtime.Object), informer.Options{Resource: s.resource, Transform: transform})
		onChange := func(any) {
			if s.isAccounts {
				c.invalidateAccounts()
			}
			changed()
		}
		var err error
		w.handler, err = w.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: onChange, DeleteFunc: onChange, UpdateFunc: func(_, obj any) { onChange(obj) }})
		utilruntime.Must(err) // It fails only once the informer has stopped.
		if c.watches = append(c.watches, w); !inSystemNamespace {
			indexers[s.kind], c.scopes[s.kind] = w.informer.GetIndexer(), scopes[i]
		}
	}
	c.Cache = cluster.NewCache(func(kind cluster.Resource) cache.Indexer {
		if indexer, ok := indexers[kind]; ok {
			return indexer
		}
		return cluster.NewIndexer()
	})
	for _, w := range c.watches {
		go w.informer.RunWithContext(ctx)
		go func() {
			if cache.WaitFor(ctx, "", w.handler.HasSyncedChecker()) {
				changed()
			}
		}()
	}
	return c
}

// err is why some watch is failing, or nil.
func (c *caches) err() error {
	for _, w := range c.watches {
		if err := *w.err.Load(); err != nil {
			return err
		}
	}
	return nil
}

func (c *caches) synced(queueOnly bool) bool {
	return !slices.ContainsFunc(c.watches, func(w *sourceWatch) bool { return (w.ordersQueue || !queueOnly) && !w.handler.HasSynced() })
}

func (c *caches) scopeOf(kind cluster.Resource) scope { return c.scopes[kind] }

// agentsOn returns none if the user may not watch them.
func (c *caches) agentsOn(nodes []string) (agents []*corev1.Pod) {
	if i := slices.IndexFunc(c.watches, func(w *sourceWatch) bool { return w.labels == inventory.AgentSelector }); i >= 0 {
		for _, obj := range c.watches[i].informer.GetStore().List() {
			if pod := obj.(*corev1.Pod); slices.Contains(nodes, pod.Spec.NodeName) {
				agents = append(agents, pod)
			}
		}
	}
	return agents
}

// configMap fails as a GET would, with NotFound or Forbidden.
func (c *caches) configMap(name string) (*corev1.ConfigMap, error) {
	i := slices.IndexFunc(c.watches, func(w *sourceWatch) bool { return w.name == name })
	if i < 0 {
		return nil, apierrors.NewForbidden(corev1.Resource("configmaps"), name, nil)
	}
	if found := c.watches[i].informer.GetStore().List(); len(found) > 0 {
		return found[0].(*corev1.ConfigMap), nil
	}
	return nil, apierrors.NewNotFound(corev1.Resource("configmaps"), name)
}

func (c *caches) invalidateAccounts() {
	c.accounts.Store(new(sync.OnceValue(func() storedAccounts {
		months, unreadable, err := usage.Load(c.configMap)
		return storedAccounts{months, unreadable, err != nil}
	})))
}

func (c *caches) storedAccounts() storedAccounts { return (*c.accounts.Load())() }

// cluster is nil for a user who may not read the nodes and their GPUs. complete is unset if GPUs that others hold may seem free.
func (c *caches) cluster() (all *view.Cluster, complete bool) {
	whole := func(kind cluster.Resource) bool { return c.scopeOf(kind) == wholeSource }
	if !whole(cluster.Nodes) || !whole(cluster.Slices) {
		return nil, false
	}
	all = &view.Cluster{Cache: c.Cache, AllJobs: whole(cluster.Jobs), AllClaims: whole(cluster.Claims), AllPods: whole(cluster.Pods), AllVolumes: whole(cluster.Volumes)}
	occupancy, err := c.configMap(inventory.OccupancyName)
	if err == nil {
		err = all.SetOccupancy(occupancy)
	}
	return all, err == nil || all.AllJobs || all.AllClaims
}
