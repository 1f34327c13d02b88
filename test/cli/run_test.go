package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestRunFollowShowsProgressAndLogsAndExitsAsTheJobDid(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	u.ok("run first --gpus H100:8 --time 4h --cpu 8 --memory 64G -- train").shows(`^first submitted: 8 GPUs \(H100\)$`)
	u.reaches("first", v1alpha1.PhaseRunning)
	u.fails("run first -- train").shows("already a job first")

	second := u.start("run second --gpus 2 --follow -- train").shows(`^second: Queued: .*expected to start in [34]h`)
	u.end("first", 0, 0, "")
	second.shows("^second: Running on gpu")
	u.end("second", 0, 3, "loss is NaN")
	second.exits(3).shows("^loss is NaN$", "^second: Failed: .*3")
	if out := second.out.String(); strings.Contains(out, "second") || strings.Count(out, "loss is NaN") != 1 {
		t.Errorf("standard output is not the log alone, once: %q", out)
	}

	u.ok("run brief --follow --ttl 0 -- sh -c", "exit 0").shows("^brief: Succeeded")
	left := u.start("run left --follow -- train").shows("Running")
	left.interrupt()
	left.exits(130).shows("logs -f left")
	if u.job("left").Spec.Cancel {
		t.Error("leaving --follow cancelled the job")
	}
}

func TestDryRunsSubmitNothingAndTheirYAMLCanBeApplied(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-a100:2")
	u.ok("run checked --dry-run=server -- train").shows(`\(dry run\)`)
	u.fails("run checked --dry-run=server --gpus ?:1 -- train").shows("spec.gpuSelector.models")
	yaml := u.ok("run built --array 0-1 --dry-run -o yaml -- train").out.String()
	u.ok("list").shows("There are no jobs in the namespace team")
	u.kubectl(yaml, "apply", "-f", "-")
	u.reaches("built-1", v1alpha1.PhaseRunning)
}

func TestConvertedFilesAreAcceptedAndRun(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	for name, file := range map[string]string{"train": "job.yaml", "notebook": "pod.json", "llama": "pytorchjob.yaml"} {
		data, err := os.ReadFile("../../internal/cli/convert/testdata/" + file)
		must(t, err)
		text := strings.NewReplacer("team-a", u.namespace, "priorityClass: urgent", "", "512Gi", "1Gi", "\n", "\r\n").Replace(string(data))
		out := u.startOn(typed(strings.NewReader("\ufeff"+text)), "convert -f - --gpus 1").exits(0).shows("not carried over").out.String()
		u.kubectl(strings.Replace(out, "      containers:", fmt.Sprintf("      nodeSelector: {pool: %s}\n      containers:", u.pool), 1), "apply", "-f", "-")
		u.reaches(name, v1alpha1.PhaseRunning)
	}
}

func TestAPipedShellEndsItsJobAndLeavingEarlyCancelsIt(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100:1")
	u.startOn(typed(strings.NewReader("echo $((6*7)); exit 5\n")), "run piped -it").exits(5).shows("-t is ignored", "^42$", "^piped: Failed")

	waiting := u.start("run never -i --gpus 2").shows("^never: Queued")
	waiting.interrupt()
	waiting.exits(130).shows("^never cancelled")
	u.reaches("never", v1alpha1.PhaseFailed)
}
