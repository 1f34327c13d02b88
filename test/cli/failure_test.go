package cli

import (
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestWhyExplainsAFreeRetryAFatalExitCodeAndAStall(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	stalling := u.start("run quiet --stall-timeout 2s --follow -- train")
	following := u.start("run train --retries 3 --retry-on 75 --fail-on 2 --follow -- train")
	u.end("train", 0, 75, "")
	following.shows("Running on .*attempt 2")
	u.ok("why train").shows("^ 1 RetryRequested .*no retry is spent", "Retries used 0 of 3")
	u.end("train", 0, 2, "no such flag")
	following.exits(2)
	u.ok("why train").shows("Reason FatalExitCode", "Retries used 0 of 3", `\| no such flag`, "--fail-on=")

	stalling.exits(1).shows("a stall fails the job.*--retries")
	u.reaches("quiet", v1alpha1.PhaseFailed)
	u.ok("why quiet").shows("Reason Stalled", "Stall timeout 2s", "rerun quiet --stall-timeout", "logs quiet --tail 5 --timestamps")
}
