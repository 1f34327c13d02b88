//go:build compatibility

package compatibility

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	dra "k8s.io/kubelet/pkg/apis/dra/v1"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
	"github.com/gpujob/gpujob/test/localcluster"
)

func TestTodaysAgentTakesOverANodeFromTheRelease(t *testing.T) {
	t.Parallel()
	n := newNode(t)

	// The release prepares a claim, and sees two GPUs fail. An admin clears one of the faults.
	stop := n.startAgent(release)
	cards := n.awaitFaults("", "", "", "", "")
	running := n.claim(cards[0], cards[1])
	devices, err := n.prepare(running)
	must(t, err)
	releasedMetrics, releasedVariables := n.metricsAfterAHarmlessXID(), n.variables(running)
	n.annotate(simulateAnnotation + "=2=xid-79,3=xid-79")
	n.awaitFaults("", "", "XID 79", "XID 79", "")
	n.annotate(simulateAnnotation+"-", v1alpha1.AnnotationClearFaults+"="+cards[3].UUID+"="+time.Now().Add(time.Second).UTC().Format(time.RFC3339))
	n.awaitFaults("", "", "XID 79", "", "")
	stop()
	stored := n.stored()

	// Without the slice, only the checkpoint knows of the fault.
	must(t, n.cluster.Kube.ResourceV1().ResourceSlices().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}), n.cluster.Install(t.Context()))
	n.startAgent(today)
	n.awaitFaults("", "", "XID 79", "", "")
	metrics := n.metricsAfterAHarmlessXID()

	// A new claim makes today's agent write the checkpoint.
	_, err = n.prepare(n.claim(cards[4]))
	must(t, err)
	t.Run("the checkpoint and the CDI file", func(t *testing.T) { expectKept(t, stored, n.stored(), nil) })

	next := n.claim(cards[0], cards[1])
	if _, err := n.prepare(next); err == nil || !strings.Contains(err.Error(), running.Name) {
		t.Errorf("a second claim on the running one's GPUs: got %v, want a refusal that names it", err)
	}
	if again, err := n.prepare(running); err != nil || !slices.Equal(again, devices) {
		t.Errorf("preparing the running claim again: got %v and %v, want %v", again, err, devices)
	}
	unprepared, err := n.plugin.NodeUnprepareResources(t.Context(), &dra.NodeUnprepareResourcesRequest{Claims: []*dra.Claim{running}})
	must(t, err, refusal(unprepared.GetClaims()[running.Uid].GetError()))
	_, err = n.prepare(next)
	must(t, err)

	t.Run("variables", func(t *testing.T) { expectKept(t, releasedVariables, n.variables(next), nil) })
	t.Run("metrics", func(t *testing.T) {
		expectKept(t, releasedMetrics, metrics, nil)
		expectEveryMetric(t, releasedMetrics, "internal/agent")
	})
}

const (
	nodeName           = "gpu-a"
	simulateAnnotation = "gpujob.dev/simulate"
)

// node is the folder that agents share, and the kubelet's side of their socket.
type node struct {
	t             *testing.T
	cluster       *localcluster.Cluster
	dir, stateDir string
	httpAddress   string
	plugin        dra.DRAPluginClient
}

func newNode(t *testing.T) *node {
	n := &node{t: t, cluster: startCluster(t, release)}
	// The path of t.TempDir is too long for a socket.
	n.dir, n.stateDir = n.cluster.Dir, filepath.Join(n.cluster.Dir, "plugins", inventory.Driver)
	pods := filepath.Join(n.dir, "sys/fs/cgroup/kubepods.slice")
	must(t, os.Mkdir(filepath.Join(n.dir, "plugins_registry"), 0o755), os.MkdirAll(pods, 0o755), os.WriteFile(filepath.Join(pods, "cgroup.events"), []byte("populated 1\n"), 0o600))
	_, err := n.cluster.Kube.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}}, metav1.CreateOptions{})
	must(t, err)
	connection, err := grpc.NewClient("unix://"+filepath.Join(n.stateDir, "dra.sock"),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	must(t, err)
	t.Cleanup(func() { must(t, connection.Close()) })
	n.plugin = dra.NewDRAPluginClient(connection)
	return n
}

// startAgent runs a version's program under the agent's ServiceAccount, until stop or the test's end.
func (n *node) startAgent(v version) (stop func()) {
	config, err := n.cluster.AgentConfig(n.t.Context(), nodeName)
	must(n.t, err)
	kubeconfig, err := n.cluster.WriteKubeconfig(config, "")
	must(n.t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(n.t, err)
	n.httpAddress = listener.Addr().String()

	var log strings.Builder
	cmd := exec.Command(v.program(agent), "--kubeconfig", kubeconfig, "--node-name", nodeName, "--simulate=dgx-h100:5",
		"--http-address", n.httpAddress, "--host-root", n.dir, "--kubelet-dir", n.dir, "--cdi-dir", filepath.Join(n.dir, "cdi"))
	cmd.Stderr = &log
	must(n.t, listener.Close(), cmd.Start())
	stop = sync.OnceFunc(func() {
		if err := errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()); err != nil {
			n.t.Error(err)
		}
	})
	n.t.Cleanup(func() {
		if stop(); n.t.Failed() {
			n.t.Logf("%s logged:\n%s", cmd.Path, &log)
		}
	})
	return stop
}

func (n *node) annotate(changes ...string) {
	_, err := n.cluster.Kubectl(n.t.Context(), "", append([]string{"annotate", "--overwrite", "node", nodeName}, changes...)...)
	must(n.t, err)
}

// awaitFaults waits until the slice has a card for each text, whose fault starts with it. An empty one stands for a healthy card.
func (n *node) awaitFaults(want ...string) (cards []gpu.Device) {
	n.t.Helper()
	eventually(n.t, func() error {
		list, err := n.cluster.Kube.ResourceV1().ResourceSlices().List(n.t.Context(), metav1.ListOptions{})
		must(n.t, err)
		if cards = inventory.GPUsOf(nodeName, inventory.Exclusive, inventory.DecodeSlices(list)); !slices.EqualFunc(cards, want, func(card gpu.Device, text string) bool {
			return strings.HasPrefix(card.Fault, text) && (card.Fault == "") == (text == "")
		}) {
			return fmt.Errorf("want the faults %q, got %+v", want, cards)
		}
		return nil
	})
	return cards
}

// claim makes a claim that is allocated these cards, and reserved for a pod.
func (n *node) claim(cards ...gpu.Device) *dra.Claim {
	var devices []string
	for _, card := range cards {
		devices = append(devices, inventory.DeviceName(card.UUID))
	}
	claim, err := n.cluster.CreateAllocatedClaim(n.t.Context(), "default", nodeName, devices...)
	must(n.t, err)
	return &dra.Claim{Namespace: claim.Namespace, Name: claim.Name, Uid: string(claim.UID)}
}

// prepare returns the CDI devices that the kubelet would pass to the runtime.
func (n *node) prepare(claim *dra.Claim) (ids []string, err error) {
	response, err := n.plugin.NodePrepareResources(n.t.Context(), &dra.NodePrepareResourcesRequest{Claims: []*dra.Claim{claim}})
	result := response.GetClaims()[claim.Uid]
	for _, device := range result.GetDevices() {
		ids = append(ids, device.CdiDeviceIds...)
	}
	return ids, errors.Join(err, refusal(result.GetError()))
}

func refusal(text string) error {
	if text == "" {
		return nil
	}
	return errors.New(text)
}

// stored has every value in the checkpoint and the CDI files.
func (n *node) stored() facts {
	paths, err := filepath.Glob(filepath.Join(n.dir, "cdi", "*"))
	must(n.t, err)
	found := facts{}
	for _, path := range append(paths, filepath.Join(n.stateDir, "checkpoint.json")) {
		var document object
		text, err := os.ReadFile(path)
		must(n.t, err, json.Unmarshal(text, &document))
		// A CDI file's annotation repeats the checkpoint's record as one string, which may gain fields.
		delete(document, "annotations")
		found.addValues(filepath.Base(path), document)
	}
	return found
}

// variables are those that a claim's CDI file gives a container.
func (n *node) variables(claim *dra.Claim) facts {
	paths, err := filepath.Glob(filepath.Join(n.dir, "cdi", "*"+claim.Uid+"*"))
	if err != nil || len(paths) != 1 {
		n.t.Fatalf("the CDI files of %s: %v, %v", claim.Name, paths, err)
	}
	spec, err := cdi.ReadSpec(paths[0], 0)
	must(n.t, err)
	found := facts{}
	for _, variable := range spec.ContainerEdits.Env {
		name, value, _ := strings.Cut(variable, "=")
		found["the variable "+name] = value
	}
	return found
}

// metricsAfterAHarmlessXID causes one, because the counter of XIDs is not served before.
func (n *node) metricsAfterAHarmlessXID() facts {
	n.annotate(simulateAnnotation + "=0=xid-13")
	var page []byte
	eventually(n.t, func() error {
		response, err := http.Get("http://" + n.httpAddress + "/metrics")
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		if page, err = io.ReadAll(response.Body); err == nil && !strings.Contains(string(page), `"13"`) {
			return fmt.Errorf("no metric counts XID 13:\n%s", page)
		}
		return err
	})
	return metricFacts(n.t, page)
}
