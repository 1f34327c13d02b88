package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"github.com/gpujob/gpujob/test/localcluster"
)

var (
	keepDir     = flag.String("dir", "", "keep the cluster's logs in this folder")
	oracleSeeds = flag.Int("oracle.seeds", 16, "how many random clusters to compare with kube-scheduler")

	cluster *localcluster.Cluster
	// proxy carries the requests of the shared controller.
	proxy    *localcluster.Proxy
	recorded *history

	sharedMu         sync.Mutex
	sharedController *localcluster.Controller
)

// testFlags shortens the one wait that tests would otherwise sit through.
var testFlags = []string{"--leader-elect=false", "--node-lost-timeout=3s", "-v=2"}

func TestMain(m *testing.M) {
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
	if parallel := flag.Lookup("test.parallel").Value; parallel.String() == strconv.Itoa(runtime.GOMAXPROCS(0)) {
		if err := parallel.Set("16"); err != nil {
			return 1, err
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	cluster, err = localcluster.Start(ctx, localcluster.Options{
		Dir: *keepDir, Audit: true, RunWorkloads: true,
		// At its stock pace it would fall behind so many tests.
		ControllerManagerFlags: []string{"--kube-api-qps=200", "--kube-api-burst=400"},
	})
	if err != nil {
		return 1, err
	}
	defer func() {
		cancel()
		err = errors.Join(err, cluster.Stop())
	}()
	if proxy, err = cluster.NewProxy(); err != nil {
		return 1, err
	}
	if recorded, err = watchCluster(ctx); err != nil {
		return 1, err
	}
	return m.Run(), stopSharedController()
}

func startSharedController(t *testing.T) *localcluster.Controller {
	t.Helper()
	sharedMu.Lock()
	defer sharedMu.Unlock()
	if sharedController == nil || sharedController.Ended() {
		if sharedController != nil {
			t.Errorf("the controller has died:\n%s", sharedController.LogTail(60))
		}
		var err error
		sharedController, err = cluster.StartController(t.Context(), localcluster.ControllerOptions{Race: race, Proxy: proxy, Flags: testFlags})
		must(t, err)
	}
	return sharedController
}

func stopSharedController() error {
	sharedMu.Lock()
	defer sharedMu.Unlock()
	controller := sharedController
	if sharedController = nil; controller == nil {
		return nil
	}
	return controller.Stop()
}
