package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// behindProxy is the user on a connection that the test can cut.
func (u *user) behindProxy() (*user, *localcluster.Proxy) {
	proxy, err := cluster.NewProxy()
	must(u.t, err)
	u.t.Cleanup(func() { must(u.t, proxy.Close()) })
	// The proxy carries tokens, not client certificates.
	must(u.t, cluster.Grant(u.t.Context(), "system:serviceaccount:"+u.namespace+":default", "edit", u.namespace))
	config, err := cluster.ServiceAccountConfig(u.t.Context(), u.namespace, "default")
	must(u.t, err)
	other := *u
	other.kubeconfig, err = cluster.WriteKubeconfig(proxy.Config(config), u.namespace)
	must(u.t, err)
	other.soon("list", "There are no jobs")
	return &other, proxy
}

func awaitWatches(t *testing.T, proxy *localcluster.Proxy, count int) {
	t.Helper()
	eventually(t, "the commands watch", func() bool {
		return len(slices.DeleteFunc(proxy.Requests(localcluster.Resources("gpujobs")),
			func(r localcluster.Request) bool { return r.Verb != "watch" || r.Status == 0 })) >= count
	})
}

func TestWatchesOutliveDroppedConnections(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	far, proxy := u.behindProxy()
	u.ok("run train -- train")
	u.reaches("train", v1alpha1.PhaseRunning)
	list := far.start("list -w").shows("^train Running")
	wait := far.start("wait train")
	logs := far.start("logs -f train")
	awaitWatches(t, proxy, 3)
	// The proxy holds back a short log until its stream ends, so the request is the only sign of it.
	eventually(t, "the log is open", func() bool {
		return slices.ContainsFunc(proxy.Requests(nil), func(r localcluster.Request) bool { return r.Subresource == "log" && r.Status != 0 })
	})

	heal := proxy.Partition(nil)
	u.end("train", 0, 0, "the last line")
	u.reaches("train", v1alpha1.PhaseSucceeded)
	heal()

	wait.exits(0).shows("^train: Succeeded")
	logs.exits(0).shows("^the last line$")
	if strings.Count(logs.out.String(), "it was given") != 1 {
		t.Errorf("lines were repeated: %q", logs.out.String())
	}
	list.shows("^train Succeeded")
	u.kubectl("", "delete", "gj", "train")
	list.shows("^train Deleted").interrupt()
	list.exits(130)
}

func TestWaitTellsATimeoutAndADeletionFromSuccess(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	far, proxy := u.behindProxy()
	u.ok("run stuck -- train")
	waiting := far.start("wait stuck")
	awaitWatches(t, proxy, 1)
	u.start("wait stuck --timeout 1s").exits(124).shows("1 job had not ended after 1s")

	// A new job takes the name while the watch is away.
	heal := proxy.Partition(nil)
	u.kubectl("", "delete", "gj", "stuck")
	u.ok("run stuck -- train")
	heal()
	waiting.exits(1).shows("^stuck: Deleted before it ended")
}

func TestFollowSeesTheEndOfAJobThatExpiredBeforeTheWatchBegan(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	far, proxy := u.behindProxy()
	heal := proxy.Partition(func(r localcluster.Request) bool { return r.Verb == "watch" })
	good, bad := far.start("run good --follow --ttl 0 -- train"), far.start("run bad --array 0-1 --follow --ttl 0 -- train")
	u.end("good", 0, 0, "")
	u.end("bad-0", 0, 0, "")
	u.end("bad-1", 0, 7, "the last line")
	u.soon("list", "There are no jobs")
	heal()
	good.exits(0).shows("^good: Succeeded", "longer --ttl")
	bad.exits(7).shows("^bad-0: Succeeded", "the last line$")
}
