package podset

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/remoteshell"
)

func TestAJobWithNoCodeAndNoRemoteShellIsNotCopied(t *testing.T) {
	if job := jobWith(t, plain); WithInitProgram(job, "init") != job {
		t.Error("it was copied")
	}
}

func TestEveryRoleGetsCodeAndAHostfileOfTheWorkersAddresses(t *testing.T) {
	job := jobWith(t, "remoteShell: true\ncode: abc\nroles: [{name: a, workers: 1, gpus: 2}, {name: b, workers: 1, gpus: 8, "+plain+"}]\n"+plain)
	before, _ := json.Marshal(job)
	want := fmt.Sprintf("%s slots=2\n%s slots=8\n", Address(job, 1), Address(job, 2))
	for rank := range Count(job) {
		inits, dir := Pod(WithInitProgram(job, "init"), 1, rank).Spec.InitContainers, t.TempDir()
		if len(inits) != 2 || inits[0].Name != "gpujob-install" || inits[1].Name != "gpujob-unpack" {
			t.Fatalf("rank %d has the init containers %+v", rank, inits)
		}
		err := remoteshell.Install(dir, inits[0].Command[3], fmt.Sprint(rank), "1")
		if got, _ := os.ReadFile(filepath.Join(dir, remoteshell.Hostfile)); err != nil || string(got) != want {
			t.Errorf("rank %d: got %q, %v", rank, got, err)
		}
	}
	if after, _ := json.Marshal(job); string(after) != string(before) {
		t.Error("the cached job was changed")
	}
}

func TestAPodWithTheRemoteShellDoesNotGrowWithItsJob(t *testing.T) {
	size := func(workers string) int {
		pod, _ := json.Marshal(Pod(WithInitProgram(jobWith(t, "remoteShell: true\nworkers: "+workers+"\n"+plain), "init"), 1, 0))
		return len(pod)
	}
	if small, large := size("100"), size("512"); small != large {
		t.Errorf("%d bytes grew to %d", small, large)
	}
}

func withShell(t *testing.T, container string) (main corev1.Container, warnings string) {
	job := WithInitProgram(jobWith(t, "remoteShell: true\nworkers: 2\ntemplate: {spec: {containers: [{"+container+"}]}}"), "init")
	return Pod(job, 1, 0).Spec.Containers[0], strings.Join(Warnings(job), "\n")
}

func TestTheRemoteShellKeepsTheUsersHooksMountsAndVariables(t *testing.T) {
	main, _ := withShell(t, `lifecycle: {postStart: {exec: {command: [a, b]}}, preStop: {sleep: {seconds: 1}}},
		volumeMounts: [{name: own, mountPath: /job/}], env: [{name: OMPI_MCA_plm_rsh_agent, value: own}]`)
	if hooks := main.Lifecycle; !slices.Equal(hooks.PostStart.Exec.Command, []string{installedProgram, "start", "a", "b"}) || hooks.PreStop.Exec != nil {
		t.Errorf("the hooks are %v", hooks)
	}
	if slices.ContainsFunc(main.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == "/job/hostfile" }) {
		t.Error("a file is mounted in the user's volume")
	}
	if slices.ContainsFunc(main.Env, func(v corev1.EnvVar) bool { return v.Name == "OMPI_MCA_plm_rsh_agent" && v.Value != "own" }) {
		t.Errorf("the variables are %v", main.Env)
	}
	main, warnings := withShell(t, "command: [a], lifecycle: {postStart: {sleep: {seconds: 1}}}")
	if !slices.Equal(main.Command, []string{installedProgram, "start", "a"}) || warnings != "" {
		t.Errorf("with a hook that is no command: got %q and %q", main.Command, warnings)
	}
}

func TestRemoteShellWarnings(t *testing.T) {
	for container, want := range map[string]string{
		"lifecycle: {postStart: {sleep: {seconds: 1}}}": "cannot start",
		"command: [/gpujob/bin/leader, mpirun]":         "successPolicy: Leader",
	} {
		if _, got := withShell(t, container); !strings.Contains(got, want) {
			t.Errorf("%s: got %q", container, got)
		}
	}
	if got := Warnings(jobWith(t, "template: {spec: {containers: [{command: [/gpujob/bin/idle]}]}}")); len(got) != 1 || !strings.Contains(got[0], "remoteShell: true") {
		t.Errorf("with no remote shell: got %q", got)
	}
}
