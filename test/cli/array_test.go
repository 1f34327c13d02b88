package cli

import (
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestAnArrayIsSubmittedWholeAndActedOnByItsName(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-a100:2")
	u.ok("run sweep --array 0-2 -- train").shows("^3 jobs submitted as the array sweep")
	u.fails("run sweep --array 2-5 -- train").shows("nothing was submitted.*sweep-2").hides("delete", "--replace")
	u.ok("list -o name").shows(`\A(gpujob.gpujob.dev/sweep-[012]\n){3}\z`)
	u.soon("list", `^sweep Running 2/3 .* array: 2 Running, 1 Queued\n\z`)
	u.ok("list sweep --state queued").shows("^sweep-2 Queued").hides("sweep-0")
	u.ok("list -l gpujob.dev/array=sweep").shows("^sweep-0 Running", "^sweep-2 Queued")
	u.ok("list sweep -o json").shows(`"kind": "List"`)
	u.fails("list --state bored").shows("choose from running")
	u.ok("exec sweep -- echo hello").shows(`^\[sweep-0\] hello$`, `^\[sweep-1\] hello$`)
	u.ok("logs sweep").shows(`^\[sweep-1\] `, "left out 1 job")
	u.ok("why sweep").shows("^sweep: an array of 3 jobs: 2 Running, 1 Queued", "^sweep-2: Queued")
	u.ok("top sweep").shows("^sweep-1 ")
	u.ok("usage sweep").shows("sweep-0 ")

	watching := u.start("list -w").shows("2 Running, 1 Queued")
	u.ok("run report --after sweep -- train").shows("^report is queued: waits for sweep to succeed")
	u.end("sweep-0", 0, 0, "")
	watching.shows("^sweep Running .* 2 Running, 1 Succeeded").hides("sweep-0").interrupt()
	u.ok("cancel sweep").shows("^sweep-1 cancelled", "^sweep-2 cancelled", "left out 1 job").hides("report")
	u.fails("wait sweep").shows("^sweep-1: Cancelled", `^3 jobs: 2 Cancelled, 1 Succeeded. Did not succeed: sweep-1, sweep-2$`)
	u.soon("why report", "DependencyFailed", "sweep-1 Cancelled", "rerun sweep --failed")
	u.ok("delete sweep --state cancelled --dry-run").shows(`sweep-1 deleted .*dry run`)
	u.ok("delete sweep").shows(`^sweep-0 deleted \(was Succeeded\)`, "^sweep-2 deleted")
	u.fails("delete sweep").shows(`no job "sweep"`)

	u.start("run pair --array 0-1 --follow -- sh -c", "exit 7").exits(7).shows(`^\[pair-0\] `, `^\[pair-1\] `, "^pair-1: Failed", "^2 jobs: 2 Failed")
}

func TestAnArrayWithALimitRunsThatManyAtATime(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	u.ok("run sweep --array 8-11%2 -- train").shows("2 at a time")
	u.soon("list sweep", "^sweep-8 Running", "^sweep-9 Running", "^sweep-10 Queued .*ArrayLimit", "^sweep-11 Queued .*ArrayLimit")
	u.end("sweep-9", 0, 0, "")
	u.soon("list sweep", "^sweep-8 Running", "^sweep-10 Running", "^sweep-11 Queued .*ArrayLimit")
	u.ok("delete sweep-8")
	u.reaches("sweep-11", v1alpha1.PhaseRunning)
}

func TestAfterTakesAnArrayByItsNameWhileItsJobsExpire(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	u.ok("run gate -- train")
	u.ok("run prep --array 1-12%3 --ttl 0 --after gate -- sh -c", "exit 0")
	u.ok("run report --after prep -- train")
	u.end("gate", 0, 0, "")
	if after := u.reaches("report", v1alpha1.PhaseRunning).Spec.After; len(after) != 1 {
		t.Errorf("spec.after is %v, so it would not hold an array of any size", after)
	}
	u.soon("list", `\ANAME.*\nreport .*\ngate .*\n\z`)
}

func TestAfterNeverRunsBecauseAFailedMemberHasExpiredAndAfterAnyDoes(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	u.ok("run prep --array 0-1 --ttl 0 -- train")
	u.ok("cancel prep-0")
	u.soon("list prep", `\ANAME.*\nprep-1 .*\n\z`)
	u.ok("run report --after prep -- train").shows("^warning: report cannot start as it stands: waits for prep-0")
	u.ok("run tidy --after-any prep -- train").shows("waits for prep to end")
	u.end("prep-1", 0, 0, "")
	u.reaches("tidy", v1alpha1.PhaseRunning)
	u.ok("why report").shows("DependencyMissing", "prep-0 does not exist", "rerun prep --failed --array 0'")
	u.fails("wait prep").shows("has lost 1 job")

	u.ok("rerun prep --failed --array 0").shows("^1 job submitted")
	u.end("prep-0", 0, 0, "")
	u.reaches("report", v1alpha1.PhaseRunning)

	u.ok("run grown --array 0 -- sh -c", "exit 0")
	u.ok("run grown --array 1 --ttl 0 -- train")
	u.ok("cancel grown-1")
	u.soon("why grown", "no job is left of the indices 1")
	u.ok("run late --after grown -- train").shows("waits for grown-1")

	u.ok("run brief --ttl 0 -- train")
	u.ok("run next --after-any brief -- train")
	u.ok("cancel brief")
	u.reaches("next", v1alpha1.PhaseRunning)
	u.ok("run a --array 0-1 --after b -- train")
	u.ok("run b --after-any a -- train")
	u.soon("why b", "DependencyCycle")
}
