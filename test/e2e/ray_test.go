//go:build e2e && programs

package e2e

import (
	"slices"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestRayHeadWithNoGPURunsItsDriverOnTwoGPUWorkers(t *testing.T) {
	u := newUser(t)
	name := u.applyExample("ray.yaml", u.withProgram("ray"))
	running := u.awaitRunning(name)
	u.checkGPUs(running)
	given := slices.Concat(uuidsOf(running.Status.Workers[1]), uuidsOf(running.Status.Workers[2]))
	slices.Sort(given)

	job := u.awaitPhase(name, v1alpha1.PhaseSucceeded)
	if log := u.gpujob("logs", name, "--role", "main").exits(0); !slices.Equal(uuidsIn(log), given) || job.Status.Attempt != 1 {
		t.Errorf("want the GPUs %v in the first attempt; attempt %d printed:\n%s", given, job.Status.Attempt, log)
	}
	u.awaitNo("resourceclaims")
}
