package cli

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestASlurmScriptWaitsForAnArrayAndEndsWithItsFirstWorker(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100", "dgx-h100")
	flags := " --image example.com/train --node-selector pool=" + u.pool
	data := strings.TrimSpace(u.ok("sbatch --parsable -J Data_Prep --array 1-2%1"+flags+" --wrap", "prepare").shows("gets none").out.String())
	u.ok("sbatch ../../examples/torchrun.sh --name train --mail-type END -e MASTER_PORT=1234 -d afterok:"+data+flags).shows("ignored --mail-type", "^train submitted")
	u.soon("why train", "WaitingForJobs")
	u.end(data+"-1", 0, 0, "")
	u.end(data+"-2", 0, 0, "")

	job := u.reaches("train", v1alpha1.PhaseRunning)
	if len(job.Status.Workers) != 2 || len(job.Status.Warnings) > 0 {
		t.Fatalf("want two workers and no warning, got %+v", job.Status)
	}
	pod, err := cluster.Kube.CoreV1().Pods(u.namespace).Get(t.Context(), job.Status.Workers[1].Pod, metav1.GetOptions{})
	must(t, err)
	env := map[string]corev1.EnvVar{}
	for _, v := range pod.Spec.Containers[0].Env {
		env[v.Name] = v
	}
	for name, want := range map[string]string{"MASTER_PORT": "1234", "GPUJOB_GPUS": "8", "RANK": "", "WORLD_SIZE": "", "MASTER_ADDR": "", "PET_NNODES": "", "JAX_COORDINATOR_ADDRESS": ""} {
		if env[name].Value != want {
			t.Errorf("%s is %q, want %q", name, env[name].Value, want)
		}
	}
	u.end("train", 0, 0, "")
	u.reaches("train", v1alpha1.PhaseSucceeded)
}
