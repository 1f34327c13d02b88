//go:build e2e

// Package e2e tests gpujob on kind as its users and admins would use it. The
// kubelets, the container runtime and the agent are real; the GPUs are simulated.
//
// Tests that disturb the cluster, or need all of it, run one at a time and leave
// it as they found it. The others run side by side afterwards.
//
// Between tests nodeA and nodeB are exclusive. nodeC runs the device plugin, and lacks the label that lets gpujob use it.
package e2e

import (
	"fmt"
	"os"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/generated/clientset/versioned"
)

// What hack/kind sets up.
const (
	kindContext     = "kind-gpujob"
	controlPlane    = "gpujob-control-plane"
	nodeA           = "gpujob-worker"
	nodeB           = "gpujob-worker2"
	nodeC           = "gpujob-worker3"
	gpusPerNode     = 8
	image           = "debian:bookworm-slim"
	sharedDir       = "/mnt/data"
	systemNamespace = "gpujob-system"
	kindManifests   = "../../hack/kind"
	examples        = "../../examples/"
)

// patience bounds every wait. It is long because only a failure waits it out.
const patience = 3 * time.Minute

var (
	kube kubernetes.Interface
	jobs versioned.Interface
)

func TestMain(m *testing.M) {
	if err := connect(); err != nil {
		fmt.Fprintf(os.Stderr, "%v: run these tests with make test-e2e\n", err)
		os.Exit(1)
	}
	fmt.Println("Kubernetes, its kubelets and the containers are real. The GPUs are simulated.")
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func run(m *testing.M) (code int, err error) {
	if err := setLabel(nodeC, v1alpha1.LabelShared, false); err != nil {
		return 0, err
	}
	return m.Run(), setLabel(nodeC, v1alpha1.LabelShared, true)
}

func connect() error {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil)
	raw, err := loader.RawConfig()
	if err != nil {
		return err
	}
	// The tests delete every job and uninstall gpujob.
	if raw.CurrentContext != kindContext {
		return fmt.Errorf("the current context is %q, not %q", raw.CurrentContext, kindContext)
	}
	config, err := loader.ClientConfig()
	if err != nil {
		return err
	}
	config.QPS, config.Timeout = -1, time.Minute
	if kube, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	jobs, err = versioned.NewForConfig(config)
	return err
}
