package integration

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// submitMany submits jobs, several at a time.
func (w *world) submitMany(count int, changesOf func(i int) change) []*job {
	w.Helper()
	jobs := make([]*job, count)
	var group errgroup.Group
	group.SetLimit(8)
	for i := range jobs {
		group.Go(func() error {
			created, err := w.jobs().Create(w.ctx, w.manifest(fmt.Sprint("job-", i), 1, changesOf(i)), metav1.CreateOptions{})
			if err == nil {
				jobs[i] = &job{w, created.Name, created.UID, created.Generation}
			}
			return err
		})
	}
	w.must(group.Wait())
	return jobs
}

func TestJobsThatRaceUnderALaggingWatchAndLostAnswersShareAndLeakNoGPU(t *testing.T) {
	w := alone(t)
	for i := range 8 {
		w.node(fmt.Sprint(i), "dgx-h100")
	}
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	lift := proxy.DelayWatches(localcluster.Resources("resourceclaims"), 500*time.Millisecond)
	defer lift()
	mend := proxy.Intercept(w.writes, localcluster.Hook{After: func(localcluster.Request) localcluster.Verdict {
		mu.Lock()
		defer mu.Unlock()
		if random.IntN(10) > 0 {
			return localcluster.Pass
		}
		return []localcluster.Verdict{http.StatusGatewayTimeout, localcluster.Drop}[random.IntN(2)]
	}})
	defer mend()

	jobs := w.submitMany(200, func(i int) change {
		return all(gpus([]int32{1, 1, 1, 2, 4}[i%5]), workers([]int32{1, 1, 1, 1, 1, 1, 2}[i%7]), behaves(behaviour{RunFor: 200 * time.Millisecond}))
	})
	for _, j := range jobs {
		s := j.awaitPhase(v1alpha1.PhaseSucceeded)
		w.expect(s.Failures == 0, "%s: %s", j.name, w.asJSON(s))
	}
	lift()
	mend()
	w.run("everything", 8, workers(8))
}

func TestAPodWatchThatStallsPastTheExpectationsMakesNoSecondPod(t *testing.T) {
	w := withoutController(t)
	network := w.newProxy()
	w.startController(localcluster.ControllerOptions{Proxy: network, Flags: []string{"--expectations-timeout=300ms"}})
	w.node("a", "dgx-h100:4")
	resume := network.StallWatches(localcluster.Resources("pods"))
	j := w.submit("job", 1, workers(2))
	w.eventually("both pods are bound", func() bool { return len(recorded.lives(j.uid)) == 2 })
	for limit := range int32(3) {
		j.edit(retries(limit + 1)) // each makes it look again
		w.consistently("there is one pod per rank", func() bool { return len(recorded.podsEver(j.uid)) == 2 })
	}
	resume()
	j.awaitCurrent()
	w.stayUndisturbed(j)
}

func TestLateEventsOfADeletedJobDoNotTouchItsSuccessor(t *testing.T) {
	w := alone(t)
	w.node("a", "dgx-h100:1")
	old := w.run("job", 1)
	resume := proxy.StallWatches(localcluster.Resources("pods", "resourceclaims"))
	defer resume()
	old.exit(0, exit{ExitCode: 1})
	old.delete(metav1.DeletePropagationBackground)
	old.awaitGone()
	j := w.submit("job", 1)
	j.awaitQueued()
	resume()
	s := j.awaitCurrent()
	w.expect(s.Attempt == 1 && s.Failures == 0 && len(s.History) == 0, "status %s", w.asJSON(s))
}

func TestAStatusFromAStaleReadIsRefusedAndTheEditSurvives(t *testing.T) {
	w := alone(t)
	w.node("a", "dgx-h100:2")
	j := w.run("job", 1)
	resume := proxy.StallWatches(localcluster.Resources("gpujobs"))
	defer resume()
	j.edit(retries(1))
	j.exit(0, exit{ExitCode: 1})
	w.eventually("a status is refused", func() bool {
		return len(proxy.Requests(func(r localcluster.Request) bool { return w.writes(r) && r.Status == http.StatusConflict })) > 0
	})
	resume()
	s := j.await("is to be retried", func(s status) bool { return s.Failures == 1 })
	w.expect(!s.Phase.Finished(), "it ended by the old backoffLimit")
}

func TestChangesDuringAPartitionAreCaughtUpOn(t *testing.T) {
	w := alone(t)
	w.node("a", "dgx-h100:2")
	deleted, running, waits := w.run("deleted", 1), w.run("running", 1), w.submit("waits", 1)
	waits.awaitQueued()
	heal := proxy.Partition(nil)
	defer heal()
	deleted.delete(metav1.DeletePropagationBackground)
	deleted.awaitGone()
	heal()
	waits.awaitCurrent()
	w.stayUndisturbed(running)
}
