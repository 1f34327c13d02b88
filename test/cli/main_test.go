// Package cli tests the kubectl plugin against a real API server and the real
// controller, as a user with the role edit in one namespace. Nodes are
// simulated. With -v it prints every command and its output.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"testing"

	"k8s.io/klog/v2"

	"github.com/gpujob/gpujob/test/localcluster"
)

var (
	cluster *localcluster.Cluster
	// controller may be restarted by a test that runs alone.
	controller *localcluster.Controller
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	flag.Parse()
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func run(m *testing.M) (code int, err error) {
	// The tests mostly wait, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "16"); err != nil {
		return 1, err
	}
	ctx := context.Background()
	if cluster, err = localcluster.Start(ctx, localcluster.Options{
		ControllerManagerFlags: []string{"--kube-api-qps=200", "--kube-api-burst=400"},
	}); err != nil {
		return 1, err
	}
	defer func() { err = errors.Join(err, cluster.Kubelet.Check(), cluster.Stop()) }()
	cluster.Kubelet.Handle("/exec/{namespace}/{pod}/{container}", remoteHandler(serveExec))
	cluster.Kubelet.Handle("/attach/{namespace}/{pod}/{container}", remoteHandler(serveAttach))
	if controller, err = cluster.StartController(ctx, localcluster.ControllerOptions{}); err != nil {
		return 1, err
	}
	return m.Run(), nil
}
