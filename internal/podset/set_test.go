package podset

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpujob/gpujob/internal/slurm"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func jobWithSpec(t *testing.T, spec string) *v1alpha1.GPUJob {
	t.Helper()
	job := &v1alpha1.GPUJob{}
	if err := yaml.Unmarshal([]byte("{metadata: {name: job, uid: uid}, spec: {"+spec+"}}"), job); err != nil {
		t.Fatal(err)
	}
	return job
}

// expanded gives a container's variables as the kubelet does. One from a ConfigMap is 4567.
func expanded(c corev1.Container) map[string]string {
	env := map[string]string{}
	for _, v := range c.Env {
		if v.ValueFrom != nil {
			v.Value = "4567"
		}
		for name, value := range env {
			v.Value = strings.ReplaceAll(v.Value, "$("+name+")", value)
		}
		env[v.Name] = v.Value
	}
	return env
}

func TestAUsersMasterPortIsInEveryVariable(t *testing.T) {
	for _, env := range []string{
		`{name: MASTER_PORT, value: "4567"}`,
		`{name: MASTER_PORT, value: "1"}, {name: MASTER_PORT, value: "4567"}`,
		`{name: PORT, value: "4567"}, {name: MASTER_PORT, value: $(PORT)}`,
		`{name: MASTER_PORT, valueFrom: {configMapKeyRef: {name: settings, key: port}}}`,
	} {
		job := jobWithSpec(t, "gpus: 1, workers: 2, template: {spec: {containers: [{name: a, env: ["+env+", {name: LAST, value: $(PET_MASTER_PORT)}]}]}}")
		got := expanded(Pod(job, 1, 1).Spec.Containers[0])
		if got["MASTER_PORT"] != "4567" || got["LAST"] != "4567" || got["JAX_COORDINATOR_ADDRESS"] != Address(job, 0)+":4567" {
			t.Errorf("%s gives %v", env, got)
		}
	}
}

func TestEnvFromIsWarnedOfUnlessItsPrefixRulesOutAClash(t *testing.T) {
	for prefix, want := range map[string]int{"": 1, "MASTER_": 1, "PET": 1, "WANDB_": 0} {
		job := jobWithSpec(t, fmt.Sprintf("gpus: 1, roles: [{name: r, gpus: 1}], template: {spec: {containers: [{name: a, envFrom: [{prefix: %q}]}]}}", prefix))
		if got := Warnings(job); len(got) != want {
			t.Errorf("the prefix %q gives %q", prefix, got)
		}
	}
}

func TestTheRendezvousIsARolesOwn(t *testing.T) {
	job := jobWithSpec(t, "gpus: 0, roles: [{name: roll-out, workers: 2, gpus: 4, template: {}}], template: {spec: {hostNetwork: true, containers: [{name: a}]}}")
	head, second := expanded(Pod(job, 1, 0).Spec.Containers[0]), expanded(Pod(job, 1, 2).Spec.Containers[0])
	for name, want := range map[string]string{
		"GPUJOB_ROLE": "roll-out", "GPUJOB_RANK": "2", "RANK": "1", "WORLD_SIZE": "2", "PET_NPROC_PER_NODE": "4",
		"MASTER_ADDR": Address(job, 1), "GPUJOB_ROLL_OUT_ADDR": Address(job, 1), "GPUJOB_MAIN_ADDR": Address(job, 0),
	} {
		if second[name] != want {
			t.Errorf("%s is %q, want %q", name, second[name], want)
		}
	}
	if head["GPUJOB_ROLE"] != "main" || head["PET_NPROC_PER_NODE"] != "1" || head["PET_MASTER_PORT"] == second["PET_MASTER_PORT"] {
		t.Errorf("rank 0 has %v", head)
	}
}

func TestAPodWithoutGPUsSeesOnlyTheOtherDevicesThatItAsksFor(t *testing.T) {
	for limits, want := range map[string]string{
		"": "void", "nvidia.com/gpu: 8": "void", "nvidia.com/hostdev: 1": "void", "nvidia.com/mig-1g.10gb: 0": "void",
		"nvidia.com/mig-1g.10gb: 1": "", "amd.com/gpu: 1": "",
	} {
		job := jobWithSpec(t, "gpus: 0, template: {spec: {containers: [{name: a, env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}], resources: {limits: {"+limits+"}}}, {name: b}]}}")
		pod := Pod(job, 1, 0)
		main, sidecar := pod.Spec.Containers[0], pod.Spec.Containers[1]
		if expanded(main)[visibleDevices] != want || expanded(sidecar)[visibleDevices] != "void" || askedGPUs(&main) > 0 || len(pod.Spec.ResourceClaims) > 0 {
			t.Errorf("with {%s} the pod is %+v", limits, pod.Spec)
		}
		if pod.Spec.Containers = append([]corev1.Container{{Name: "injected"}}, pod.Spec.Containers...); GPUContainerOf(pod) != "a" {
			t.Errorf("with {%s} the exit of %q decides", limits, GPUContainerOf(pod))
		}
	}
}

func TestRolesAndTheRemoteShellAreEditsAndFailurePoliciesAreNot(t *testing.T) {
	revision := func(more string) string {
		digest, err := Revision(jobWithSpec(t, "gpus: 1, template: {spec: {containers: [{name: a}]}}, "+more))
		if err != nil {
			t.Fatal(err)
		}
		return digest
	}
	for more, isEdit := range map[string]bool{
		"roles: []": false, "remoteShell: false": false, "successPolicy: Leader": false, "exitCodes: {fail: [2]}": false, "stallTimeoutSeconds: 5": false,
		"roles: [{name: a, gpus: 0}]": true, "remoteShell: true": true,
	} {
		if got := revision(more) != revision(""); got != isEdit {
			t.Errorf("%s: is an edit: %t", more, got)
		}
	}
}

func TestAPodWithoutGPUsKeepsTheVariableThatMarksItsMainContainer(t *testing.T) {
	job := jobWithSpec(t, "gpus: 0, template: {spec: {containers: [{name: a, env: [{name: GPUJOB_UID, value: mine}]}]}}")
	if got := GPUContainerOf(Pod(job, 1, 0)); got != "a" {
		t.Errorf("the main container is %q", got)
	}
}

func TestASlurmScriptCountsOnlyTheAttemptsThatRan(t *testing.T) {
	job := jobWithSpec(t, "gpus: 1, template: {spec: {containers: [{name: a, env: [{name: "+slurm.EnvScript+", value: x}]}]}}")
	job.Status.UnstartedAttempts = 2
	for attempt, want := range map[int32]string{3: "", 4: "1"} {
		if got := expanded(Pod(job, attempt, 0).Spec.Containers[0])[slurm.EnvRestartCount]; got != want {
			t.Errorf("attempt %d has the restart count %q, want %q", attempt, got, want)
		}
	}
}

func TestASlurmScriptHasNoHostfileButTheUsers(t *testing.T) {
	job := jobWithSpec(t, "gpus: 1, remoteShell: true, template: {spec: {containers: [{name: a, env: [{name: "+slurm.EnvScript+", value: x}, {name: HYDRA_HOST_FILE, value: /gpujob/code/hosts}]}]}}")
	got := expanded(Pod(WithInitProgram(job, "init"), 1, 0).Spec.Containers[0])
	if got["HYDRA_HOST_FILE"] != "/gpujob/code/hosts" || got["PRTE_MCA_prte_default_hostfile"] != "" {
		t.Errorf("got %v", got)
	}
}
