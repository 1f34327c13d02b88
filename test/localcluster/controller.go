package localcluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

// ControllerOptions says how to run gpujob's controller.
type ControllerOptions struct {
	// Binary is the program to run. By default the checkout's is built.
	Binary string
	// Race builds it with the race detector; Stop then fails on a report.
	Race bool
	// Flags come last, so they win. Leader election is on unless they turn it off,
	// and a controller that follows a killed one waits for the lease to run out.
	Flags []string
	// Env holds NAME=VALUE pairs to add.
	Env []string
	// Config replaces the shipped ServiceAccount.
	Config *rest.Config
	// Proxy, if set, carries all of the controller's requests.
	Proxy *Proxy
	// NoWait returns before the controller is ready, as a standby needs.
	NoWait bool
}

// Controller is one run of the real controller binary.
type Controller struct {
	*Process
	// Address serves /healthz, /readyz and /metrics over plain HTTP.
	Address string

	cluster *Cluster
	options ControllerOptions
}

// StartController runs the controller under its ServiceAccount, and waits until it leads.
func (c *Cluster) StartController(ctx context.Context, options ControllerOptions) (_ *Controller, err error) {
	if options.Binary == "" {
		if options.Binary, err = c.Build(ctx, "gpujob-controller", options.Race); err != nil {
			return nil, err
		}
	}
	if options.Config == nil {
		if options.Config, err = c.ServiceAccountConfig(ctx, SystemNamespace, ControllerAccount); err != nil {
			return nil, err
		}
	}
	config := options.Config
	if options.Proxy != nil {
		config = options.Proxy.Config(config)
	}
	kubeconfig, err := c.WriteKubeconfig(config, "")
	if err != nil {
		return nil, err
	}
	controller := &Controller{cluster: c, options: options}
	if controller.Address, err = freeAddress(); err != nil {
		return nil, err
	}
	log := c.path(controllerLogName(time.Now()))
	args := append([]string{"--kubeconfig=" + kubeconfig, "--http-address=" + controller.Address}, options.Flags...)
	// The race detector otherwise sleeps for a second at every exit.
	env := append([]string{"GORACE=atexit_sleep_ms=0"}, options.Env...)
	if controller.Process, err = startProcess(options.Binary, log, env, args...); err != nil {
		return nil, err
	}
	c.onStop(func() error {
		controller.Kill()
		return controller.Races()
	})
	if !options.NoWait {
		if err := controller.WaitReady(ctx); err != nil {
			controller.Kill()
			return nil, err
		}
	}
	return controller, nil
}

// Leads reports whether the controller has won the lease and filled its caches.
func (c *Controller) Leads() bool { return strings.Contains(c.Log(), "Controller is ready") }

var controllersStarted atomic.Int64

// controllerLogName has a number as well as the time, since two replicas can start in the same microsecond. Leads reads the log.
func controllerLogName(started time.Time) string {
	return fmt.Sprintf("gpujob-controller-%s-%d.log", started.Format("150405.000"), controllersStarted.Add(1))
}

// WaitReady waits until Leads.
func (c *Controller) WaitReady(ctx context.Context) error {
	return c.await(ctx, func(context.Context) error {
		if !c.Leads() {
			return errors.New("it does not lead yet")
		}
		return nil
	})
}

// Stop ends the controller with SIGTERM. An unclean exit or a data race is an error.
func (c *Controller) Stop() error {
	if c.Ended() {
		return c.Races()
	}
	if err := errors.Join(c.Terminate(time.Minute), c.Races()); err != nil {
		return err
	}
	if code := c.ExitCode(); code != 0 {
		return fmt.Errorf("the controller exited with code %d on SIGTERM:\n%s", code, c.LogTail(20))
	}
	return nil
}

// Restart kills the controller if it still runs, and returns a new one with the same options.
func (c *Controller) Restart(ctx context.Context) (*Controller, error) {
	c.Kill()
	return c.cluster.StartController(ctx, c.options)
}

// Races returns the first data race or panic in the log.
func (c *Controller) Races() error {
	log := c.Log()
	for _, sign := range []string{"WARNING: DATA RACE", "Observed a panic", "\npanic: ", "\nfatal error: "} {
		if at := strings.Index(log, sign); at >= 0 {
			return fmt.Errorf("the controller logged:\n%s", log[at:min(at+6000, len(log))])
		}
	}
	return nil
}

// Get fetches a path from the controller's HTTP address.
func (c *Controller) Get(ctx context.Context, path string) ([]byte, error) {
	return fetch(ctx, http.MethodGet, "http://"+c.Address+path, nil)
}

// Metrics returns every sample by its printed name, such as gpujob_gpus{state="free"}.
func (c *Controller) Metrics(ctx context.Context) (map[string]float64, error) {
	text, err := c.Get(ctx, "/metrics")
	if err != nil {
		return nil, err
	}
	samples := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		if at := strings.LastIndexByte(line, ' '); at > 0 && line[0] != '#' {
			if samples[line[:at]], err = strconv.ParseFloat(strings.TrimSpace(line[at:]), 64); err != nil {
				return nil, fmt.Errorf("metric line %q: %w", line, err)
			}
		}
	}
	return samples, nil
}
