package convert

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"
)

func sample(t *testing.T, name string, edits ...string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.NewReplacer(edits...).Replace(string(data))
}

// last converts the last object of a file.
func last(text string, options Options) (Result, error) {
	objects, err := Read(strings.NewReader(text))
	if err != nil {
		return Result{}, err
	}
	return Convert(objects[len(objects)-1], options)
}

func TestEachKindIsCarriedOverAndTheRestIsListed(t *testing.T) {
	const index = `env: [{name: JOB_COMPLETION_INDEX, valueFrom: {fieldRef: {fieldPath: "metadata.labels['gpujob.dev/rank']"}}}]`
	for file, want := range map[string]struct {
		job   string
		notes []string
	}{
		"job.yaml": {`
metadata: {name: train, namespace: team-a}
spec:
  {gpus: 4, workers: 2, backoffLimit: 6, timeLimitSeconds: 14400, template: {spec: {containers: [
    {name: proxy, image: "example.com/proxy:1", ` + index + `},
    {name: train, image: "example.com/train:1", ` + index + `, resources: {limits: {nvidia.com/gpu: "4"}}}]}}}`,
			[]string{"imagePulPolicy", "became workers", "backoffLimit is 6", "activeDeadlineSeconds", "spec.podFailurePolicy", "subdomain"}},
		"pod.json": {`
metadata: {name: notebook, labels: {app: notebook}}
spec:
  {gpus: 1, workers: 1, template: {metadata: {labels: {app: notebook}}, spec: {containers: [{name: jupyter, image: "example.com/jupyter:1"}]}}}`,
			[]string{"nodeName gpu-a", "restarting the container"}},
		"pytorchjob.yaml": {`
metadata: {name: llama, labels: {team: vision}, annotations: {owner: café}}
spec:
  {gpus: 8, workers: 4, backoffLimit: 2, priorityClassName: urgent, template: {spec: {containers: [
    {name: pytorch, image: "example.com/train:1", args: [--rank, $(RANK)], command: [sh, -c, "cd /work\ntorchrun train.py\n"],
     resources: {limits: {memory: 512Gi}}}]}}}`,
			[]string{"spec.runPolicy.cleanPodPolicy", "kueue.x-k8s.io/queue-name"}},
	} {
		result, err := last(sample(t, file), Options{})
		expected, unreadable := Read(strings.NewReader("apiVersion: gpujob.dev/v1alpha1\nkind: GPUJob" + want.job))
		if err != nil || unreadable != nil {
			t.Fatal(file, err, unreadable)
		}
		if diff := cmp.Diff(expected[0], result.Object); diff != "" {
			t.Errorf("%s (-want +got):\n%s", file, diff)
		}
		if !cmp.Equal(want.notes, result.Notes, cmp.Comparer(func(a, b string) bool { return strings.Contains(a, b) || strings.Contains(b, a) })) {
			t.Errorf("%s: got the notes %q, want %q", file, result.Notes, want.notes)
		}
	}
}

func TestFilesReadTheSameHoweverTheyWereSaved(t *testing.T) {
	text := sample(t, "pytorchjob.yaml")
	want, err := Read(strings.NewReader(text + "---\n" + text))
	if err != nil || len(want) != 2 {
		t.Fatal(len(want), err)
	}
	data, _ := json.MarshalIndent(want[0], "", "\t")
	one, two := string(data), text+"---\n"+text
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(two, "\n", "\r\n"))
	for form, variant := range map[string]string{
		"CRLF": strings.ReplaceAll(two, "\n", "\r\n"), "CR": strings.ReplaceAll(two, "\n", "\r"), "UTF-16": utf16,
		"a BOM in each part": "\ufeff" + text + "---\n\ufeff" + text,
		"empty documents":    "---\n# nothing\n---\n" + text + "--- # next\n---\n" + text + "---",
		"JSON objects":       "\ufeff" + one + "\r\n" + one, "a JSON array": "[" + one + "," + one + "]",
		"a List": `{"apiVersion":"v1","kind":"List","items":[` + one + "," + one + "]}",
	} {
		if got, err := Read(strings.NewReader(variant)); err != nil || !cmp.Equal(want, got) {
			t.Errorf("%s: %v\n%s", form, err, cmp.Diff(want, got))
		}
	}
}

func TestWhatWouldChangeTheWorkIsRefusedWithItsCause(t *testing.T) {
	master := "    Master:\n      template: {spec: {containers: [{name: m, image: other}]}}\n    Ignored:\n"
	for cause, text := range map[string]string{
		"--array 0-99":                         sample(t, "job.yaml", "completions: 2", "completions: 100"),
		"parallelism is 0":                     sample(t, "job.yaml", "parallelism: 2", "parallelism: 0"),
		"with --gpus":                          sample(t, "job.yaml", "nvidia.com/gpu", "cpu"),
		"only whole NVIDIA GPUs":               sample(t, "job.yaml", "nvidia.com/gpu", "nvidia.com/mig-1g.10gb"),
		"whole ones":                           sample(t, "job.yaml", "gpu: 4", "gpu: 0.5"),
		"make them equal":                      sample(t, "job.yaml", "requests: {nvidia.com/gpu: 4", "requests: {nvidia.com/gpu: 2"),
		"both ask for GPUs":                    sample(t, "job.yaml", "proxy:1", "proxy:1\n          resources: {limits: {nvidia.com/gpu: 1}}"),
		"spec.completions must be a whole":     sample(t, "job.yaml", "completions: 2", `completions: "2"`),
		"2147483647":                           sample(t, "job.yaml", "14400", "99999999999"),
		`line 17: key "parallelism" already`:   sample(t, "job.yaml", "  parallelism: 2\n", "  parallelism: 2\n  parallelism: 4\n"),
		"not tabs":                             sample(t, "job.yaml", "\n  name", "\n\tname"),
		"line 2 has no-break spaces":           sample(t, "job.yaml", "kind: ", "kind:\u00a0"),
		"Markdown fence":                       "```yaml\n" + sample(t, "job.yaml") + "```\n",
		"lower-case":                           sample(t, "pod.json", `"name": "notebook"`, `"name": "My Notebook"`),
		"duplicate field":                      sample(t, "pod.json", `"priority": 0,`, `"priority": 0, "priority": 1,`),
		"is not UTF-8":                         sample(t, "pytorchjob.yaml", "é", "\xe9"),
		"neither Master nor Worker":            sample(t, "pytorchjob.yaml", "    Master:\n", master),
		"the Master has 8 GPUs and each Worke": sample(t, "pytorchjob.yaml", "*template", "{spec: {containers: [{name: w}]}}"),
		"512 workers":                          sample(t, "pytorchjob.yaml", "replicas: 3", "replicas: 600"),
		"lacks kind":                           "name: values\n",
	} {
		if _, err := last(text, Options{}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error with %q", err, cause)
		}
	}
}

func TestABadQuantityIsRefusedWithItsField(t *testing.T) {
	for value, cause := range map[string]string{
		"16GB": `"16GB" is not a quantity: write 16G or 16Gi`, "1e-999999999": "limit of 2 digits", "1e999999999": "limit of 2 digits",
		strings.Repeat("9", 100_000): "limit of 64",
	} {
		for field, text := range map[string]string{
			"spec.template.spec.containers[1].resources.limits.memory": sample(t, "job.yaml", "limits: {", `limits: {memory: "`+value+`", `),
			"spec.volumes[0].emptyDir.sizeLimit":                       sample(t, "pod.json", `"projected": {"sources": []}`, `"emptyDir": {"sizeLimit": "`+value+`"}`),
			"Master.template.spec.containers[0].resources.limits":      sample(t, "pytorchjob.yaml", "512Gi", `"`+value+`"`),
		} {
			if _, err := last(text, Options{}); err == nil || !strings.Contains(err.Error(), field) || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v, want an error with %q and %q", err, field, cause)
			}
		}
	}
	result, err := last(sample(t, "pytorchjob.yaml", "$(RANK)", "1e-999999999"), Options{})
	if err != nil || !strings.Contains(fmt.Sprint(result.Object), "1e-999999999") {
		t.Errorf("an argument that looks like a quantity: got %v, %v", result.Object, err)
	}
}

func TestAWorkerThatDiffersFromTheMasterIsPointedOut(t *testing.T) {
	text := sample(t, "pytorchjob.yaml", "*template", "{spec: {containers: [{name: pytorch, image: other}]}}", `"8"`+"\n  run", "2\n  run")
	result, err := last(text, Options{GPUs: 4, Models: []string{"H100"}})
	if err != nil {
		t.Fatal(err)
	}
	out, _ := yaml.Marshal(result.Object)
	for _, want := range []string{"Worker's template.spec.containers[0].image", "gpus: 4", "- H100", "PET_NPROC_PER_NODE"} {
		if got := fmt.Sprint(result.Notes, string(out)); !strings.Contains(got, want) {
			t.Errorf("no %q in %s", want, got)
		}
	}
}
