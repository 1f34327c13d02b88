//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestALauncherSeesNoGPUAndEndsTheJobOfItsRole(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const script = `trap 'exit 0' TERM; echo "I am $GPUJOB_ROLE"; until [ -e /tmp/done ]; do sleep 0.2; done`
	u.submit("launch", script, sized(1, 0), func(spec *v1alpha1.GPUJobSpec) {
		spec.Roles = []v1alpha1.Role{{Name: "worker", Workers: 2, GPUs: 1}}
	})
	job := u.awaitRunning("launch")
	u.checkGPUs(job)
	if got := u.gpujob("exec", "launch", "--role", "main", "--", "sh", "-c", "echo $NVIDIA_VISIBLE_DEVICES").exits(0); got != "void\n" {
		t.Errorf("the launcher has NVIDIA_VISIBLE_DEVICES=%s", got)
	}
	out := u.gpujob("exec", "launch", "--role", "worker", "--", "nvidia-smi", "-L").exits(0)
	must(t, contains(lineWith(out, "[worker rank 2] "), uuidsOf(job.Status.Workers[2])...))
	if strings.Count(out, "\n") != 2 {
		t.Errorf("want a line from each worker, got:\n%s", out)
	}

	u.gpujob("exec", "launch", "--role", "main", "--", "touch", "/tmp/done").exits(0)
	u.gpujob("wait", "launch").exits(0)
	must(t, contains(u.gpujob("logs", "launch").exits(0), "[main rank 0] I am main\n[worker rank 1] I am worker\n"))
	if got := u.gpujob("logs", "launch", "--role", "worker").exits(0); got != "[worker rank 1] I am worker\n[worker rank 2] I am worker\n" {
		t.Errorf("the role's log is:\n%s", got)
	}
	u.awaitNo("resourceclaims")
}
