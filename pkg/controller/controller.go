// Package controller runs GPUJobs. A change takes this path:
//
//	informers.go -> handlers.go -> work_queue.go -> sync.go -> status_writer.go
//	                     |                            ^
//	                     +---> scheduler_cache.go ----+
//
// Its rule is that allocated claims are the only record of who holds a GPU, so it can die at any write.
//
// No lock of this package is taken while another is held, and none is held during a
// request. Under one, only the indexers, the work queue and the event recorder may be called.
package controller

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/pkg/generated/clientset/versioned"
)

// Options configure Run. Zero values get the defaults.
type Options struct {
	// Workers is how many keys are synced at once.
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

// environment is what the controller is connected to. The simulation has its own.
type environment struct {
	options  Options
	client   apiclient.Interface
	cache    *cluster.Cache
	clock    clock.PassiveClock
	queue    workqueue.TypedRateLimitingInterface[key]
	recorder record.EventRecorder
	metrics  *metrics
	// parallelism bounds the requests in flight for one job.
	parallelism int
}

type controller struct {
	*environment
	jobs      jobStates
	scheduler *schedulerCache
	limiter   *namespaceLimiter
	status    *statusWriter
	cycles    dependencyCycles
	occupancy occupancyPublisher
	// started is set before the first sync. Until then every job is in the work queue anyway.
	started atomic.Bool
}

func newController(env *environment) *controller {
	limiter := newNamespaceLimiter(env.queue.Add)
	return &controller{
		environment: env,
		scheduler:   newSchedulerCache(env.cache, env.recorder),
		limiter:     limiter,
		status:      &statusWriter{env, limiter},
	}
}

// Run syncs GPUJobs until the context ends, and returns once its workers have.
// Only one may run in a cluster. Call it after winning a leader election, since it lists afresh when called.
func Run(ctx context.Context, kube kubernetes.Interface, jobs versioned.Interface, options Options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	metrics := newMetrics()
	informers := newInformers(kube, jobs, metrics)
	cache, err := informers.cache()
	if err != nil {
		return fmt.Errorf("indexing the caches: %w", err)
	}
	queue := newWorkQueue(metrics)
	defer queue.ShutDown()
	c := newController(&environment{
		options: options.withDefaults(), client: apiclient.New(kube, jobs), cache: cache, clock: clock.RealClock{},
		queue: queue, recorder: newRecorder(ctx, kube), metrics: metrics, parallelism: 32,
	})

	defer informers.shutDown()
	defer cancel() // This runs first, because shutDown waits for the informers.
	if synced, err := informers.start(ctx, c); !synced {
		return err
	}
	if options.Metrics != nil {
		if err := metrics.register(options.Metrics, c); err != nil {
			return fmt.Errorf("registering metrics: %w", err)
		}
	}
	c.run(ctx)
	return nil
}

func (c *controller) run(ctx context.Context) {
	c.restore(ctx)
	var running sync.WaitGroup
	running.Go(func() { c.runPasses(ctx) })
	for range c.options.Workers {
		running.Go(func() {
			for c.processNextItem(ctx) {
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
