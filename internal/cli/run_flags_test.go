package cli

import (
	"bytes"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// dryRun needs no cluster.
func dryRun(t *testing.T, args ...string) (out, errOut string) {
	var stdout, stderr bytes.Buffer
	status := Main(t.Context(), append([]string{"kubectl-gpujob", "run", "--dry-run", "-o", "yaml"}, args...),
		genericiooptions.IOStreams{In: strings.NewReader(""), Out: &stdout, ErrOut: &stderr})
	if (status == 0) != (stderr.Len() == 0) {
		t.Errorf("%q: exit status %d with %q", args, status, &stderr)
	}
	return stdout.String(), stderr.String()
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestEveryFlagOfRunReachesTheSpec(t *testing.T) {
	t.Setenv("FROM_HERE", "a,b=c")
	out, _ := dryRun(t, strings.Fields(`llama-3.1 -n team --image img --gpus H100:8 --workers 2 --time 1-12:00:00 --priority urgent --retries 3
		--after b,a --after gpujob/a --cpu 16 --memory 64G --resource vpc.amazonaws.com/efa=4 --gpu-memory 80gb --nvlink -e A=1,2 -e FROM_HERE
		--secret wandb --secret keys:/keys --volume data:/data:ro --volume data:/out/ --grace 10m --ttl 1d -l team=vision
		--node-selector zone=a --workdir /work --service-account trainer --image-pull-policy Never
		--retry-on 75,70-72 --retry-on 75 --fail-on 2 --stall-timeout 15m --success-policy leader --remote-shell -- torchrun --image train.py`)...)
	want := `
apiVersion: gpujob.dev/v1alpha1
kind: GPUJob
metadata: {name: llama-3.1, namespace: team, labels: {team: vision}}
spec:
  gpus: 8
  workers: 2
  gpuSelector: {models: [H100], minMemory: 80G, nvlink: true}
  timeLimitSeconds: 129600
  ttlSecondsAfterFinished: 86400
  priorityClassName: urgent
  backoffLimit: 3
  exitCodes: {retry: [70, 71, 72, 75], fail: [2]}
  stallTimeoutSeconds: 900
  successPolicy: Leader
  remoteShell: true
  after: [a, b]
  template:
    metadata: {labels: {team: vision}}
    spec:
      terminationGracePeriodSeconds: 600
      nodeSelector: {zone: a}
      serviceAccountName: trainer
      volumes: [{name: volume-0, persistentVolumeClaim: {claimName: data}}, {name: volume-1, secret: {secretName: keys}}]
      containers:
      - name: main
        image: img
        imagePullPolicy: Never
        workingDir: /work
        command: [/gpujob/bin/leader, torchrun, --image, train.py]
        env: [{name: A, value: "1,2"}, {name: FROM_HERE, value: "a,b=c"}]
        envFrom: [{secretRef: {name: wandb}}]
        resources:
          requests: {cpu: "16", memory: 64G, vpc.amazonaws.com/efa: "4"}
          limits: {memory: 64G, vpc.amazonaws.com/efa: "4"}
        volumeMounts:
        - {name: volume-0, mountPath: /data, readOnly: true}
        - {name: volume-0, mountPath: /out}
        - {name: volume-1, mountPath: /keys, readOnly: true}`
	if diff := cmp.Diff(decode[any](t, want), decode[any](t, out)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestArgumentsAndValuesAreShieldedFromTheKubeletsExpansion(t *testing.T) {
	out, _ := dryRun(t, "a", "--image=i", "-e", "P=pa$$(GPUJOB_RANK)", "--", "echo", "$(GPUJOB_RANK)", "$$", "", "a b\n", "--", "-n", "\x1b[0m")
	main := decode[v1alpha1.GPUJob](t, out).Spec.Template.Spec.Containers[0]
	want := []string{"echo", "$$(GPUJOB_RANK)", "$$$$", "", "a b\n", "--", "-n", "\x1b[0m"}
	if !cmp.Equal(main.Command, want) || main.Env[0].Value != "pa$$$$(GPUJOB_RANK)" {
		t.Errorf("got %q and %v", main.Command, main.Env)
	}
}

func TestAnArrayOfTheLongestNameHasValidNamesAndLabels(t *testing.T) {
	seen := map[string]bool{}
	for _, name := range []string{strings.Repeat("a.", 126) + "b", strings.Repeat("a.", 126) + "c"} {
		out, _ := dryRun(t, name, "--image=i", "--array=9-10")
		for _, job := range decode[v1alpha1.GPUJobList](t, out).Items {
			seen[job.Name], seen[job.Labels[v1alpha1.LabelArray]] = true, true
			index := job.Spec.Template.Spec.Containers[0].Env[0]
			if faults := append(validation.IsDNS1123Subdomain(job.Name), validation.IsValidLabelValue(job.Labels[v1alpha1.LabelArray])...); len(faults) > 0 ||
				index.Name != envIndex || !strings.HasSuffix(job.Name, "-"+index.Value) {
				t.Errorf("%s with %v: %v", job.Name, index, faults)
			}
		}
	}
	if len(seen) != 6 {
		t.Errorf("want four names and two labels, got %v", seen)
	}
}

func TestRunNamesTheCauseOfEachMistake(t *testing.T) {
	for line, want := range map[string]string{
		"--image i python train.py":                    "as in: -- python train.py",
		"a --image i python train.py --lr 3":           "put -- before",
		"train.py --image i":                           "--code . -- python train.py",
		"a --image i -t 1:00:00 -- x":                  "--time",
		"--image i --restricted 2000 -- id":            "--restricted=2000",
		"a --image i sh -c x":                          "put -- before",
		"a --image i --nodes 2":                        "--workers N",
		"a --image i -N2":                              "--workers N",
		"a --image i --gres=gpu:8":                     "--gpus MODEL:N",
		"a --image i --mem 64G":                        "--memory 64G",
		"a --image i --workdir src":                    "pass it as --code",
		"a --image i --code run_flags.go":              "give the folder",
		"a --image i --code nowhere":                   "no such file",
		"a --image i --array 0-9%0":                    "how many run at once",
		"a --image i --port 88888":                     "1 to 65535",
		"a --image i --port 80 --array 0-1":            "one job",
		"a --image i --restricted=0":                   "not root",
		"--image i --replace":                          "give one",
		"a --image i python train.py":                  "put -- before",
		"a":                                            "--image is required",
		"My_Run --image i":                             "such as my-run",
		"a --image i --time 30":                        "--time: 30 has no unit",
		"a --image i --time 0":                         "no limit",
		"a --image i --memory 64":                      "--memory: 64 has no unit",
		"a --image i --memory 1G --resource memory=2G": "twice",
		"a --image i --resource nvidia.com/gpu=2":      "--gpus",
		"a --image i --gpus 32 --workers 200":          "4096",
		"a --image i --gpus 0 --nvlink":                "there are none",
		"a --image i --retry-on 0":                     "1 to 255",
		"a --image i --fail-on 256":                    "1 to 255",
		"a --image i --fail-on 9-2":                    "1 to 255",
		"a --image i --fail-on SIGKILL":                "128 plus",
		"a --image i --fail-on 1-9 --retry-on 7":       "7 cannot be in both",
		"a --image i --stall-timeout 0":                "at once",
		"a --image i --stall-timeout 900":              "900 has no unit",
		"a --image i --success-policy Any":             "or Leader",
		"a --image i --workers 0":                      "1 to 512",
		"a --image i --priority 100":                   "PriorityClass",
		"a --image i --volume ./data:/data":            "this machine's folders",
		"a --image i --volume data":                    "NAME:/path",
		"a --image i --volume x:/d --secret y:/d":      "already a mount point",
		"a --image i --secret TOKEN=hunter2":           "name of a Secret, as",
		"a --image i -e NOT_SET_ANYWHERE":              "not set here",
		"a --image i -l a=1,a=2":                       "twice",
		"a --image i -it --array 0-3":                  "one job of one worker",
		"a --image i -o table":                         "choose one of json",
		"a --image i -- \xff":                          "not UTF-8",
	} {
		if out, got := dryRun(t, strings.Fields(line)...); out != "" || !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("run %s: got %q, want %q", line, out+got, want)
		}
	}
}

func TestConvertDoesNotTakeZeroGPUsForAnAbsentFlag(t *testing.T) {
	var out bytes.Buffer
	status := Main(t.Context(), strings.Fields("kubectl-gpujob convert -f - --gpus 0"), genericiooptions.IOStreams{In: strings.NewReader(""), Out: &out, ErrOut: &out})
	if status != 1 || !strings.Contains(out.String(), "at least 1") {
		t.Errorf("exit status %d with %q", status, &out)
	}
}
