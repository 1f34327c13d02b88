//go:build e2e

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func remoteShell(spec *v1alpha1.GPUJobSpec) { spec.RemoteShell = true }

func TestRemoteShellRunsCommandsForItsOwnJobAloneAndLetsThemSave(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.submit("other", idle, remoteShell)
	u.submit("gang", "", remoteShell, sized(2, 1), func(spec *v1alpha1.GPUJobSpec) {
		main := &spec.Template.Spec.Containers[0]
		main.Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"touch", "/tmp/own-hook"}}}}
		main.Command, main.Args = nil, []string{podset.LeaderCommand, "bash", "-c", `
			peer=$(tail -n 1 $GPUJOB_HOSTFILE | cut -d' ' -f1)
			ssh $peer 'until test -e /tmp/own-hook; do sleep 0.1; done; exit $((GPUJOB_RANK + 6))'; echo "exit code $?"
			exec ssh $peer 'trap "sleep 2; echo saved; exit" TERM; echo training; sleep 3600 & wait'`}
	})
	gang, other := u.awaitRunning("gang"), u.awaitRunning("other")
	u.awaitLog(gang.Status.Workers[0].Pod, "exit code 7", "training")

	// The other job's pod has all that the gang's have, but their key.
	config := u.kubectl("exec", gang.Status.Workers[0].Pod, "--", "cat", "/gpujob/shell/config.json")
	refused := command(t, "kubectl", "-n", u.namespace, "exec", "-i", other.Status.Workers[0].Pod, "--", "sh", "-c",
		"rm /gpujob/shell/config.json && cat >/gpujob/shell/config.json && ssh -o ConnectTimeout=3 "+podset.Address(gang, 1)+" true").withInput(config)
	refused.exits(255)
	must(t, contains(refused.stderr.String(), "host key mismatch"))

	u.gpujob("cancel", "gang").exits(0)
	u.awaitLog(gang.Status.Workers[0].Pod, "saved")
}
