package cli

import (
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/podset"
)

func TestEveryConvertedKindAndItsPodsAreAccepted(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	var input []string
	for _, file := range []string{"claims", "job", "jobset", "mpijob", "pytorchjob", "rayjob", "trainjob", "volcano"} {
		data, err := os.ReadFile("../../internal/cli/convert/testdata/" + file + ".yaml")
		must(t, err)
		input = append(input, string(data))
	}
	// The edits give the PyTorchJob a role, and the MPIJob a hostfile of its own.
	text := strings.NewReplacer("team-a", u.namespace, "priorityClass: urgent", "", "slotsPerWorker: 2", "",
		"*template", "{spec: {containers: [{name: pytorch, image: other}]}}").Replace(strings.Join(input, "---\n"))
	out := u.startOn(typed(strings.NewReader(text)), "convert -f -").exits(0).out.String()
	// Suspended, they take no other test's nodes.
	u.kubectl(strings.ReplaceAll(out, "\n  gpus: ", "\n  suspend: true\n  gpus: "), "apply", "--validate=strict", "-f", "-")

	jobs, err := cluster.Jobs.GPUJobV1alpha1().GPUJobs(u.namespace).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	if len(jobs.Items) != len(input)+1 { // The JobSet has a step.
		t.Errorf("got %d jobs from %d files", len(jobs.Items), len(input))
	}
	for _, job := range jobs.Items {
		for _, set := range podset.Sets(&job) {
			if _, err := cluster.Kube.CoreV1().Pods(u.namespace).Create(t.Context(), podset.Pod(&job, 1, set.FirstRank), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
				t.Errorf("role %s of %s: %v", set.Name(), job.Name, err)
			}
		}
	}
}
