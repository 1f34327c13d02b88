// Package controller runs GPUJobs. Handlers turn cache events into keys on a
// work queue (handlers.go); workers reconcile one key at a time (reconcile.go);
// one serial pass hands out GPUs (ledger.go). Its rule is that the allocated
// claims are the only record of who holds a GPU, so that it can die at any write.
package controller

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/gpujob/gpujob/internal/informer"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/generated/clientset/versioned"
)

// Options configure Run. Zero values get the defaults.
type Options struct {
	// Workers is how many keys are reconciled at once.
	Workers int
	// NodeLostTimeout is how long a node may be not ready before its jobs restart elsewhere.
	NodeLostTimeout time.Duration
	// ExpectationsTimeout is how long a job waits for the cache to show its own
	// writes before it asks the API server what became of them.
	ExpectationsTimeout time.Duration
	// Metrics, if set, gets the controller's metrics.
	Metrics prometheus.Registerer
	// OnReady, if set, is called once the caches are filled.
	OnReady func()
}

// The defaults of Options.
const (
	DefaultWorkers             = 32
	DefaultNodeLostTimeout     = 3 * time.Minute
	DefaultExpectationsTimeout = 30 * time.Second
)

// key is one item of the work queue.
type key struct {
	kind keyKind
	// name is a JobID, or the name of a node or namespace.
	name string
}

type keyKind string

const (
	jobKind          keyKind = "job"
	nodeKind         keyKind = "node"
	namespaceKind    keyKind = "namespace"
	occupancyKind    keyKind = "occupancy"
	backlogKind      keyKind = "backlog"
	explanationsKind keyKind = "explanations"
)

func jobKey(id scheduler.JobID) key { return key{jobKind, string(id)} }

type controller struct {
	options  Options
	api      api
	cache    *caches
	clock    clock.Clock
	queue    workqueue.TypedRateLimitingInterface[key]
	recorder record.EventRecorder
	metrics  *metrics

	ledger       *ledger
	memories     memories
	turnstile    *turnstile
	heldNews     heldNews
	newcomers    newcomers
	explanations *explanations
	// goodNews thins out the events of jobs that simply start.
	goodNews *rate.Limiter
	// parallelism bounds the requests in flight for one job.
	parallelism int
	// passWanted wakes the scheduling loop.
	passWanted chan struct{}
	// occupancy is what was last published.
	occupancy map[string]string
}

func newController(options Options, api api, indexers watched[cache.Indexer], clock clock.Clock,
	queue workqueue.TypedRateLimitingInterface[key], recorder record.EventRecorder, metrics *metrics,
) (*controller, error) {
	caches, err := newCaches(indexers)
	c := &controller{
		options: options, api: api, cache: caches, clock: clock, queue: queue, recorder: recorder, metrics: metrics,
		explanations: newExplanations(),
		goodNews:     rate.NewLimiter(2, 50),
		parallelism:  32,
		passWanted:   make(chan struct{}, 1),
	}
	c.turnstile = newTurnstile(c.enqueue)
	c.ledger = newLedger(caches, c.wantPass, func(node *corev1.Node, why string) {
		recorder.Eventf(node, corev1.EventTypeWarning, "SecondGPUManager", "No GPUJob is placed here, because the node %s", why)
	})
	return c, err
}

// Run reconciles GPUJobs until the context ends, and returns once its workers
// have. Only one may run in a cluster: call it after winning a leader election,
// since it lists afresh when called.
func Run(ctx context.Context, kube kubernetes.Interface, jobs versioned.Interface, options Options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	options = options.withDefaults()
	metrics := newMetrics()

	coreFactory, jobFactory := informer.NewFactories(kube, jobs, informer.Config{
		PodTransform: func(obj any) (any, error) { return slim(obj.(*corev1.Pod)), nil },
		OnList:       func(resource string) { metrics.lists.WithLabelValues(resource).Inc() },
		OnWatch:      func(resource string) { metrics.watches.WithLabelValues(resource).Inc() },
	})
	core, dra := coreFactory.Core().V1(), coreFactory.Resource().V1()
	informers := watched[cache.SharedIndexInformer]{
		jobs:            jobFactory.GPUJob().V1alpha1().GPUJobs().Informer(),
		pods:            core.Pods().Informer(),
		claims:          dra.ResourceClaims().Informer(),
		slices:          dra.ResourceSlices().Informer(),
		nodes:           core.Nodes().Informer(),
		namespaces:      core.Namespaces().Informer(),
		quotas:          core.ResourceQuotas().Informer(),
		priorityClasses: coreFactory.Scheduling().V1().PriorityClasses().Informer(),
		volumeClaims:    core.PersistentVolumeClaims().Informer(),
		volumes:         core.PersistentVolumes().Informer(),
		services:        core.Services().Informer(),
		events:          core.Events().Informer(),
	}
	var indexers watched[cache.Indexer]
	for i, indexer := range indexers.all() {
		*indexer = (*informers.all()[i]).GetIndexer()
	}

	// Few of our events repeat, so the stock 4,096 remembered would only be megabytes that fill slowly.
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{LRUCacheSize: 128}))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: kube.CoreV1().Events("")})
	queue := workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[key](10*time.Millisecond, 10*time.Second),
		workqueue.TypedRateLimitingQueueConfig[key]{Name: "gpujob", MetricsProvider: metrics})
	defer queue.ShutDown()

	c, err := newController(options, server{kube, jobs}, indexers, clock.RealClock{}, queue,
		broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "gpujob-controller"}), metrics)
	if err != nil {
		return fmt.Errorf("indexing the caches: %w", err)
	}
	handlers := c.handlers()
	var synced []cache.InformerSynced
	for i, handler := range handlers.all() {
		registration, err := (*informers.all()[i]).AddEventHandler(*handler)
		if err != nil {
			return fmt.Errorf("adding a handler: %w", err)
		}
		synced = append(synced, registration.HasSynced)
	}

	coreFactory.Start(ctx.Done())
	jobFactory.Start(ctx.Done())
	defer coreFactory.Shutdown()
	defer jobFactory.Shutdown()
	defer cancel() // before the two above, which wait for the informers
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return nil
	}
	if options.Metrics != nil {
		if err := metrics.register(options.Metrics, c); err != nil {
			return fmt.Errorf("registering metrics: %w", err)
		}
	}
	c.run(ctx)
	return nil
}

func (o Options) withDefaults() Options {
	if o.Workers <= 0 {
		o.Workers = DefaultWorkers
	}
	if o.NodeLostTimeout <= 0 {
		o.NodeLostTimeout = DefaultNodeLostTimeout
	}
	if o.ExpectationsTimeout <= 0 {
		o.ExpectationsTimeout = DefaultExpectationsTimeout
	}
	return o
}

func (c *controller) run(ctx context.Context) {
	c.begin()
	var running sync.WaitGroup
	running.Go(func() { c.runPasses(ctx) })
	for range c.options.Workers {
		running.Go(func() {
			for c.processNext(ctx) {
			}
		})
	}
	klog.FromContext(ctx).Info("Controller is ready", "workers", c.options.Workers)
	if c.options.OnReady != nil {
		c.options.OnReady()
	}
	<-ctx.Done()
	c.queue.ShutDown()
	running.Wait()
}

// processNext handles one key, and reports whether there may be more.
func (c *controller) processNext(ctx context.Context) bool {
	k, shutDown := c.queue.Get()
	if shutDown {
		return false
	}
	defer c.queue.Done(k)
	if ctx.Err() != nil {
		return false
	}

	wake, err := c.reconcile(ctx, k)
	if !wake.IsZero() {
		c.queue.AddAfter(k, wake.Sub(c.clock.Now()))
	}
	switch {
	case err == nil:
		c.queue.Forget(k)
	case ctx.Err() == nil:
		c.metrics.errors.Inc()
		klog.FromContext(ctx).Error(err, "Reconcile failed and will be repeated", string(k.kind), k.name)
		c.queue.AddRateLimited(k)
	}
	return true
}

// reconcile returns when to look at the key again even if nothing happens, or zero.
func (c *controller) reconcile(ctx context.Context, k key) (time.Time, error) {
	switch k.kind {
	case jobKind:
		id := scheduler.JobID(k.name)
		c.heldNews.drop(id)
		defer c.welcomed(id)
		defer c.turnstile.passOn(id)
		return c.reconcileJob(ctx, id)
	case backlogKind:
		return c.releaseNews(k.name), nil
	case explanationsKind:
		return c.explanations.serve(c.clock.Now(), c.enqueue), nil
	case nodeKind:
		return c.reconcileNode(ctx, k.name)
	case namespaceKind:
		c.enqueueNeeding(needNamespace(k.name))
		return time.Time{}, nil
	default:
		return time.Time{}, c.publishOccupancy(ctx)
	}
}
