//go:build e2e

package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// A simulated GPU is the null device under another name, so this shows which device
// files a container is given, and not what the device cgroup would refuse.
func TestContainerCannotOpenAnotherJobsGPU(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.submit("theirs", idle, on(nodeA))
	u.submit("mine", idle, on(nodeA), func(spec *v1alpha1.GPUJobSpec) {
		pod := &spec.Template.Spec
		pod.Containers = append(pod.Containers, shell("sidecar", idle))
		for i := range pod.Containers {
			pod.Containers[i].Env = []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "all"}}
		}
	})
	theirs, mine := u.awaitRunning("theirs"), u.awaitRunning("mine")
	u.checkGPUs(theirs)
	u.checkGPUs(mine)

	theirPod, myPod := theirs.Status.Workers[0].Pod, mine.Status.Workers[0].Pod
	theirFile := "/dev/" + deviceFilesIn(u.kubectl("exec", theirPod, "--", "ls", "/dev"))[0]
	u.kubectl("exec", theirPod, "--", "cat", theirFile)
	open := command(t, "kubectl", "exec", "-n", u.namespace, myPod, "-c", "main", "--", "cat", theirFile)
	open.exits(1)
	must(t, contains(open.stderr.String(), "No such file"))
	if files := deviceFilesIn(u.kubectl("exec", myPod, "-c", "sidecar", "--", "ls", "/dev")); len(files) > 0 {
		t.Errorf("the sidecar has %v", files)
	}
}

func TestNeverEndingSidecarDoesNotKeepTheJobRunning(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.submit("meshed", "nvidia-smi -L", func(spec *v1alpha1.GPUJobSpec) {
		pod := &spec.Template.Spec
		pod.Containers[0].Resources.Limits = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}
		pod.Containers = slices.Insert(pod.Containers, 0, shell("proxy", idle))
	})
	job := u.awaitPhase("meshed", v1alpha1.PhaseSucceeded)
	if job.Status.GPUs != 0 {
		t.Errorf("the job still holds %d GPUs", job.Status.GPUs)
	}
	u.awaitNo("resourceclaims")
	must(t, contains(u.gpujob("logs", "meshed").exits(0), uuidsOf(job.Status.Workers[0])...))
}

func TestContainerThatCannotStartSaysWhyAndTimesOut(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.submit("typo", idle, func(spec *v1alpha1.GPUJobSpec) {
		main := &spec.Template.Spec.Containers[0]
		main.Image, main.ImagePullPolicy = "debain:bookworm-slim", corev1.PullNever
	})
	u.submit("no-secret", idle, func(spec *v1alpha1.GPUJobSpec) {
		secret := &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "wandb"}}
		spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: secret}}
	})
	for name, cause := range map[string]string{"typo": "debain", "no-secret": "wandb"} {
		u.awaitMessage(name, v1alpha1.PhaseStarting, cause)
		u.kubectl("patch", "gpujob", name, "--type=merge", "-p", `{"spec": {"startTimeoutSeconds": 1}}`)
		job := u.awaitMessage(name, v1alpha1.PhaseFailed, cause)
		if reason := u.record(job, 1).Reason; reason != v1alpha1.ReasonStartTimeout || job.Status.GPUs != 0 {
			t.Errorf("%s ended as %s with %d GPUs; want StartTimeout and none", name, reason, job.Status.GPUs)
		}
	}
}

func TestHostPortsSendWorkersThroughKubeSchedulerToTwoNodes(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.submit("ports", idle, sized(2, 1), func(spec *v1alpha1.GPUJobSpec) {
		spec.Template.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 6006, HostPort: 6006}}
	})
	job := u.awaitRunning("ports")
	u.checkGPUs(job)
	checkOnTwoNodes(t, job)
}

func TestNoContainerStartsUntilEveryWorkerHasANode(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.submit("gang", idle, sized(2, 1), func(spec *v1alpha1.GPUJobSpec) {
		spec.Template.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/budget"}}
		spec.Template.Spec.InitContainers = []corev1.Container{shell("first", "true")}
	})
	workers := u.awaitMessage("gang", v1alpha1.PhaseStarting, "example.com/budget").Status.Workers
	liftGate := func(pod string) {
		u.kubectl("patch", "pod", pod, "-p", `{"spec": {"schedulingGates": [{"name": "example.com/budget", "$patch": "delete"}]}}`)
	}
	liftGate(workers[0].Pod)
	eventually(t, "the kubelet holds rank 0 back", func() error {
		return contains(u.kubectl("events", "--for", "pod/"+workers[0].Pod), "FailedMount")
	})
	// The kubelet sends events and statuses apart, so the status may come later.
	var state string
	eventually(t, "the kubelet to report on rank 0", func() error {
		state = u.kubectl("get", "pod", workers[0].Pod, "-o", "jsonpath={.status.initContainerStatuses[*].state}")
		return contains(state, "{")
	})
	must(t, contains(state, "waiting"))
	liftGate(workers[1].Pod)
	u.checkGPUs(u.awaitRunning("gang"))
}

func TestJobRunsUnderTheRestrictedProfile(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	kubectl(t, "label", "namespace", u.namespace, "pod-security.kubernetes.io/enforce=restricted")
	u.submit("confined", idle, func(spec *v1alpha1.GPUJobSpec) {
		spec.Template.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
			RunAsUser: ptr.To[int64](1000), RunAsNonRoot: ptr.To(true), AllowPrivilegeEscalation: ptr.To(false),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}
	})
	job := u.awaitRunning("confined")
	u.checkGPUs(job)
	// A runtime's own /dev/shm holds 64 MiB.
	u.kubectl("exec", job.Status.Workers[0].Pod, "--", "dd", "if=/dev/zero", "of=/dev/shm/batch", "bs=1M", "count=80")
}

func checkOnTwoNodes(t *testing.T, job *v1alpha1.GPUJob) {
	t.Helper()
	if node := job.Status.Workers[0].Node; node == job.Status.Workers[1].Node {
		t.Fatalf("both workers are on %s", node)
	}
}
