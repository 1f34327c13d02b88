package integration

import (
	"bytes"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// Each story has the release bring jobs into some state, and returns what must follow under today's controller.
var upgradeStories = []func(*upgrade) (finish func()){
	upgradeFinished, upgradeSuspended, upgradeStarting, upgradeRankFinished, upgradeDependency,
	upgradeReservation, upgradePendingEdit, upgradeStoppingForAnEdit, upgradeStoppingAfterAFailure, upgradePreemption,
}

func TestJobsThatTheLastReleaseStoredInEveryPhaseGoOnWithoutARestart(t *testing.T) {
	u := &upgrade{world: withoutController(t)}
	u.startRelease()
	retried := u.submitFailingTwice()
	var finishes []func()
	for _, story := range upgradeStories {
		finishes = append(finishes, story(u))
	}
	u.stopReleaseDuringBackoff(retried)

	before, phases := map[*job]storedJob{}, map[v1alpha1.Phase]bool{}
	for _, j := range u.kept {
		before[j] = j.stored()
		phases[before[j].Phase] = true
	}
	u.expect(len(phases) == 7, "the release stored jobs only in the phases %v", phases)
	backoff := retried.awaitQueued()
	u.expect(backoff.Reason == "Backoff" && backoff.RetryTime != nil && len(backoff.History) == 3, "status %s", u.asJSON(backoff))

	u.must(cluster.Install(u.ctx))
	u.startController(localcluster.ControllerOptions{})
	// A new controller starts nothing until it has looked at every job.
	u.run("new", 1, on(u.node("new", "dgx-h100:1")))
	u.expectUnchanged(before)
	// This edit restarts nothing, and makes today's controller write each status.
	for _, j := range u.kept {
		j.edit(func(s *spec) { s.TTLSecondsAfterFinished = new(int32(3600)) })
	}
	u.expectUnchanged(before)

	for _, finish := range finishes {
		finish()
	}
	s := retried.awaitCurrent()
	u.expect(s.Attempt == 4 && s.Failures == 3 && s.Revision == backoff.Revision && u.asJSON(s.History) == u.asJSON(backoff.History), "status %s", u.asJSON(s))
	u.expect(!s.AttemptStartTime.Before(backoff.RetryTime), "the retry was due at %s, and began at %s", backoff.RetryTime, s.AttemptStartTime)
	retried.succeedsIn(4, 0)
	u.follow("new").succeedsIn(1, 0)
	u.awaitNothingHeld()
}

func upgradeFinished(u *upgrade) func() {
	node := u.node("finished", "dgx-h100:2")
	succeeded, failed := u.run("succeeded", 1, on(node)), u.run("failed", 1, on(node))
	succeeded.succeedsIn(1, 0)
	failed.exit(0, exit{ExitCode: 3, Output: "no data"})
	failed.awaitFailure(v1alpha1.ReasonWorkerFailed)
	u.keep(succeeded, failed)
	return func() {
		u.expectText(failed.awaitFailure(v1alpha1.ReasonWorkerFailed).Message, "no data")
		for _, j := range []*job{succeeded, failed} {
			j.edit(func(s *spec) { s.TTLSecondsAfterFinished = new(int32(0)) })
			j.awaitGone()
		}
	}
}

func upgradeSuspended(u *upgrade) func() {
	j := u.run("suspended", 1, on(u.node("suspended", "dgx-h100:1")))
	j.edit(suspended(true))
	j.awaitPhase(v1alpha1.PhaseSuspended)
	u.eventually("its pod is gone", func() bool { return len(j.pods()) == 0 })
	u.keep(j)
	return func() {
		j.edit(suspended(false))
		j.awaitRestart(v1alpha1.ReasonSuspended)
		j.succeedsIn(2, 0)
	}
}

func upgradeStarting(u *upgrade) func() {
	node := u.node("starting", "dgx-h100:2")
	node.Silence()
	j := u.submit("starting", 1, workers(2), on(node))
	j.await("has bound its pods", func(s status) bool { return s.Phase == v1alpha1.PhaseStarting && len(s.Workers) == 2 })
	u.keep(j)
	return func() {
		u.must(node.Reconnect(u.ctx))
		j.expectExactGPUs(j.awaitCurrent(), 1, 2)
		j.succeedsIn(1, 0, 1)
	}
}

func upgradeRankFinished(u *upgrade) func() {
	j := u.run("rank-finished", 1, workers(3), on(u.node("ranks", "dgx-h100:4")))
	j.exit(1, exit{})
	j.await("has a finished rank", func(s status) bool { return s.Workers[1].Phase == corev1.PodSucceeded })
	u.keep(j)
	return func() { j.succeedsIn(1, 0, 2) }
}

func upgradeDependency(u *upgrade) func() {
	node := u.node("after", "dgx-h100:4")
	first := u.run("first", 2, on(node), timeLimit(3600))
	second := u.submit("second", 1, on(node), after("succeeded", "first"))
	second.await("waits for one of two jobs", func(s status) bool { return s.Reason == "WaitingForJobs" && len(s.AfterSucceeded) == 1 })
	u.keep(first, second)
	// By now the job "succeeded" has been deleted, so only the stored status knows of it.
	return func() {
		first.expectExactGPUs(first.awaitCurrent(), 2, 1)
		first.succeedsIn(1, 0)
		second.succeedsIn(1, 0)
	}
}

func upgradeReservation(u *upgrade) func() {
	node := u.node("reserved", "dgx-h100:4")
	holder := u.run("holder", 2, on(node), timeLimit(3600))
	// The priority keeps it ahead of the other stories' waiting jobs.
	large := u.submit("large", 4, on(node), u.priority(5, corev1.PreemptNever))
	large.await("has an estimate", func(s status) bool { return s.EstimatedStartTime != nil })
	long := u.submit("long", 1, on(node), timeLimit(7200))
	long.awaitQueued("large")
	u.keep(holder, large, long)
	return func() {
		holder.succeedsIn(1, 0)
		large.awaitCurrent()
		u.expect(len(recorded.podsEver(long.uid)) == 0, "a job took the reserved GPUs")
		large.succeedsIn(1, 0)
		long.succeedsIn(1, 0)
	}
}

func upgradePendingEdit(u *upgrade) func() {
	node := u.node("edit", "dgx-h100:2")
	j, other := u.run("pending-edit", 1, on(node)), u.run("in-the-way", 1, on(node))
	j.edit(gpus(2))
	j.awaitOutdated()
	u.keep(j, other)
	return func() {
		other.succeedsIn(1, 0)
		j.expectExactGPUs(j.awaitRestart(v1alpha1.ReasonEdited), 2, 1)
		j.succeedsIn(2, 0)
	}
}

func upgradeStoppingForAnEdit(u *upgrade) func() {
	j := u.run("edited", 1, on(u.node("edited", "dgx-h100:2")), slowToStop)
	j.edit(gpus(2))
	j.awaitSignal(0)
	j.await("stops with room promised", func(s status) bool { return s.Phase == v1alpha1.PhaseStopping && s.Promised != nil })
	u.keep(j)
	return func() {
		j.exit(0, exit{})
		j.expectExactGPUs(j.awaitRestart(v1alpha1.ReasonEdited), 2, 1)
		j.succeedsIn(2, 0)
	}
}

func upgradeStoppingAfterAFailure(u *upgrade) func() {
	j := u.run("failing", 1, workers(2), on(u.node("failing", "dgx-h100:2")), slowToStop)
	j.exit(0, exit{ExitCode: 7, Output: "out of range"})
	j.awaitSignal(1)
	j.awaitPhase(v1alpha1.PhaseStopping)
	u.keep(j)
	return func() {
		j.exit(1, exit{})
		s := j.awaitFailure(v1alpha1.ReasonWorkerFailed)
		u.expect(s.Attempt == 1 && s.Failures == 1 && strings.Contains(s.Message, "out of range"), "status %s", u.asJSON(s))
	}
}

func upgradePreemption(u *upgrade) func() {
	node := u.node("preemption", "dgx-h100:2")
	victim := u.run("victim", 1, on(node), slowToStop)
	urgent := u.submit("urgent", 2, on(node), u.priority(10, corev1.PreemptLowerPriority))
	victim.awaitSignal(0)
	victim.awaitPhase(v1alpha1.PhaseStopping)
	urgent.await("has room promised", func(s status) bool { return s.Promised != nil })
	small := u.submit("small", 1, on(node), timeLimit(600))
	small.awaitQueued()
	u.keep(victim, urgent, small)
	return func() {
		victim.exit(0, exit{})
		urgent.expectExactGPUs(urgent.awaitCurrent(), 2, 1)
		u.expect(len(recorded.podsEver(small.uid)) == 0, "a job took the promised GPUs")
		urgent.succeedsIn(1, 0)
		victim.awaitRestart(v1alpha1.ReasonPreempted)
		victim.succeedsIn(2, 0)
		small.succeedsIn(1, 0)
	}
}

// upgrade is a world that begins under the last release.
type upgrade struct {
	*world
	// network carries the requests of the release's controller.
	network *localcluster.Proxy
	// kept are the jobs that stay as they are until the test moves them on.
	kept []*job
}

func (u *upgrade) keep(jobs ...*job) { u.kept = append(u.kept, jobs...) }

// startRelease replaces today's manifests with the release's, and runs its controller.
func (u *upgrade) startRelease() {
	u.Helper()
	binary, manifests, err := cluster.Release(u.ctx)
	u.must(err)
	u.Cleanup(func() { u.must(cluster.Install(u.ctx)) })
	kubectl := func(args ...string) []string {
		out, err := cluster.Kubectl(u.ctx, "", args...)
		u.must(err)
		return strings.Fields(out)
	}
	today := kubectl("get", "-o=name", "-k", filepath.Join(cluster.Root, "manifests"))
	released := kubectl("apply", "-o=name", "-k", manifests)
	if added := slices.DeleteFunc(today, func(name string) bool { return slices.Contains(released, name) }); len(added) > 0 {
		kubectl(append([]string{"delete", "--namespace=" + localcluster.SystemNamespace}, added...)...)
	}

	u.network = u.newProxy()
	u.controller, err = cluster.StartController(u.ctx, localcluster.ControllerOptions{Binary: binary, Proxy: u.network, Flags: []string{"--leader-elect=false", "-v=2"}})
	u.must(err)
	u.Cleanup(u.controller.Kill)
}

// submitFailingTwice submits a job whose third attempt runs on. Its next pause will then outlast most upgrades.
func (u *upgrade) submitFailingTwice() *job {
	cluster.Kubelet.Steer(u.ns, func(pod *corev1.Pod, b *behaviour) {
		if attempt := pod.Labels[v1alpha1.LabelAttempt]; pod.Labels[v1alpha1.LabelJobName] == "retried" && (attempt == "1" || attempt == "2") {
			b.RunFor, b.ExitCode = time.Millisecond, 1
		}
	})
	return u.submit("retried", 1, retries(3), on(u.node("retried", "dgx-h100:1")))
}

// stopReleaseDuringBackoff fails the job again. The release's writes end with
// the status that says so, however slowly the test goes on.
func (u *upgrade) stopReleaseDuringBackoff(j *job) {
	u.Helper()
	j.await("runs its third attempt", func(s status) bool { return s.Attempt == 3 && isCurrent(s) })
	var stored atomic.Bool
	u.network.Intercept(u.writes, localcluster.Hook{
		Before: func(localcluster.Request) localcluster.Verdict {
			if stored.Load() {
				return http.StatusServiceUnavailable
			}
			return localcluster.Pass
		},
		After: func(r localcluster.Request) localcluster.Verdict {
			if r.Name == j.name && r.Status == http.StatusOK && bytes.Contains(r.Body, []byte(`"reason":"Backoff"`)) {
				stored.Store(true)
			}
			return localcluster.Pass
		},
	})
	j.exit(0, exit{ExitCode: 1})
	u.eventually("the backoff is stored", stored.Load)
	u.must(u.controller.Stop())
}

// storedJob is what an upgrade must not change. A later controller may reword messages and add fields.
type storedJob struct {
	Phase                                       v1alpha1.Phase
	Attempt, Failures                           int32
	Revision                                    string
	Outdated                                    bool
	History                                     []v1alpha1.AttemptRecord
	Stopping                                    *v1alpha1.AttemptRecord
	Promised                                    *v1alpha1.Promise
	Workers                                     []v1alpha1.WorkerStatus
	StartTime, AttemptStartTime, CompletionTime *metav1.Time
	HeldSeconds, GPUSeconds                     int64
	// Deleted has every pod that the job has had.
	Deleted map[types.UID]bool
}

func (j *job) stored() storedJob {
	j.w.Helper()
	s := j.await("has a status for its latest spec", func(status) bool { return true })
	stored := storedJob{
		Phase: s.Phase, Attempt: s.Attempt, Failures: s.Failures, Revision: s.Revision,
		Outdated: meta.IsStatusConditionFalse(s.Conditions, v1alpha1.ConditionUpToDate),
		History:  s.History, Stopping: s.Stopping, Promised: s.Promised,
		StartTime: s.StartTime, AttemptStartTime: s.AttemptStartTime, CompletionTime: s.CompletionTime,
		HeldSeconds: s.HeldSeconds, GPUSeconds: s.GPUSeconds, Deleted: map[types.UID]bool{},
	}
	for _, w := range s.Workers {
		stored.Workers = append(stored.Workers, v1alpha1.WorkerStatus{Rank: w.Rank, Pod: w.Pod, Node: w.Node, Phase: w.Phase, Devices: w.Devices})
	}
	for _, pod := range recorded.podsEver(j.uid) {
		stored.Deleted[pod.UID] = toldToStop(pod)
	}
	return stored
}

func (u *upgrade) expectUnchanged(before map[*job]storedJob) {
	u.Helper()
	u.consistently("the jobs are as the release left them", func() bool {
		for j, stored := range before {
			was, is := u.asJSON(stored), u.asJSON(j.stored())
			u.expect(was == is, "%s changed\nfrom %s\n  to %s", j.name, was, is)
		}
		return !u.Failed()
	})
}
