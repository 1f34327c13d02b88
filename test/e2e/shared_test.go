//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// unhealthyDir is where a file named after a card makes the device plugin report it as unhealthy.
const unhealthyDir = "/var/lib/simulated-gpus/unhealthy/"

func (u *user) awaitRunningOn(name string, kind v1alpha1.NodeKind) *v1alpha1.GPUJob {
	u.t.Helper()
	job := u.awaitRunning(name)
	if inventory.KindNamed(job.Status.NodeKind).Name() != kind {
		u.t.Fatalf("%s runs on nodes of the kind %q, want %q", name, job.Status.NodeKind, kind)
	}
	return job
}

// awaitOutput runs a command of the plugin until it prints all that is wanted.
func (u *user) awaitOutput(args string, wanted ...string) {
	u.t.Helper()
	eventually(u.t, "the output of "+args, func() error { return contains(u.gpujob(strings.Fields(args)...).exits(0), wanted...) })
}

func (u *user) awaitEvent(object string, wanted ...string) {
	u.t.Helper()
	eventually(u.t, "an event of "+object, func() error { return contains(u.kubectl("events", "--all-namespaces", "--for", object), wanted...) })
}

func TestDeploymentAndJobOfTwoWorkersShareCountedNodes(t *testing.T) {
	useCounted(t, nodeA, nodeC)
	u := newUser(t)
	servers := u.deployOnEach(3, nodeA, nodeC)
	// Opening a UDP socket resolves the name, and sends nothing.
	u.submit("train", `until : >/dev/udp/$MASTER_ADDR/$MASTER_PORT; do sleep 1; done; echo "rank $RANK found rank 0"; `+idle, onShared, sized(2, 4))
	job := u.awaitRunningOn("train", v1alpha1.NodeCounted)
	checkOnTwoNodes(t, job)

	var held [][]string
	for _, server := range servers {
		held = append(held, u.countedGPUsOf(server.Name, 3))
	}
	all := u.gpujob("exec", "train", "--", "nvidia-smi", "-L").exits(0)
	for _, worker := range job.Status.Workers {
		own := u.countedGPUsOf(worker.Pod, 4)
		held = append(held, own)
		must(t, contains(all, own...))
		if len(worker.Devices) > 0 {
			t.Errorf("the status names devices that gpujob cannot know: %v", worker.Devices)
		}
	}
	u.checkDistinct(held...)
	u.awaitOutput("logs train", "rank 0 found rank 0", "rank 1 found rank 0")
	u.awaitOutput("gpus", "10 of 24 free", nodeA, nodeC, "Counted", "train")

	// Only the Deployment's end could make room for this one, so it must not hold a node against the next pod.
	u.submit("large", idle, onShared, sized(1, 6))
	u.await("large", "be held by other pods", func(s *v1alpha1.GPUJobStatus) bool { return s.Reason == "HeldByOtherPods" })
	u.awaitOutput("why large", "not GPUJobs", servers[0].Name)
	u.createPod(metav1.ObjectMeta{Name: "notebook"}, countedPod(idle, 1))
	u.awaitPod("notebook", corev1.PodRunning)
	u.checkDistinct(append(held, u.countedGPUsOf("notebook", 1))...)
	for _, server := range servers {
		u.checkStillRuns(server)
	}
}

func TestNodeTurnsSharedOnlyOnceEmptyAndBackAgain(t *testing.T) {
	useCounted(t, nodeC)
	unshareAtEnd(t, nodeB)
	u := newUser(t)
	u.submit("old", idle, on(nodeB))
	old := u.awaitRunningOn("old", v1alpha1.NodeExclusive)

	share(t, nodeB)
	awaitMode(t, nodeB, false, true)
	u.awaitEvent("node/"+nodeB, "turns shared once")
	u.submit("train", idle, on(nodeB), sized(1, 3))
	u.awaitMessage("train", v1alpha1.PhaseQueued, "until no pod has a GPU there")
	u.claimTemplate(5)
	u.createPod(metav1.ObjectMeta{Name: "notebook"}, claimingPod(idle, 5))
	u.awaitEvent("pod/notebook", "FailedScheduling")
	u.checkUndisturbed(old)
	awaitMode(t, nodeB, false, true)

	u.kubectl("delete", "gpujob", "old")
	train := u.awaitRunningOn("train", v1alpha1.NodeSharedAgent)
	u.checkGPUs(train)
	u.awaitEvent("pod/"+train.Status.Workers[0].Pod, "Successfully assigned")
	u.awaitPod("notebook", corev1.PodRunning)
	u.checkDistinct(uuidsOf(train.Status.Workers[0]), u.gpusOf("notebook", 5))
	u.awaitEvent("node/"+nodeB, "now shared")

	// The cluster now has a node of each kind.
	u.submit("exclusive", idle, on(nodeA))
	u.submit("counted", idle, on(nodeC))
	u.checkGPUs(u.awaitRunningOn("exclusive", v1alpha1.NodeExclusive))
	u.countedGPUsOf(u.awaitRunningOn("counted", v1alpha1.NodeCounted).Status.Workers[0].Pod, 1)
	u.awaitOutput("gpus", "14 of 24 free")

	// The pod that is no job holds up the way back, just as a job does.
	must(t, setLabel(nodeB, v1alpha1.LabelShared, false))
	awaitMode(t, nodeB, true, true)
	u.checkUndisturbed(train)
	u.kubectl("delete", "gpujob", "train", "--cascade=foreground")
	u.submit("new", idle, on(nodeB))
	u.awaitMessage("new", v1alpha1.PhaseQueued, "until no pod has a GPU there")
	awaitMode(t, nodeB, true, true)
	u.kubectl("delete", "pod", "notebook")
	u.checkGPUs(u.awaitRunningOn("new", v1alpha1.NodeExclusive))
}

func TestUnhealthyCardOfACountedNodeCostsNoRetry(t *testing.T) {
	useCounted(t, nodeC)
	u := newUser(t)
	// The device plugin has to register again, or the kubelet would hear of no card's health.
	docker(t, "exec", nodeC, "systemctl", "restart", "kubelet")
	eventually(t, "the device plugin to register again", func() error {
		return contains(docker(t, "exec", nodeC, "ls", "/var/lib/kubelet/device-plugins"), "simulated-gpus.sock")
	})
	dir := sharedDir + "/" + u.namespace
	u.submit("train", `trap 'exit 0' TERM; until rm /data/crash 2>/dev/null; do sleep 0.2; done; exit 1`, on(nodeC), sized(1, 2), mounting(dir, "/data"))
	before := u.awaitRunningOn("train", v1alpha1.NodeCounted)
	card := u.countedGPUsOf(before.Status.Workers[0].Pod, 2)[0]

	// As with a real fault, the program crashes at once, and the node's count falls some seconds later.
	repair := func() { docker(t, "exec", nodeC, "rm", "-f", unhealthyDir+card) }
	defer repair()
	docker(t, "exec", nodeC, "touch", unhealthyDir+card, dir+"/crash")
	after := u.await("train", "run again", func(s *v1alpha1.GPUJobStatus) bool {
		return s.Phase == v1alpha1.PhaseRunning && s.Attempt > before.Status.Attempt
	})
	if ended := u.record(after, before.Status.Attempt); ended.Reason != v1alpha1.ReasonGPUFailed || after.Status.Failures != 0 {
		t.Fatalf("the attempt ended as %s (%s) and failures is %d; want GPUFailed and no retry spent", ended.Reason, ended.Message, after.Status.Failures)
	}
	if slices.Contains(u.countedGPUsOf(after.Status.Workers[0].Pod, 2), card) {
		t.Fatal("the job has the unhealthy card again")
	}

	u.submit("rest", idle, on(nodeC), sized(1, gpusPerNode-2))
	u.awaitMessage("rest", v1alpha1.PhaseQueued, fmt.Sprint(gpusPerNode-2), fmt.Sprint(gpusPerNode-3))
	repair()
	must(t, contains(strings.Join(u.countedGPUsOf(u.awaitRunning("rest").Status.Workers[0].Pod, gpusPerNode-2), ","), card))
}
