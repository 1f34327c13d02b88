package integration

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// nodePolicy is that of manifests/controller-policy.yaml.
const nodePolicy = "gpujob-controller-nodes"

func TestTheControllersAccountMayChangeOnlyItsTaintOnANode(t *testing.T) {
	w := parallel(t)
	own, reserved := corev1.Taint{Key: "example.com/own", Effect: corev1.TaintEffectNoSchedule}, inventory.ReservedTaint
	tainted := func(spec *localcluster.NodeSpec) { spec.Taints = []corev1.Taint{own} }
	shared, exclusive := w.node("shared", "dgx-h100:1", ofKind(inventory.Counted), tainted), w.node("exclusive", "dgx-h100:1", tainted)
	config, err := cluster.ServiceAccountConfig(w.ctx, localcluster.SystemNamespace, localcluster.ControllerAccount)
	w.must(err)
	nodes, dryRun := kubernetes.NewForConfigOrDie(config).CoreV1().Nodes(), []string{metav1.DryRunAll}
	patch := func(node *localcluster.Node, patch string, subresource ...string) error {
		_, err := nodes.Patch(w.ctx, node.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: dryRun}, subresource...)
		return err
	}
	taints := func(list ...corev1.Taint) string { return `{"spec":{"taints":` + w.asJSON(list) + `}}` }

	w.must(patch(shared, taints(own, reserved)))
	w.expectDenied(patch(exclusive, taints(own, reserved)), nodePolicy, v1alpha1.LabelShared)
	for _, change := range []string{
		taints(reserved),
		taints(own, corev1.Taint{Key: "example.com/new", Effect: corev1.TaintEffectNoSchedule}),
		taints(own, corev1.Taint{Key: reserved.Key, Effect: corev1.TaintEffectNoExecute}),
		taints(corev1.Taint{Key: own.Key, Effect: corev1.TaintEffectNoExecute}),
		`{"spec":{"unschedulable":true}}`,
		`{"spec":{"podCIDR":"10.0.0.0/24","podCIDRs":["10.0.0.0/24"]}}`,
		`{"spec":{"providerID":"example://1"}}`,
		`{"metadata":{"labels":{"gpujob.dev/shared":null}}}`,
		`{"metadata":{"labels":{"new":"1"}}}`,
		`{"metadata":{"annotations":{"gpujob.dev/drain":"true"}}}`,
		`{"metadata":{"finalizers":["example.com/keep"]}}`,
	} {
		w.expectDenied(patch(shared, change), nodePolicy, "only the NoSchedule taint")
	}
	for what, err := range map[string]error{
		"an owner":   patch(shared, `{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Node","name":"gone","uid":"1"}]}}`),
		"the status": patch(shared, `{"status":{"allocatable":{"nvidia.com/gpu":"9"}}}`, "status"),
		"a delete":   nodes.Delete(w.ctx, shared.Name, metav1.DeleteOptions{DryRun: dryRun}),
	} {
		w.expect(apierrors.IsForbidden(err), "%s gave %v", what, err)
	}
}

func TestTheControllersAccountMayDeleteNoConfigMapButABarrier(t *testing.T) {
	w := parallel(t)
	config, err := cluster.ServiceAccountConfig(w.ctx, localcluster.SystemNamespace, localcluster.ControllerAccount)
	w.must(err)
	w.kubectl("", "create", "configmap", "settings")
	err = kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(w.ns).Delete(w.ctx, "settings", metav1.DeleteOptions{})
	w.expectDenied(err, "gpujob-controller-configmaps", v1alpha1.LabelJobUID)
}

// awaitSlicesSeenByKubeScheduler relies on the order of its watch, as awaitChangesSeen does.
func (w *world) awaitSlicesSeenByKubeScheduler() {
	w.Helper()
	witness := newWorld(w.T)
	witness.node("a", "dgx-h100:1", ofKind(inventory.SharedAgent))
	witness.runPod("witness", witness.asksFor(inventory.SharedAgent, 1))
}

func TestTheDeviceClassSelectsOnlyHealthyGPUsOfSharedNodes(t *testing.T) {
	w := parallel(t)
	exclusive, shared := w.node("exclusive", "dgx-h100:1"), w.node("shared", "dgx-h100:2", ofKind(inventory.SharedAgent))
	w.must(shared.SetFault(w.ctx, 0, "XID 79"))
	w.awaitSlicesSeenByKubeScheduler()

	claim := w.asksFor(inventory.SharedAgent, 1)
	w.runPod("healthy", claim, pinnedTo(shared))
	given := cluster.Kubelet.Devices(w.ns, "healthy")
	w.expect(len(given) == 1 && given[0] == shared.DeviceName(1), "it was given %v", given)
	w.submitPod("exclusive", claim, pinnedTo(exclusive)).awaitRefused("cannot allocate")
	unhealthy := w.submitPod("unhealthy", claim, pinnedTo(shared))
	unhealthy.awaitRefused("cannot allocate")
	w.must(shared.SetFault(w.ctx, 0, ""))
	unhealthy.awaitRunning()
}

func TestANodeChangesItsKindOnlyOnceItIsEmptyAndSaysSo(t *testing.T) {
	t.Parallel()
	for from, to := range map[inventory.Kind]inventory.Kind{inventory.Exclusive: inventory.SharedAgent, inventory.SharedAgent: inventory.Exclusive} {
		t.Run(fmt.Sprint("to ", to), func(t *testing.T) {
			w := parallel(t)
			node := w.node("a", "dgx-h100:4", ofKind(from))
			claim := w.asksFor(inventory.SharedAgent, 1)
			old := w.run("old", 1)
			holders := []func(){func() { old.succeedsIn(1, 0) }}
			if from.Shared() {
				holders = append(holders, w.runPod("other", claim).finish)
			}
			w.patchNode(node, fmt.Sprintf(`{"metadata":{"labels":{"gpujob.dev/shared":"%v"}}}`, to.Shared()))
			w.eventually("the agent has closed the node", func() bool { return node.Mode().Change != "" })
			w.awaitSlicesSeenByKubeScheduler()
			w.awaitChangesSeen()

			j, pod := w.submit("new", 1, on(node)), w.submitPod("pod", claim, pinnedTo(node))
			for _, leave := range holders {
				j.awaitQueued(node.Name, "is turning from", "until no pod has a GPU there")
				j.staysQueued()
				pod.awaitRefused("cannot allocate")
				w.expect(node.Mode().Shared == from.Shared(), "the node changed while it was in use")
				leave()
			}
			s := j.awaitCurrent()
			j.expectExactGPUs(s, 1, 1)
			w.expect(inventory.KindNamed(s.NodeKind) == to && s.Failures == 0, "status %s", w.asJSON(s))
			if to.Shared() {
				pod.awaitRunning()
			} else {
				pod.awaitRefused()
			}
		})
	}
}

// forgeClaim makes a claim that is named, labelled and owned as a worker's is.
func (w *world) forgeClaim(as kubernetes.Interface, pod *corev1.Pod, spec resourcev1.ResourceClaimSpec) {
	w.Helper()
	w.ok(as.ResourceV1().ResourceClaims(w.ns).Create(w.ctx, &resourcev1.ResourceClaim{Spec: spec, ObjectMeta: metav1.ObjectMeta{
		Name: pod.Name, Labels: pod.Labels, Finalizers: []string{resourcev1.Finalizer},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)}},
	}}, metav1.CreateOptions{}))
}

func TestForgedWorkersHoldNoGPUsOfASharedNode(t *testing.T) {
	t.Parallel()
	onSharedKinds(t, func(w *world, kind inventory.Kind) {
		node := w.node("a", "dgx-h100:2", ofKind(kind))
		// A worker that has run shows all that a user would have to copy.
		model := w.run("model", 2)
		worker := model.pod(0)
		var claim *resourcev1.ResourceClaim
		if kind != inventory.Counted {
			var err error
			claim, err = cluster.Kube.ResourceV1().ResourceClaims(w.ns).Get(w.ctx, worker.Name, metav1.GetOptions{})
			w.must(err)
		}
		model.succeedsIn(1, 0)

		tenant := w.neighbour()
		kube, _ := tenant.editor()
		// Neither job can start: one is suspended, and the other's nodes do not exist.
		jobs := []*job{tenant.submit("paused", 2, suspended(true)), tenant.submit("queued", 2, on(&localcluster.Node{Name: "none"}))}
		for _, j := range jobs {
			j.await("has a status", func(status) bool { return true })
			pod := tenant.imitation(worker)
			pod.Name, pod.OwnerReferences, pod.Spec = j.workerName(1, 0), j.asOwner(), *worker.Spec.DeepCopy()
			pod.Labels[v1alpha1.LabelJobUID], pod.Labels[v1alpha1.LabelJobName], pod.Annotations[v1alpha1.LabelJobName] = string(j.uid), j.name, j.name
			pod.Spec.NodeName, pod.Spec.SchedulingGates = "", []corev1.PodSchedulingGate{{Name: podset.Gate}}
			if claim != nil {
				pod.Spec.ResourceClaims[0].ResourceClaimName = &pod.Name
			}
			pod, err := kube.CoreV1().Pods(tenant.ns).Create(w.ctx, pod, metav1.CreateOptions{})
			w.must(err)
			if claim != nil {
				tenant.forgeClaim(kube, pod, claim.Spec)
			}
		}
		w.awaitChangesSeen()
		honest := w.submit("honest", 2)
		honest.expectFirstAttemptOn(node)
		w.stayUndisturbed(honest)
		for _, j := range jobs {
			pod := recorded.pod(tenant.ns, j.workerName(1, 0))
			w.expect(podset.Gated(pod) && j.status().Phase != v1alpha1.PhaseRunning, "%s is %s, and its forged pod has the gates %v", j.name, j.status().Phase, pod.Spec.SchedulingGates)
			w.must(tenant.patchPod(kube, pod.Name, noFinalizers))
		}
	})
}

func TestAPodWithAWorkersLabelsCountsAsAnotherPod(t *testing.T) {
	t.Parallel()
	onSharedKinds(t, func(w *world, kind inventory.Kind) {
		w.node("a", "dgx-h100:2", ofKind(kind))
		j, tenant := w.run("job", 1), w.neighbour()
		copied := tenant.imitation(j.pod(0))
		// It always restarts, so that the job which needs its GPU reserves nothing.
		pod := tenant.poolPod(copied.Name)
		pod.Labels, pod.Annotations, pod.Spec.RestartPolicy = copied.Labels, copied.Annotations, corev1.RestartPolicyAlways
		// It names a job that exists, since the unallocated claims of one that does not are deleted.
		pod.Labels[v1alpha1.LabelJobUID] = string(tenant.submit("named", 1, suspended(true)).uid)
		if kind == inventory.Counted {
			tenant.asksFor(kind, 1)(pod)
		} else {
			pod.Spec.ResourceClaims = j.pod(0).Spec.ResourceClaims
		}
		kube, _ := tenant.editor()
		pod, err := kube.CoreV1().Pods(tenant.ns).Create(w.ctx, pod, metav1.CreateOptions{})
		w.must(err)
		if kind != inventory.Counted {
			tenant.forgeClaim(kube, pod, resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{
				{Name: "gpus", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: kind.Driver()}},
			}}})
		}
		(&otherPod{tenant, pod.Name}).awaitRunning()
		waits := w.submit("waits", 2)
		waits.awaitQueued("1 is held by a pod that is not a GPUJob")
		w.stayUndisturbed(j)
		j.expectExactGPUs(j.status(), 1, 1)
		j.succeedsIn(1, 0)
	})
}

func TestAnotherPodCannotShareAWorkersClaimOnASharedNode(t *testing.T) {
	t.Parallel()
	for _, kind := range []inventory.Kind{inventory.SharedAgent, inventory.SharedNVIDIA} {
		t.Run(string(kind.Name()), func(t *testing.T) {
			w := parallel(t)
			w.node("a", "dgx-h100:1", ofKind(kind))
			j := w.run("job", 1)
			w.submitPod("rider", func(pod *corev1.Pod) { pod.Spec.ResourceClaims = j.pod(0).Spec.ResourceClaims }).awaitRefused(consumerPolicy)
			j.succeedsIn(1, 0)
			w.awaitNothingHeld()
		})
	}
}
