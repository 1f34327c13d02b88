// Command sandbox keeps a local control plane up, with gpujob's real controller
// and simulated nodes, and says how to reach it with kubectl.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/gpujob/gpujob/internal/machine"
	"github.com/gpujob/gpujob/test/localcluster"
)

func main() {
	machines := flag.String("nodes", "dgx-h100,dgx-h100,dgx-a100:4",
		"each node's machine, split by commas: "+strings.Join(machine.Names(), ", ")+", or NAME:N for its first N GPUs")
	dir := flag.String("dir", "", "keep the logs in this `folder` (default: a temporary one, removed at the end)")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := run(ctx, strings.Split(*machines, ","), *dir); err != nil && ctx.Err() == nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, machines []string, dir string) (err error) {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; see -help", flag.Arg(0))
	}
	var nodes []localcluster.NodeSpec
	var listing strings.Builder
	for n, name := range machines {
		node := localcluster.NodeSpec{Name: fmt.Sprint("gpu-", n+1), Machine: name}
		devices, err := machine.Describe(name, node.Name)
		if err != nil {
			return fmt.Errorf("-nodes: %w", err)
		}
		nodes = append(nodes, node)
		fmt.Fprintf(&listing, "  %s  %d x %s\n", node.Name, len(devices), devices[0].Model)
	}

	cluster, err := localcluster.Start(ctx, localcluster.Options{Dir: dir})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	if _, err := cluster.Kubelet.AddNodes(ctx, nodes...); err != nil {
		return err
	}
	// The plugin lands in the cluster's folder, which goes on the PATH.
	if _, err := cluster.Build(ctx, "kubectl-gpujob", false); err != nil {
		return err
	}
	controller, err := cluster.StartController(ctx, localcluster.ControllerOptions{})
	if err != nil {
		return err
	}

	fmt.Printf(`
The sandbox is up, with these nodes:

%s
In another terminal:

  export KUBECONFIG=%s PATH=%s:"$PATH"
  kubectl apply -f examples/hello.yaml
  kubectl get gpujobs --watch
  kubectl gpujob --help

No container really runs. A pod lasts for the "sleep N" in its command and ends with
its "exit N"; with neither, it runs until it is stopped. No agent runs either, and the
controller is no pod, so "kubectl gpujob doctor" reports both as missing.

Controller log:     %s
Controller metrics: http://%s/metrics

Ctrl-C ends the cluster.
`, listing.String(), quote(cluster.Kubeconfig), quote(cluster.Dir+":"+cluster.BinDir), controller.LogPath, controller.Address)

	select {
	case <-ctx.Done():
		return nil
	case <-controller.Done():
		return fmt.Errorf("the controller exited with code %d:\n%s", controller.ExitCode(), controller.LogTail(20))
	}
}

// quote makes one shell word of a path.
func quote(path string) string { return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'" }
