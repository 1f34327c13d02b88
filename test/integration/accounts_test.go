package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// accounts returns the stored GPU-seconds of the namespace, by user.
func (w *world) accounts() map[string]int64 {
	w.Helper()
	months, _, err := usage.Load(func(name string) (*corev1.ConfigMap, error) {
		return cluster.Kube.CoreV1().ConfigMaps(usage.Namespace).Get(w.ctx, name, metav1.GetOptions{})
	})
	w.must(err)
	byUser := map[string]int64{}
	for _, month := range months {
		for _, row := range month.Rows {
			for _, seconds := range row.GPUSeconds {
				if row.Namespace == w.ns && strings.Contains(row.Model, "H100") {
					byUser[row.User] += seconds
				}
			}
		}
	}
	return byUser
}

func (j *job) awaitRanFor(length time.Duration) {
	j.w.Helper()
	started := j.awaitPhase(v1alpha1.PhaseRunning).AttemptStartTime
	j.w.eventually("it has run for a while", func() bool { return time.Since(started.Time) > length })
}

func TestAccountsAndFairShareOutliveJobsAndLeaders(t *testing.T) {
	w := withoutController(t)
	first, since := w.startController(localcluster.ControllerOptions{}), time.Now()
	w.node("a", "dgx-h100")
	across, heavy := w.submitAs("light", "across", 1), w.submitAs("heavy", "heavy", 7)
	heavy.awaitPhase(v1alpha1.PhaseRunning)
	counter := fmt.Sprintf("gpujob_gpu_seconds_total{namespace=%q}", w.ns)
	metrics, err := first.Metrics(w.ctx)
	value, exists := metrics[counter]
	w.expect(err == nil && exists && value == 0, "before any attempt has ended, %s is %v, %t (%v)", counter, value, exists, err)
	heavy.awaitRanFor(8 * time.Second)
	heavy.succeedsIn(1, 0)
	heavyUse := heavy.status().GPUSeconds
	heavy.delete(metav1.DeletePropagationBackground)
	heavy.awaitGone()

	w.must(first.Stop())
	stored := w.accounts()
	w.expect(stored["heavy"] == heavyUse && stored["light"] > 0, "after SIGTERM the accounts have %v, and heavy used %d", stored, heavyUse)
	var logged []usage.Attempt
	for line := range strings.Lines(first.Log()) {
		var attempt usage.Attempt
		if json.Unmarshal([]byte(line), &attempt) == nil && attempt.Namespace == w.ns {
			logged = append(logged, attempt)
		}
	}
	w.expect(len(logged) == 1 && logged[0].User == "heavy" && logged[0].Reason == "Completed" && logged[0].GPUSeconds == heavyUse, "the log has %+v", logged)

	// The second leader is killed before it has stored anything.
	second := w.startController(localcluster.ControllerOptions{})
	across.succeedsIn(1, 0)
	second.Kill()
	third := w.startController(localcluster.ControllerOptions{})
	blocker := w.submitAs("third", "blocker", 8)
	blocker.awaitPhase(v1alpha1.PhaseRunning)
	// The first to wait reserves the node, and keeps no GPU idle.
	older := w.submitAs("heavy", "older", 8)
	older.awaitQueued()
	younger := w.submitAs("light", "younger", 8)
	younger.awaitQueued()
	blocker.succeedsIn(1, 0)
	younger.awaitPhase(v1alpha1.PhaseRunning)
	older.edit(cancelled)
	younger.succeedsIn(1, 0)
	w.must(third.Stop())
	stored, lightUse := w.accounts(), across.status().GPUSeconds+younger.status().GPUSeconds
	w.expect(stored["heavy"] == heavyUse && stored["light"] == lightUse, "the accounts have %v, want %d and %d", stored, heavyUse, lightUse)

	writes, err := cluster.Writes(since)
	w.must(err)
	writes = slices.DeleteFunc(writes, func(write localcluster.Write) bool { return !strings.HasPrefix(write.ObjectRef.Name, "gpujob-usage-") })
	// A month may end meanwhile.
	w.expect(len(writes) == 1 || len(writes) == 2 || time.Now().UTC().Month() != since.UTC().Month(), "two SIGTERMs took %d writes", len(writes))
}
