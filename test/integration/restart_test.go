package integration

import (
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

func TestADeletedJobsGPUsStayTakenAcrossARestartUntilItsPodEnds(t *testing.T) {
	w := withoutController(t)
	first := w.startController(localcluster.ControllerOptions{})
	w.node("a", "dgx-h100:1")
	leaving, waits := w.run("leaving", 1, slowToStop), w.submit("waits", 1)
	leaving.delete(metav1.DeletePropagationBackground)
	leaving.awaitSignal(0)
	first.Kill()
	w.startController(localcluster.ControllerOptions{})
	waits.edit(retries(1)) // so that the status is the new controller's
	waits.staysQueued()
	leaving.exit(0, exit{})
	waits.awaitCurrent()
}

func TestWhatHappensWhileTheControllerIsDownIsCaughtUpOn(t *testing.T) {
	w := withoutController(t)
	first := w.startController(localcluster.ControllerOptions{})
	w.node("a", "dgx-h100")
	succeeds, vanishes, edited, limited, expires := w.run("succeeds", 1), w.run("vanishes", 1), w.run("edited", 1), w.run("limited", 1), w.run("expires", 1)
	expires.exit(0, exit{})
	expires.awaitPhase(v1alpha1.PhaseSucceeded)
	w.must(first.Stop())

	succeeds.exit(0, exit{})
	w.deletePod(vanishes.pod(0).Name, metav1.DeleteOptions{})
	edited.edit(gpus(2))
	// These two fall due some time after the next controller has started, with no event.
	limited.edit(timeLimit(int32(time.Since(limited.status().StartTime.Time).Seconds()) + 4))
	expires.edit(func(s *spec) { s.TTLSecondsAfterFinished = new(int32(4)) })
	w.eventually("the pod is gone", func() bool { return len(vanishes.pods()) == 0 })
	w.startController(localcluster.ControllerOptions{})

	succeeds.awaitPhase(v1alpha1.PhaseSucceeded)
	vanishes.awaitRestart(v1alpha1.ReasonPodLost)
	edited.expectExactGPUs(edited.awaitCurrent(), 2, 1)
	limited.awaitFailure(v1alpha1.ReasonTimeLimit)
	expires.awaitGone()
}

func TestAJobThatCannotBeDecodedAffectsOnlyItself(t *testing.T) {
	w := withoutController(t)
	first := w.startController(localcluster.ControllerOptions{})
	w.node("a", "dgx-h100")
	const probe = `{"httpGet":{"port":99999999999}}`
	w.must(w.post(jobYAML("bad", "gpus: 1, template: {spec: {containers: [{name: a, image: b, livenessProbe: "+probe+"}]}}")))
	spoiled := w.run("spoiled", 1)
	w.ok(w.jobs().Patch(w.ctx, "spoiled", types.JSONPatchType,
		[]byte(`[{"op":"add","path":"/spec/template/spec/containers/0/livenessProbe","value":`+probe+`}]`), metav1.PatchOptions{}))
	first.Kill()
	w.startController(localcluster.ControllerOptions{})

	w.run("good", 1)
	bad := w.follow("bad")
	bad.awaitQueued("99999999999")
	w.follow("spoiled").awaitOutdated("99999999999")
	w.stayUndisturbed(spoiled)
	w.kubectl("", "delete", "gj", "bad")
	bad.awaitGone()
}

func TestANewControllerAndANewWebhookRestartNothingAndAnIdleClusterCausesNoWrites(t *testing.T) {
	w := withoutController(t)
	first := w.startController(localcluster.ControllerOptions{})
	w.node("a", "dgx-h100")
	running, outdated, done := w.run("running", 2, workers(2), timeLimit(3600)), w.run("outdated", 1, timeLimit(3600)), w.run("done", 1)
	done.exit(0, exit{})
	done.awaitPhase(v1alpha1.PhaseSucceeded)
	outdated.edit(gpus(32))
	outdated.awaitOutdated()
	w.submit("waits", 8).await("has an estimate", func(s status) bool { return s.EstimatedStartTime != nil })
	w.submit("never", 16).awaitQueued()
	w.submit("suspended", 1, suspended(true)).awaitPhase(v1alpha1.PhaseSuspended)
	w.submit("later", 1, after("running")).awaitQueued()
	w.mutatePods(sidecarInFront)

	// The audit log also shows what the controller's objects make kube-controller-manager write.
	writesSince := func(start time.Time) []localcluster.Write {
		writes, err := cluster.Writes(start)
		w.must(err)
		return slices.DeleteFunc(writes, func(write localcluster.Write) bool {
			ours := write.User.Username == "system:serviceaccount:gpujob-system:gpujob-controller" || write.ObjectRef.Namespace == w.ns
			storesNothing := write.ObjectRef.APIGroup == "authorization.k8s.io" || strings.Contains(write.RequestURI, "dryRun")
			return !ours || storesNothing || write.ObjectRef.Resource == "leases"
		})
	}
	awaitSilence := func() {
		w.eventually("the writes have stopped", func() bool { time.Sleep(quiet); return len(writesSince(time.Now().Add(-3*quiet))) == 0 })
	}
	awaitSilence()
	start := time.Now()
	w.must(first.Stop())
	w.startController(localcluster.ControllerOptions{Flags: []string{"--leader-elect=true"}})
	awaitSilence()
	for _, write := range writesSince(start) {
		// It may announce that it leads, and put its summary of the GPUs again.
		announcement := write.ObjectRef.Namespace == localcluster.SystemNamespace && write.RequestReceivedTimestamp.Before(time.Now().Add(-3*quiet))
		w.expect(announcement, "an idle cluster caused %s %s", write.Verb, write.RequestURI)
	}
	w.stayUndisturbed(running, outdated)
}

var shortLease = []string{"--leader-elect=true", "--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=5s", "--leader-elect-retry-period=500ms"}

func TestALeaderThatWakesFromAPauseSendsNothing(t *testing.T) {
	w := withoutController(t)
	w.node("a", "dgx-h100:2")
	leaderNet := w.newProxy()
	leader := w.startController(localcluster.ControllerOptions{Proxy: leaderNet, Flags: shortLease})
	standby := w.startController(localcluster.ControllerOptions{Flags: shortLease, NoWait: true})
	w.must(leader.Signal(syscall.SIGSTOP), standby.WaitReady(w.ctx))
	j := w.run("job", 1)

	w.must(leader.Signal(syscall.SIGCONT))
	w.eventually("the old leader has exited", leader.Ended)
	w.expect(leader.ExitCode() != 0, "it exited with 0")
	w.expect(len(leaderNet.Requests(w.writes)) == 0, "it wrote %v", leaderNet.Requests(w.writes))
	w.stayUndisturbed(j)
}

func TestALeaderThatIsCutOffExitsAndTheStandbyKeepsItsAllocations(t *testing.T) {
	w := withoutController(t)
	w.node("a", "dgx-h100:2")
	leaderNet, standbyNet := w.newProxy(), w.newProxy()
	leader := w.startController(localcluster.ControllerOptions{Proxy: leaderNet, Flags: shortLease})
	standby := w.startController(localcluster.ControllerOptions{Proxy: standbyNet, Flags: shortLease, NoWait: true})
	w.eventually("the standby is healthy", func() bool { _, err := standby.Get(w.ctx, "/healthz"); return err == nil })
	running := w.run("running", 1)

	// The leader allocates the last GPU, and is never heard from again.
	leaderNet.Intercept(w.writesOf("update resourceclaims/status"), localcluster.Hook{After: func(localcluster.Request) localcluster.Verdict {
		leaderNet.Partition(nil)
		return http.StatusGatewayTimeout
	}})
	allocated := w.submit("allocated", 1)
	w.eventually("the claim is allocated", func() bool { return recorded.held(w.ns) == 2 })
	rival := w.submit("rival", 1)
	w.expect(len(standbyNet.Requests(w.writes)) == 0 || standby.Leads(), "the standby wrote")

	w.eventually("the old leader has exited", leader.Ended)
	w.expect(leader.ExitCode() != 0, "it exited with 0")
	w.must(standby.WaitReady(w.ctx))
	leases := standbyNet.Requests(func(r localcluster.Request) bool { return r.Kind() == "update leases" && r.Status == http.StatusOK })
	lists := standbyNet.Requests(func(r localcluster.Request) bool {
		return r.Resource == "resourceclaims" && r.IsList() && r.Time.After(leases[0].Time)
	})
	w.expect(len(lists) > 0, "the new leader did not list claims after it had won")

	allocated.awaitCurrent()
	rival.staysQueued()
	w.stayUndisturbed(running)
}

func TestALeaderThatShutsDownHandsOverAtOnce(t *testing.T) {
	w := withoutController(t)
	w.node("a", "dgx-h100:2")
	// Only a lease that is given up can pass on within this test's patience.
	flags := []string{"--leader-elect=true", "--leader-elect-lease-duration=10m", "--leader-elect-retry-period=200ms"}
	old := w.startController(localcluster.ControllerOptions{Flags: flags})
	running := w.run("running", 1)
	next := w.startController(localcluster.ControllerOptions{Flags: flags, NoWait: true})
	w.eventually("the new replica is ready, so that a rolling upgrade goes on", func() bool { _, err := next.Get(w.ctx, "/readyz"); return err == nil })
	w.must(old.Stop())
	w.run("later", 1)
	w.expect(running.undisturbed(), "the upgrade restarted a job")
	metrics, err := next.Metrics(w.ctx)
	w.must(err)
	w.expect(metrics["gpujob_leader"] == 1, "gpujob_leader is %v", metrics["gpujob_leader"])
}
