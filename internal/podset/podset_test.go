package podset

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func jobWith(t *testing.T, spec string) *v1alpha1.GPUJob {
	t.Helper()
	job := &v1alpha1.GPUJob{}
	job.Namespace, job.Name, job.UID = "lab", "train", "0b8f6a52-6c1e-4f57-9d59-0d6c3b1f7e11"
	if err := yaml.Unmarshal([]byte(spec), &job.Spec); err != nil {
		t.Fatal(err)
	}
	return job
}

func revisionOf(t *testing.T, spec string) string {
	t.Helper()
	revision, err := Revision(jobWith(t, spec))
	if err != nil {
		t.Fatal(err)
	}
	return revision
}

const plain = `template: {spec: {containers: [{name: main, image: trainer}]}}`

// Running jobs store these digests. If one changes, an upgrade restarts them all.
func TestRevisionsNeverChange(t *testing.T) {
	for want, spec := range map[string]string{
		"6aab1c0f094039aa": "gpus: 1\n" + plain,
		"aedea246c43f66c0": `
gpus: 8
workers: 4
gpuSelector: {models: [H100], minMemory: 80Gi, nvlink: true}
template:
  metadata: {labels: {team: vision}, annotations: {note: "<a&b>"}}
  spec:
    terminationGracePeriodSeconds: 0
    tolerations: [{operator: Exists}]
    volumes: [{name: scratch, emptyDir: {}}, {name: data, persistentVolumeClaim: {claimName: data}}]
    containers:
      - name: main
        image: trainer
        args: [--lr, "0.1", ""]
        env: [{name: EMPTY}, {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
        resources: {limits: {cpu: 500m, memory: 64G, nvidia.com/gpu: "8"}}
        readinessProbe: {httpGet: {port: 8080}}
        securityContext: {runAsNonRoot: false}
`,
	} {
		if got := revisionOf(t, spec); got != want {
			t.Errorf("revision is %s, want %s, for\n%s", got, want, spec)
		}
	}
}

func TestWhatCountsAsAChange(t *testing.T) {
	base := revisionOf(t, "gpus: 1\n"+plain)
	container := func(fields string) string {
		return "gpus: 1\ntemplate: {spec: {containers: [{name: main, image: trainer, " + fields + "}]}}"
	}
	for spec, changes := range map[string]bool{
		"gpus: 2\n" + plain:                               true,
		"gpus: 1\nworkers: 2\n" + plain:                   true,
		"gpus: 1\ngpuSelector: {nvlink: true}\n" + plain:  true,
		container("args: [x]"):                            true,
		container("securityContext: {runAsUser: 0}"):      true,
		"gpus: 1\nworkers: 1\ngpuSelector: {}\n" + plain:  false,
		"gpus: 1\nsuspend: true\ncancel: true\n" + plain:  false,
		"gpus: 1\npriorityClassName: urgent\n" + plain:    false,
		"gpus: 1\nafter: [a]\nbackoffLimit: 3\n" + plain:  false,
		"gpus: 1\ntimeLimitSeconds: 5\n" + plain:          false,
		"gpus: 1\nstartTimeoutSeconds: 5\n" + plain:       false,
		"gpus: 1\nttlSecondsAfterFinished: 5\n" + plain:   false,
		container("args: [], resources: {limits: {}}"):    false,
		container("securityContext: {}, lifecycle: null"): false,
	} {
		if got := revisionOf(t, spec) != base; got != changes {
			t.Errorf("changes = %t, want %t, for\n%s", got, changes, spec)
		}
	}
	if revisionOf(t, container("resources: {limits: {cpu: 0.5}}")) != revisionOf(t, container("resources: {limits: {cpu: 500m}}")) {
		t.Error("two spellings of one quantity differ")
	}
}

func TestASpecThatCannotBeReadHasNoRevision(t *testing.T) {
	job := jobWith(t, "gpus: 2\nsuspend: true\ntemplate: {spec: {containers: [{name: a, livenessProbe: {httpGet: {port: 99999999999}}}]}}")
	if _, err := Revision(job); err == nil || !strings.Contains(err.Error(), "99999999999") {
		t.Errorf("error is %v, want one that names the value", err)
	}
	if job.Spec.GPUs != 2 || !job.Spec.Suspend {
		t.Errorf("the readable fields were lost: %+v", job.Spec)
	}
}

func TestAnyJobNameGivesValidNames(t *testing.T) {
	for _, name := range []string{"a", "llama-3.1", "7b-run", strings.Repeat("x", 37) + "-y", strings.Repeat("a.", 126) + "a"} {
		job := jobWith(t, "gpus: 1\nworkers: 512\n"+plain)
		job.Name = name
		pod := Pod(job, 2147483647, 511)
		problems := slices.Concat(validation.IsDNS1035Label(ServiceName(job)), validation.IsDNS1123Label(pod.Name),
			validation.IsDNS1123Label(pod.Spec.Hostname), validation.IsValidLabelValue(pod.Labels[v1alpha1.LabelJobName]))
		if len(problems) > 0 {
			t.Errorf("%s: %v", name, problems)
		}
		if attempt, rank, ok := ParseName(job, pod.Name); !ok || attempt != 2147483647 || rank != 511 {
			t.Errorf("%s parses as %d, %d, %t", pod.Name, attempt, rank, ok)
		}
	}
}

// A pod is known by its name, so the names of running pods must still parse after an upgrade.
func TestNamesNeverChangeAndHaveOneSpelling(t *testing.T) {
	job := jobWith(t, "gpus: 1\n"+plain)
	if got, want := Name(job, 2, 3), "train-1ba1ba27-2-3"; got != want {
		t.Errorf("name is %s, want %s", got, want)
	}
	for _, suffix := range []string{"", "-1", "-01-0", "-1-+0", "-1-0-0", "-1--0", "-x-0"} {
		if _, _, ok := ParseName(job, ServiceName(job)+suffix); ok {
			t.Errorf("the suffix %q parses", suffix)
		}
	}
}

func TestPodLeavesTheJobUnchanged(t *testing.T) {
	job := jobWith(t, `
gpus: 1
template: {spec: {nodeName: a, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1, cpu: 1}}}]}}`)
	before := job.DeepCopy()
	Place(Pod(job, 1, 0), Placement{Node: "a"}, true)
	Demand(job)
	if diff := cmp.Diff(before.Spec.Template, job.Spec.Template); diff != "" {
		t.Error(diff)
	}
}

func TestUsersVariablesComeLastAndWin(t *testing.T) {
	job := jobWith(t, `
gpus: 2
workers: 2
template: {spec: {containers: [{name: main, env: [{name: RANK, value: mine}, {name: NVIDIA_VISIBLE_DEVICES, value: all}]}]}}`)
	env := Pod(job, 1, 1).Spec.Containers[0].Env
	want := []corev1.EnvVar{{Name: "RANK", Value: "mine"}, {Name: visibleDevices, Value: "void"}}
	if diff := cmp.Diff(want, env[len(env)-2:]); diff != "" || setsVariable(env[:len(env)-2], "RANK") {
		t.Errorf("environment is %v\n%s", env, diff)
	}
}

func TestThePinIsNoPartOfTheDemand(t *testing.T) {
	for _, spec := range []string{
		`{containers: [{name: a}]}`,
		`{nodeName: gpu-a, containers: [{name: a}]}`,
		`{containers: [{name: a}], affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
			{matchExpressions: [{key: zone, operator: Exists}]}, {matchFields: [{key: metadata.name, operator: In, values: [b]}]}]}}}}`,
	} {
		job := jobWith(t, "gpus: 1\ntemplate: {spec: "+strings.ReplaceAll(spec, "\t", " ")+"}")
		pod := Pod(job, 1, 0)
		Place(pod, Placement{Node: "gpu-z"}, true)
		required := func(a *corev1.NodeAffinity) string {
			if a == nil {
				return (*corev1.NodeSelector)(nil).String()
			}
			return a.RequiredDuringSchedulingIgnoredDuringExecution.String()
		}
		if got, want := required(DemandOf(job, SetOf(job, 0), pod).Affinity), required(Demand(job)[0].Affinity); got != want {
			t.Errorf("%s:\n got %s\nwant %s", spec, got, want)
		}
		for _, term := range pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			if last := term.MatchFields[len(term.MatchFields)-1]; !slices.Equal(last.Values, []string{"gpu-z"}) {
				t.Errorf("%s: a term is not pinned: %v", spec, term)
			}
		}
	}
}

func TestWhichPodsNeedKubeScheduler(t *testing.T) {
	for fields, want := range map[string]bool{
		`containers: [{name: a, ports: [{containerPort: 80}]}]`:                                false,
		`containers: [{name: a}], volumes: [{name: v, configMap: {name: c}}]`:                  false,
		`containers: [{name: a}], schedulerName: volcano, nodeSelector: {a: b}`:                false,
		`containers: [{name: a, ports: [{containerPort: 80, hostPort: 80}]}]`:                  true,
		`containers: [{name: a, ports: [{containerPort: 80}]}], hostNetwork: true`:             true,
		`containers: [{name: a}], volumes: [{name: v, ephemeral: {}}]`:                         true,
		`containers: [{name: a}], affinity: {podAntiAffinity: {}}`:                             true,
		`containers: [{name: a}], topologySpreadConstraints: [{maxSkew: 1}]`:                   true,
		`containers: [{name: a}], resourceClaims: [{name: nic, resourceClaimTemplateName: t}]`: true,
	} {
		if got := NeedsScheduler(Pod(jobWith(t, "gpus: 1\ntemplate: {spec: {"+fields+"}}"), 1, 0)); got != want {
			t.Errorf("%s: got %t, want %t", fields, got, want)
		}
	}
}
