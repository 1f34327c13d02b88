package manager

import (
	"errors"
	"flag"
	"time"

	"github.com/gpujob/gpujob/internal/topology"
	"github.com/gpujob/gpujob/pkg/controller"
)

// Options are the controller's flags.
type Options struct {
	kubeconfig  string
	qps         float64
	burst       int
	httpAddress string
	pprof       bool

	leaderElect                               bool
	leaseDuration, renewDeadline, retryPeriod time.Duration

	controller controller.Options
}

// AddFlags registers the flags with their defaults.
func (o *Options) AddFlags(flags *flag.FlagSet) {
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "path of a kubeconfig; the default is $KUBECONFIG, ~/.kube/config, then the pod's service account")
	flags.Float64Var(&o.qps, "kube-api-qps", 500, "requests a second to the API server")
	flags.IntVar(&o.burst, "kube-api-burst", 1000, "requests to the API server in a burst")
	flags.StringVar(&o.httpAddress, "http-address", ":8080", "address of /healthz, /readyz and /metrics; empty turns them off")
	flags.BoolVar(&o.pprof, "pprof", false, "also serve /debug/pprof on --http-address")

	flags.BoolVar(&o.leaderElect, "leader-elect", true, "work only while holding the lease; never turn this off with a second controller about")
	flags.DurationVar(&o.leaseDuration, "leader-elect-lease-duration", 15*time.Second, "how long a standby waits after the leader's last renewal")
	flags.DurationVar(&o.renewDeadline, "leader-elect-renew-deadline", 10*time.Second, "how long the leader tries to renew before it exits")
	flags.DurationVar(&o.retryPeriod, "leader-elect-retry-period", 2*time.Second, "pause between tries to take or renew the lease")

	c := &o.controller
	flags.IntVar(&c.Workers, "workers", controller.DefaultWorkers, "jobs reconciled at once")
	flags.DurationVar(&c.NodeLostTimeout, "node-lost-timeout", controller.DefaultNodeLostTimeout,
		"how long a node may be not ready before its jobs restart elsewhere")
	flags.DurationVar(&c.ExpectationsTimeout, "expectations-timeout", controller.DefaultExpectationsTimeout,
		"how long a job waits for the cache to show its writes before asking the API server")
	flags.Var((*topology.NetworkLabels)(&c.TopologyLabels), "topology-labels",
		"`keys` of up to four node labels that give the network's levels, widest first and split by commas; the clouds' and NVIDIA's need no naming")

	flags.DurationVar(&c.UsageHalfLife, "usage-half-life", controller.DefaultUsageHalfLife, "time after which a team's or user's use counts half for fair share")
	flags.DurationVar(&c.ReclaimAfter, "reclaim-after", controller.DefaultReclaimAfter, "how long a job runs on borrowed GPUs before it can be reclaimed")
	flags.StringVar(&c.InitImage, "init-image", controller.DefaultInitImage, "image that unpacks a job's code; the pods of every namespace must be able to pull it")
	flags.BoolVar(&c.Autoscale, "autoscale", false, "make placeholder pods, so that cluster-autoscaler or Karpenter adds counted nodes for jobs that wait")
	flags.IntVar(&c.AutoscaleMaxGPUs, "autoscale-max-gpus", controller.DefaultAutoscaleMaxGPUs, "most GPUs that placeholders ask for at once")
	flags.DurationVar(&c.AutoscaleTimeout, "autoscale-timeout", controller.DefaultAutoscaleTimeout,
		"how long a job asks for nodes before it lets the jobs behind it ask")
}

func (o *Options) validate() error {
	var errs []error
	for _, f := range []struct {
		name     string
		positive bool
	}{
		{"kube-api-qps", o.qps > 0},
		{"kube-api-burst", o.burst > 0},
		{"workers", o.controller.Workers > 0},
		{"node-lost-timeout", o.controller.NodeLostTimeout > 0},
		{"expectations-timeout", o.controller.ExpectationsTimeout > 0},
		{"usage-half-life", o.controller.UsageHalfLife > 0},
		{"autoscale-max-gpus", o.controller.AutoscaleMaxGPUs > 0},
		{"autoscale-timeout", o.controller.AutoscaleTimeout > 0},
	} {
		if !f.positive {
			errs = append(errs, errors.New("--"+f.name+" must be above 0"))
		}
	}
	if o.controller.ReclaimAfter < 0 {
		errs = append(errs, errors.New("--reclaim-after must be 0 or more"))
	}
	return errors.Join(errs...)
}
