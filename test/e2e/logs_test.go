//go:build e2e

package e2e

import (
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestLogsOutliveACrashASuspensionAndTheTimeLimit(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const script = `
		trap 'sleep 2; echo saved; exit 0' TERM
		echo "loss curve of attempt $GPUJOB_ATTEMPT"
		[ $GPUJOB_ATTEMPT$RANK = 11 ] && sleep 3 && exit 7
		sleep 3600 & wait`
	u.submit("train", script, sized(2, 1), func(spec *v1alpha1.GPUJobSpec) { spec.BackoffLimit = 1 })
	logs := func(args ...string) string { return u.gpujob(append([]string{"logs", "train"}, args...)...).exits(0) }
	runs := func(attempt int32) {
		job := u.await("train", "run", func(s *v1alpha1.GPUJobStatus) bool { return s.Phase == v1alpha1.PhaseRunning && s.Attempt == attempt })
		for _, w := range job.Status.Workers {
			u.awaitLog(w.Pod, "loss curve")
		}
	}

	runs(2)
	must(t, contains(logs("--attempt", "1"), "[rank 0] loss curve of attempt 1\n[rank 0] saved\n[rank 1] loss curve"))
	u.gpujob("suspend", "train").exits(0)
	u.awaitPhase("train", v1alpha1.PhaseSuspended)
	must(t, contains(logs(), "[rank 0] saved", "[rank 1] loss curve of attempt 2\n[rank 1] saved"))
	u.awaitNo("resourceclaims")

	u.gpujob("resume", "train").exits(0)
	runs(3)
	u.kubectl("patch", "gpujob", "train", "--type=merge", "-p", `{"spec": {"timeLimitSeconds": 1}}`)
	u.awaitMessage("train", v1alpha1.PhaseFailed, "time limit")
	must(t, contains(logs("--rank", "1"), "loss curve of attempt 3\nsaved"))
	must(t, contains(logs("--attempt", "2"), "[rank 0] loss curve of attempt 2"))
}
