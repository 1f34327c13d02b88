package integration

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

func (j *job) awaitWarning(words ...string) {
	j.w.Helper()
	j.await("warns of "+strings.Join(words, ", "), func(s status) bool {
		return slices.ContainsFunc(s.Warnings, func(warning string) bool { return containsAll(warning, words) })
	})
}

func tainted(key string) func(*localcluster.NodeSpec) {
	return func(spec *localcluster.NodeSpec) {
		spec.Taints = append(spec.Taints, corev1.Taint{Key: key, Value: "present", Effect: corev1.TaintEffectNoSchedule})
	}
}

func TestAPastedTemplateRunsAndItsGPURequestPicksTheContainer(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100", tainted(inventory.NVIDIAResource), offering("hugepages-2Mi", "8Gi", "vpc.amazonaws.com/efa", "4"))
	w.must(w.post(`
apiVersion: gpujob.dev/v1alpha1
kind: GPUJob
metadata: {name: pasted}
spec:
  gpus: 2
  template:
    metadata: {name: pytorch, creationTimestamp: null, labels: {team: vision}, annotations: {note: "$(kept)"}}
    spec:
      nodeSelector: {` + labelWorld + `: ` + w.pool + `}
      restartPolicy: OnFailure
      initContainers: [{name: fetch, image: cuda}]
      containers:
      - {name: logger, image: cuda}
      - name: train
        image: cuda
        args: ["--rank=$(GPUJOB_RANK)", "--out=$(OUT)"]
        env: [{name: OUT, value: "/out/$(GPUJOB_NAME)"}, {name: PET_NPROC_PER_NODE, value: "1"}]
        securityContext: {privileged: true}
        resources: {limits: {nvidia.com/gpu: "8", memory: 8Gi, hugepages-2Mi: 1Gi, vpc.amazonaws.com/efa: 1}}
`))
	j := w.follow("pasted")
	j.expectExactGPUs(j.awaitCurrent(), 2, 1)
	j.awaitWarning(inventory.NVIDIAResource, "8", "2")

	pod := j.pod(0)
	train := gpuContainer(pod)
	w.expect(train.Name == "train" && len(pod.Spec.Containers[0].Resources.Claims) == 0, "the GPUs went to %q", train.Name)
	w.expect(!strings.Contains(w.asJSON(train.Resources), inventory.NVIDIAResource), "resources %s", w.asJSON(train.Resources))
	w.expect(pod.Spec.RestartPolicy == corev1.RestartPolicyNever && pod.Labels["team"] == "vision" && pod.Annotations["note"] == "$(kept)", "pod %s", w.asJSON(pod))
	position := func(name string) int {
		return slices.IndexFunc(train.Env, func(v corev1.EnvVar) bool { return v.Name == name })
	}
	w.expect(envOf(train)["PET_NPROC_PER_NODE"] == "1" && position("GPUJOB_NAME") >= 0 && position("GPUJOB_NAME") < position("OUT") &&
		train.Args[0] == "--rank=$(GPUJOB_RANK)", "container %s", w.asJSON(train))
}

func TestNoContainerInheritsAllGPUsFromItsImage(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	everything := []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "all"}}
	pod := w.run("job", 1, podSpec(func(p *corev1.PodSpec) {
		p.InitContainers = []corev1.Container{{Name: "init", Image: "cuda"}}
		p.Containers = append(p.Containers, corev1.Container{Name: "side", Image: "cuda"}, corev1.Container{Name: "asks", Image: "cuda", Env: everything})
	})).pod(0)
	w.expect(gpuContainer(pod).Name == "main", "the first container did not get the GPUs")
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		value := envOf(container)["NVIDIA_VISIBLE_DEVICES"]
		w.expect(value == "void" || value == "none", "%s has NVIDIA_VISIBLE_DEVICES=%q", container.Name, value)
	}
}

func TestOtherTaintsKeepAJobOffUnlessItToleratesThem(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100", tainted("dedicated"))
	j := w.submit("job", 1)
	j.awaitQueued("dedicated")
	j.edit(podSpec(func(p *corev1.PodSpec) {
		p.Tolerations = []corev1.Toleration{{Key: "dedicated", Operator: corev1.TolerationOpExists}}
	}))
	j.awaitCurrent()
}

func TestNodeNameSelectsAndAnotherSchedulersNameIsIgnored(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	wanted := w.node("b", "dgx-h100:2")
	pin := podSpec(func(p *corev1.PodSpec) { p.NodeName, p.SchedulerName = wanted.Name, "volcano" })
	j := w.submit("job", 1, pin)
	j.expectOn(wanted)
	j.awaitWarning("volcano")
	w.submit("second", 2, pin).staysQueued()
}

func TestSharedMemoryIsMountedUnlessTheTemplateHasItsOwn(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	shm := func(j *job) (found []corev1.Volume) {
		pod := j.pod(0)
		for _, mount := range gpuContainer(pod).VolumeMounts {
			if at := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }); strings.HasPrefix(mount.MountPath, "/dev/shm") {
				found = append(found, pod.Spec.Volumes[at])
			}
		}
		return found
	}
	plain := shm(w.run("plain", 1))
	w.expect(len(plain) == 1 && plain[0].EmptyDir.Medium == corev1.StorageMediumMemory, "plain: %v", plain)
	own := shm(w.run("own", 1, podSpec(func(p *corev1.PodSpec) {
		p.Volumes = []corev1.Volume{{Name: "mine"}}
		p.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "mine", MountPath: "/dev/shm/"}}
	})))
	w.expect(len(own) == 1 && own[0].Name == "mine", "own: %v", own)
	host := shm(w.run("host", 1, podSpec(func(p *corev1.PodSpec) { p.HostIPC = true })))
	w.expect(len(host) == 0, "hostIPC: %v", host)
}

func TestWorkersOnTheHostsNetworkRun(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	w.node("b", "dgx-h100")
	j := w.run("job", 8, workers(2), podSpec(func(p *corev1.PodSpec) { p.HostNetwork = true }))
	w.expect(j.pod(1).Spec.DNSPolicy == corev1.DNSClusterFirstWithHostNet, "with dnsPolicy %s it cannot resolve rank 0", j.pod(1).Spec.DNSPolicy)
}

func TestAPodThatCannotStartShowsWhyAndTheStartTimeoutFreesItsGPUs(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	for name, b := range map[string]behaviour{
		"typo":   {Waiting: "ErrImagePull", WaitingMessage: `failed to pull image "pytorhc"`},
		"secret": {Waiting: "CreateContainerConfigError", WaitingMessage: `secret "token" not found`},
	} {
		j := w.submit(name, 2, behaves(b))
		j.await("shows the kubelet's words", func(s status) bool {
			return s.Phase == v1alpha1.PhaseStarting && containsAll(s.Reason+s.Message, []string{b.Waiting, b.WaitingMessage})
		})
		j.edit(func(s *spec) { s.StartTimeoutSeconds = new(int32(2)) })
		w.expectText(j.awaitFailure(v1alpha1.ReasonStartTimeout).Message, b.WaitingMessage)
		w.awaitNothingHeld()
	}
}

func TestAutoscalersAreToldToLeaveWorkersUnlessTheTemplateSaysOtherwise(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	const evictable, karpenter = "cluster-autoscaler.kubernetes.io/safe-to-evict", "karpenter.sh/do-not-disrupt"
	plain := w.run("plain", 1).pod(0).Annotations
	own := w.run("own", 1, func(s *spec) { s.Template.Annotations = map[string]string{evictable: "true"} }).pod(0).Annotations
	w.expect(plain[evictable] == "false" && plain[karpenter] == "true" && own[evictable] == "true", "annotations %v and %v", plain, own)
}

func TestAwkwardNamesWorkWithSeveralWorkers(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:16")
	long := strings.Repeat("a", 252)
	var jobs []*job
	for _, name := range []string{"llama-3.1", "llama-3-1", "7b-run", "7", long + "1", long + "2", strings.Repeat("a.", 126) + "a"} {
		jobs = append(jobs, w.submit(name, 1, workers(2)))
	}
	services := map[string]bool{}
	for _, j := range jobs {
		j.awaitCurrent()
		j.expectRendezvous()
		services[j.pod(0).Spec.Subdomain] = true
		w.expect(envOf(gpuContainer(j.pod(0)))["GPUJOB_NAME"] == j.name, "GPUJOB_NAME is not %s", j.name)
	}
	w.expect(len(services) == len(jobs), "jobs share a Service: %v", services)
}

func TestATemplateThatTheServerRefusesSaysSoAndHoldsNothing(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	bad := w.submit("bad", 1, podSpec(func(p *corev1.PodSpec) {
		p.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "missing", MountPath: "/data"}}
	}))
	bad.awaitQueued("volumeMounts", "missing")
	unknown := w.submit("unknown", 1, func(s *spec) { s.PriorityClassName = "no-such-class" })
	unknown.awaitQueued("no-such-class")
	w.run("good", 1).delete(metav1.DeletePropagationBackground)
	bad.edit(podSpec(func(p *corev1.PodSpec) { p.Containers[0].VolumeMounts = nil }))
	w.expect(bad.awaitCurrent().Failures == 0, "the refusal spent a retry")
}
