package cli

import (
	"strings"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

func TestRunAndItsDryRunSayWhenAJobStartsOrThatItCannot(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100:2")
	admin := u.admin()
	admin.ok("run first --gpus 2 --time 4h --dry-run=server -- train").shows("^first would start now$")
	u.ok("run first --gpus 2 --time 4h -- train")
	u.reaches("first", v1alpha1.PhaseRunning)
	admin.ok("run second --dry-run=server -- train").shows("^second should start in [34]h")

	for flags, cause := range map[string]string{
		"--gpus 4": "needs 4 GPUs", "--gpus B200:1": "B200", "--volume nope:/data": `"nope"`, "--priority nope": "PriorityClass", "--after nope": "no such job",
	} {
		warning := "^warning: never cannot start as it stands: .*" + cause
		if out := admin.ok("run never --dry-run=server " + flags + " -- train").shows(warning).out.String(); strings.Contains(out, "warning") {
			t.Errorf("the warning is on standard output: %s", out)
		}
		// Without the inventory role a dry run cannot see the nodes.
		if limited := u.ok("run never --dry-run=server " + flags + " -- train"); strings.HasPrefix(flags, "--gpus") {
			limited.shows("whether it fits.* is not known")
		} else {
			limited.shows(warning)
		}
		// On a machine this busy the controller may be late, and run says that instead.
		u.ok("run never " + flags + " -- train").shows(warning + "|no answer from the controller yet")
		u.ok("delete never")
	}
	u.ok("run second --secret nope -- train").shows("^warning: there is no Secret nope")
}

func TestOneJobCanBeSubmittedWithNoRightButCreate(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100:1")
	u.admin().kubectl("", "create", "role", "submit", "--verb=create", "--resource=gpujobs")
	u.admin().kubectl("", "create", "rolebinding", "submit", "--role=submit", "--user=robot")
	robot := u.admin()
	robot.soon("run nightly --as=robot -- train", `\Anightly submitted: 1 GPU\n\z`)
}

func TestVersionNamesTheControllerForWhoMayReadIt(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.ok("version").shows(`^Plugin: \S+`, "^Controller: unknown", "gpujob-inventory-reader")
	u.withInventory().soon("version -o json", `"controller": "\S+"`)
}

func TestRunPassesOnWarningsAndAsksAboutAPodOnlyIfItUsesTheAnswer(t *testing.T) {
	t.Parallel()
	far, proxy := newUser(t).behindProxy()
	far.ok("run urgent --priority nope --secret keys -- train").shows("^note: envFrom cannot replace")
	if asked := proxy.Requests(func(r localcluster.Request) bool { return r.Kind() == "create pods" }); len(asked) > 0 {
		t.Errorf("it made %v", asked)
	}
}
