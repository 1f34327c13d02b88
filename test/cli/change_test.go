package cli

import (
	"strings"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestAJobIsResizedSuspendedResumedAndCancelled(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100", "dgx-h100")
	u.ok("run train --gpus 2 --nvlink -- train")
	u.reaches("train", v1alpha1.PhaseRunning)

	u.ok("resize train --gpus H100:8 --workers 2").shows(`now asks for 2 workers of 8 GPUs \(H100, NVLink\)`).hides("warning")
	u.soon("list", "^train Running 16/16 .* 1 gpu")
	u.ok("resize gj/train --time 2d").shows("has a time limit of 2d")
	u.soon("list", `^train Running 16/16 [1-9]`)
	u.fails("resize train --time 1s").shows("would end it now")
	u.ok("resize train --workers 3").shows("warning: train runs on as it was, because the edit cannot start as it stands: needs 3 workers")
	u.soon("list", `^train Running 16/24 \S+/2d .*edit waits: TooLarge`)
	u.ok("why train").shows("Runs with 2 workers of 8", "needs 3 workers")
	u.fails("resize train --workers 600").shows("spec.workers")
	u.ok("resize train --workers 2").shows("as its workers have").hides("warning")

	u.ok("suspend train --dry-run").shows("dry run")
	u.ok("suspend --all").shows("^train suspended$")
	u.reaches("train", v1alpha1.PhaseSuspended)
	u.ok("why train").shows("gpujob resume train")
	u.ok("resume train").shows("^train resumed$")
	u.reaches("train", v1alpha1.PhaseRunning)

	u.fails("cancel").shows("name a job")
	u.fails("cancel train typo").shows(`no job "typo"`).hides("cancelled")
	waiting := u.start("wait train")
	u.ok("cancel train").shows("^train cancelled$")
	waiting.exits(1).shows("^train: Cancelled")
	u.ok("cancel train").shows("already ended")
	u.fails("resume train").shows("has ended.*gpujob rerun train")
}

func TestAJobThatCannotBeDecodedIsListedAndChangedWithoutLoss(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.kubectl(`{"apiVersion": "gpujob.dev/v1alpha1", "kind": "GPUJob", "metadata": {"name": "odd"}, "spec": {"gpus": 1, "template": {"spec":
		{"containers": [{"name": "c", "image": "i", "livenessProbe": {"tcpSocket": {"port": 99999999999}}}]}}}}`, "apply", "-f", "-")
	u.soon("list", "^odd .*InvalidSpec")
	u.ok("why odd").shows("99999999999")
	u.ok("resize odd --gpus 2")
	if stored := u.kubectl("", "get", "gj", "odd", "-o", "jsonpath={.spec}"); !strings.Contains(stored, "99999999999") || !strings.Contains(stored, `"gpus":2`) {
		t.Errorf("the spec is now %s", stored)
	}
}

func TestTheShippedRolesLetViewersReadAndNobodyWriteStatus(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100:1")
	u.ok("run train -- train")
	u.reaches("train", v1alpha1.PhaseRunning)
	viewer := u.colleague("view")
	viewer.ok("list").shows("^train Running")
	viewer.ok("logs train").shows("simulated")
	viewer.ok("top").shows("no readings in team", "^train 0 gpu")
	viewer.fails("cancel train").shows("forbidden", "edit lets you")
	u.fails("list -n default").shows("Choose your namespace with -n")
	for _, someone := range []*user{viewer, u, u.colleague("admin")} {
		for _, verb := range []string{"update", "patch"} {
			if someone.may(verb, "gpujob.dev", "gpujobs/status") {
				t.Errorf("%s may %s status", someone.name, verb)
			}
		}
	}
	u.kubectl("", "scale", "gj", "train", "--replicas=2")
	u.kubectl("", "delete", "gj", "train")
}

func TestResizeWarnsAQueuedJobOnlyOfASizeThatCannotStart(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100:4")
	u.ok("run first --gpus 4 -- train")
	u.reaches("first", v1alpha1.PhaseRunning)
	u.ok("run next -- train")
	u.ok("resize next --gpus 4").hides("warning")
	u.ok("resize next --gpus 5").shows("warning: next cannot start as it stands: needs 5")
	u.ok("resize next --time 1h").hides("warning")
}

func TestResizeWarnsAJobThatWasLetInOnItsLimit(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100:2")
	u.ok("run first --time 2h -- train")
	u.reaches("first", v1alpha1.PhaseRunning)
	u.ok("run large --gpus 2 -- train")
	u.soon("list", "^large Queued .* in 1h")
	u.ok("run short --time 10m -- train")
	u.reaches("short", v1alpha1.PhaseRunning)
	u.ok("resize first --time 3h").hides("warning")
	u.ok("resize short --time 5m").hides("warning")
	u.ok("resize short --time 30d").shows("warning: it was let in ahead of a waiting job for 10m")
}
