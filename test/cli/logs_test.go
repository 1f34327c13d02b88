package cli

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestLogsWaitForTheStartFollowRestartsAndKeepOldAttempts(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	u.ok("run train --workers 2 --retries 1 --after gate -- train").shows("^warning: train cannot start as it stands: waits for gate: no such job")
	u.reaches("train", v1alpha1.PhaseQueued)
	u.fails("logs train").shows("has not started.*-f waits")
	u.fails("logs train --rank 2").shows("no rank 2")
	following := u.start("logs -f train").shows("^train: Queued")
	first := u.start("logs -f train --attempt 1 --rank 1")
	u.ok("run gate -- sh -c", "exit 0")

	following.shows(`^\[rank 0\] .*it was given`, `^\[rank 1\] .*it was given`)
	u.end("train", 1, 1, "RuntimeError: first attempt")
	first.exits(0).shows("^RuntimeError: first attempt$").hides(`\[rank`)
	u.soon("why train", "exited with code 1", `\| RuntimeError: first attempt`)
	following.shows(`Running on .*attempt 2`)
	u.ok("why train").shows("^ 1 WorkerFailed .*rank 1", "Retries used 1 of 1")
	u.end("train", 0, 0, "saved 0")
	u.end("train", 1, 0, "saved 1")
	following.exits(0).shows(`^\[rank 1\] RuntimeError`, `^\[rank 0\] saved 0`, `^\[rank 1\] saved 1`, "^train: Succeeded")

	u.ok("logs train --tail 1").shows(`\A\[rank 0\] saved 0\n\[rank 1\] saved 1\n\z`)
	u.ok("logs train --rank 1").shows("^saved 1$").hides("saved 0", "first attempt")
	u.ok("logs train --attempt 1").shows(`^\[rank 0\] .*it was given`, `^\[rank 1\] RuntimeError`).hides("saved")
	u.fails("logs train --attempt 3").shows("has had 2 attempts")
	u.fails("logs train -c nope").shows("choose one of main")
	u.kubectl("", "delete", "pods", "-l", v1alpha1.LabelAttempt+"=1")
	u.ok("logs train --attempt 1").shows("from the job's status", `^\[rank 1\] RuntimeError: first attempt$`)
}

func TestALogStreamThatEndsEarlyIsTakenUpFromItsLastLine(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100:1")
	var calls atomic.Int32
	// Each stream ends at once, a line longer than the last, as when a proxy keeps timing out.
	cluster.Kubelet.Handle("/containerLogs/"+u.namespace+"/{pod}/{container}", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for i := range min(calls.Add(1), 3) {
			if stamp := fmt.Sprintf("2030-01-01T00:00:0%d", i); stamp+"Z" >= r.FormValue("sinceTime") {
				_, _ = fmt.Fprintf(w, "%s.5Z step %d\n", stamp, i)
			}
		}
	}))
	following := u.start("run train --follow -- train").shows("step 2")
	u.end("train", 0, 0, "")
	if got := following.exits(0).out.String(); got != "step 0\nstep 1\nstep 2\n" {
		t.Errorf("got %q", got)
	}
	u.ok("logs train --timestamps").shows("^2030-01-01T00:00:01.5Z step 1$")
}

func TestExecReachesEveryRankOrOneWithItsArgumentsAsTyped(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	u.ok("run train --workers 2 -- train")
	u.reaches("train", v1alpha1.PhaseRunning)
	u.ok("exec train -- sh -c", `printf "I am $GPUJOB_RANK"`).shows(`^\[rank 0\] I am 0$`, `^\[rank 1\] I am 1$`)
	u.start("exec train -- sh -c", `exit $((GPUJOB_RANK * 4))`).exits(4).shows("rank 1: .*4").hides("rank 0")
	u.ok("exec train --rank 1 -- printf %s|", "$(GPUJOB_RANK)", "$$", "a b").shows(`\A\$\(GPUJOB_RANK\)\|\$\$\|a b\|\z`)
	u.startOn(typed(strings.NewReader("echo in $GPUJOB_RANK; exit 9\n")), "exec train -i").exits(9).shows(`\Ain 0\n\z`)
	u.fails("exec train nvidia-smi").shows("put -- before")
	u.ok("suspend train")
	u.reaches("train", v1alpha1.PhaseSuspended)
	u.fails("exec train -- true").shows(`no running worker \(Suspended.*kubectl gpujob resume train`)
}

func TestTopFallsBackOnNvidiaSMIAndPointsOutIdleGPUs(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	u.ok("top").shows("no jobs .* that hold GPUs")
	u.ok("run train --gpus 2 -- train")
	u.ok("run bare -l nvidia-smi=missing -- train")
	u.reaches("train", v1alpha1.PhaseRunning)
	u.reaches("bare", v1alpha1.PhaseRunning)
	u.ok("top").shows(`^train .* 97% 70Gi/79.6Gi 68C$`, `^train .* 0% .* idle$`, "^bare .* - - -$", "no readings for bare: .*not found", "Idle: 1 of 3 GPUs held, in train")
	u.ok("top train -o json").shows(`"utilization": 0.97`, `"idle": true`).hides("bare")
	watching := u.start("top train -w --interval 1s").shows(`idle for [2-9]s`)
	watching.interrupt()
	watching.exits(130)
}
