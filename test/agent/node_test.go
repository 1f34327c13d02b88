package agent_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/gpujob/gpujob/internal/agent"
	"github.com/gpujob/gpujob/internal/agent/simulate"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/machine"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// node is a Node of one test's own, its folders, and the agent that runs there.
type node struct {
	t    *testing.T
	name string
	// cfg and cards are what the next start uses.
	cfg   agent.Config
	cards []gpu.Device
	// machine and stop belong to the running agent.
	machine *simulate.Machine
	stop    func()
	// api signs in as this node's agent.
	api *rest.Config
	// writes counts the agent's requests other than GETs, and offline fails them all.
	writes  atomic.Int64
	offline atomic.Bool
	// noClaims makes it ask for claims with a token that the API server refuses.
	noClaims atomic.Bool
	// polls counts its reads of the controller's ConfigMap.
	polls atomic.Int64
}

func newNode(t *testing.T, machineName string) *node {
	t.Parallel()
	object, err := cluster.Kube.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{GenerateName: "gpu-"}}, metav1.CreateOptions{})
	must(t, err)
	n := &node{t: t, name: object.Name, cfg: agent.DefaultConfig()}
	n.cards, err = machine.Describe(machineName, n.name)
	must(t, err)

	// The path of t.TempDir is too long for a socket.
	dir, err := os.MkdirTemp("", "agent")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	n.cfg.Node, n.cfg.KubeletDir, n.cfg.CDIDir, n.cfg.BootIDFile = n.name, dir, filepath.Join(dir, "cdi"), filepath.Join(dir, "boot")
	n.cfg.CgroupDir = filepath.Join(dir, "cgroup")
	n.cfg.PollInterval, n.cfg.RecoveryDelay, n.cfg.PrepareWait = 100*time.Millisecond, 200*time.Millisecond, 500*time.Millisecond
	must(t, os.Mkdir(filepath.Join(dir, "plugins_registry"), 0o755))
	pods := filepath.Join(n.cfg.CgroupDir, "kubepods.slice")
	must(t, os.MkdirAll(pods, 0o755), os.WriteFile(filepath.Join(pods, "cgroup.events"), []byte("populated 1\n"), 0o600))
	n.reboot()

	n.api, err = cluster.AgentConfig(t.Context(), n.name)
	must(t, err)
	counted := rest.CopyConfig(n.api)
	counted.Wrap(func(next http.RoundTripper) http.RoundTripper { return tap{n, next} })
	n.cfg.Client, err = kubernetes.NewForConfig(counted)
	must(t, err)
	return n
}

type tap struct {
	*node
	next http.RoundTripper
}

func (t tap) RoundTrip(request *http.Request) (*http.Response, error) {
	if t.offline.Load() {
		return nil, io.ErrClosedPipe
	}
	if t.noClaims.Load() && strings.Contains(request.URL.Path, "/resourceclaims/") {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer expired")
	}
	if request.Method != http.MethodGet {
		t.writes.Add(1)
	}
	if strings.HasSuffix(request.URL.Path, inventory.OccupancyName) {
		t.polls.Add(1)
	}
	return t.next.RoundTrip(request)
}

// reboot changes the boot ID and empties the CDI folder, while no agent runs.
func (n *node) reboot() {
	must(n.t, os.WriteFile(n.cfg.BootIDFile, []byte(time.Now().String()), 0o600), os.RemoveAll(n.cfg.CDIDir))
}

// launch runs an agent, on a fresh simulated driver unless cfg has another.
func (n *node) launch() {
	var err error
	n.cfg.HTTP, err = net.Listen("tcp", "127.0.0.1:0")
	must(n.t, err)
	cfg := n.cfg
	if cfg.Driver == nil {
		n.machine = simulate.FromDevices(n.cards)
		cfg.Simulate(n.machine)
	}
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), ktesting.NewLogger(n.t, ktesting.NewConfig(ktesting.Verbosity(0)))))
	done := make(chan error, 1)
	go func() { done <- agent.Run(ctx, cfg) }()
	n.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			n.t.Errorf("the agent failed: %v", err)
		}
	})
	n.t.Cleanup(n.stop)
	n.awaitPage("/healthz", "ok")
}

// start launches an agent and waits until it is ready.
func (n *node) start() *node {
	n.t.Helper()
	n.launch()
	n.awaitPage("/readyz", "ok\n")
	return n
}

func (n *node) awaitPage(path string, texts ...string) {
	n.t.Helper()
	eventually(n.t, func() error {
		response, err := (&http.Client{Timeout: 10 * time.Second}).Get("http://" + n.cfg.HTTP.Addr().String() + path)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		body, err := io.ReadAll(response.Body)
		for _, text := range texts {
			if !strings.Contains(string(body), text) {
				return fmt.Errorf("%s lacks %q:\n%s", path, text, body)
			}
		}
		return err
	})
}

func (n *node) annotate(key, value string) { n.setMetadata("annotations", key, value) }

func (n *node) setMetadata(field, key, value string) {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{field: map[string]string{key: value}}})
	must(n.t, err)
	_, err = cluster.Kube.CoreV1().Nodes().Patch(n.t.Context(), n.name, types.MergePatchType, patch, metav1.PatchOptions{})
	must(n.t, err)
}

func (n *node) resourceSlices() *resourcev1.ResourceSliceList {
	list, err := cluster.Kube.ResourceV1().ResourceSlices().List(n.t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.name})
	must(n.t, err)
	return list
}

func (n *node) slices() []*inventory.Slice { return inventory.DecodeSlices(n.resourceSlices()) }

// awaitFaults waits until the slice has one card for each text, whose fault
// starts with that text. An empty one stands for a healthy card.
func (n *node) awaitFaults(want ...string) (got []gpu.Device) {
	n.t.Helper()
	eventually(n.t, func() error {
		got = inventory.GPUsOf(n.name, inventory.Exclusive, n.slices())
		if !slices.EqualFunc(got, want, func(d gpu.Device, text string) bool {
			return strings.HasPrefix(d.Fault, text) && (d.Fault == "") == (text == "")
		}) {
			return fmt.Errorf("want the faults %q, got %+v", want, got)
		}
		return nil
	})
	return got
}

func (n *node) awaitEvent(reason, text string) {
	n.t.Helper()
	eventually(n.t, func() error {
		events, err := cluster.Kube.CoreV1().Events("default").List(n.t.Context(),
			metav1.ListOptions{FieldSelector: "involvedObject.name=" + n.name + ",reason=" + reason})
		if err == nil && !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, text) }) {
			return fmt.Errorf("no %s event mentions %q: %v", reason, text, events.Items)
		}
		return err
	})
}
