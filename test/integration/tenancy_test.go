package integration

import (
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/generated/clientset/versioned"
	"github.com/gpujob/gpujob/test/localcluster"
)

// annotationForged keeps a test's imitations out of the history's list of a job's pods.
const annotationForged = "test.gpujob.dev/forged"

// editor signs in as a user with the edit role in this namespace alone.
func (w *world) editor() (kubernetes.Interface, versioned.Interface) {
	w.Helper()
	config, err := cluster.UserConfig(w.ns + "-user")
	w.must(err, cluster.Grant(w.ctx, w.ns+"-user", "edit", w.ns))
	kube, jobs := kubernetes.NewForConfigOrDie(config), versioned.NewForConfigOrDie(config)
	w.eventually("the role applies", func() bool {
		_, err := jobs.GPUJobV1alpha1().GPUJobs(w.ns).List(w.ctx, metav1.ListOptions{})
		return err == nil
	})
	return kube, jobs
}

// imitation is a pod with the name, labels, annotations and owner of another.
func (w *world) imitation(of *corev1.Pod) *corev1.Pod {
	pod := w.plainPod(of.Name)
	pod.Labels, pod.Annotations = maps.Clone(of.Labels), maps.Clone(of.Annotations)
	pod.Annotations[annotationForged] = "true"
	owner := of.OwnerReferences[0]
	owner.BlockOwnerDeletion = nil
	pod.OwnerReferences = []metav1.OwnerReference{owner}
	// The garbage collector would remove a pod whose owner is not in its namespace.
	pod.Finalizers = []string{annotationForged}
	return pod
}

func TestImitationsOfAnotherNamespacesWorkerDoNotTouchItsJob(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:2")
	j := w.run("job", 1)
	tenant := w.neighbour()
	kube, _ := tenant.editor()
	before := len(proxy.Requests(w.writes))

	pod := tenant.imitation(j.pod(0))
	pod.Spec.NodeName = node.Name
	maps.Copy(pod.Annotations, behaviour{Reject: "OutOfcpu"}.Annotations())
	w.ok(kube.CoreV1().Pods(tenant.ns).Create(w.ctx, pod, metav1.CreateOptions{}))
	w.ok(kube.CoreV1().Events(tenant.ns).Create(w.ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "forged"}, Reason: "FailedPrepareDynamicResources",
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: tenant.ns, Name: pod.Name, UID: j.pod(0).UID},
	}, metav1.CreateOptions{}))
	w.eventually("the imitation has failed", func() bool {
		pod := recorded.pod(tenant.ns, pod.Name)
		return pod != nil && pod.Status.Phase == corev1.PodFailed
	})
	w.stayUndisturbed(j)
	w.expect(len(proxy.Requests(w.writes)) == before, "the controller wrote %v", proxy.Requests(w.writes)[before:])
	w.run("second", 1)
}

func TestAUserCannotAllocateGPUsOrWriteAStatus(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:1")
	tenant := w.neighbour()
	kube, jobs := tenant.editor()
	own := tenant.submit("own", 1, suspended(true))
	own.awaitPhase(v1alpha1.PhaseSuspended)
	_, err := jobs.GPUJobV1alpha1().GPUJobs(tenant.ns).Patch(w.ctx, "own", types.MergePatchType, []byte(`{"status":{"priority":1000}}`), metav1.PatchOptions{}, "status")
	w.expect(apierrors.IsForbidden(err), "writing a job's status gave %v", err)

	// A claim of their own, with a pod for either scheduler, gets no GPU and blocks none.
	claim := &resourcev1.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "mine", Labels: map[string]string{v1alpha1.LabelJobUID: string(own.uid), v1alpha1.LabelAttempt: "1", v1alpha1.LabelRank: "0"}},
		Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{
			{Name: "gpus", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: inventory.Driver}},
		}}},
		Status: resourcev1.ResourceClaimStatus{Allocation: &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{
			Results: []resourcev1.DeviceRequestAllocationResult{{Request: "gpus", Driver: inventory.Driver, Pool: node.Name, Device: inventory.DeviceName(node.Devices()[0].UUID)}},
		}}},
	}
	w.ok(kube.ResourceV1().ResourceClaims(tenant.ns).Create(w.ctx, claim, metav1.CreateOptions{}))
	_, err = kube.ResourceV1().ResourceClaims(tenant.ns).UpdateStatus(w.ctx, claim, metav1.UpdateOptions{})
	w.expect(apierrors.IsForbidden(err), "allocating a claim gave %v", err)
	for _, scheduler := range []string{"gpujob", corev1.DefaultSchedulerName} {
		pod := tenant.plainPod(scheduler)
		pod.Spec.SchedulerName, pod.Spec.NodeSelector = scheduler, map[string]string{labelWorld: w.pool}
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpujob-gpus", ResourceClaimName: &claim.Name}}
		w.ok(kube.CoreV1().Pods(tenant.ns).Create(w.ctx, pod, metav1.CreateOptions{}))
	}
	w.consistently("the claim gets nothing", func() bool { return recorded.held(tenant.ns) == 0 })
	w.run("job", 1)
}

func TestATemplateCannotPassAPodOffAsAnotherJobs(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	j := w.run("job", 1)
	tenant := w.neighbour()
	forged := tenant.run("forged", 1, func(s *spec) {
		s.Template.ObjectMeta = metav1.ObjectMeta{Name: j.pod(0).Name, Namespace: w.ns, Labels: j.pod(0).Labels}
	})
	w.expect(forged.pod(0).Namespace == tenant.ns && forged.pod(0).Labels[v1alpha1.LabelJobName] == "forged", "pod %s", w.asJSON(forged.pod(0).ObjectMeta))
	forged.exit(0, exit{ExitCode: 1})
	forged.awaitFailure(v1alpha1.ReasonWorkerFailed)
	w.stayUndisturbed(j)
}

// What the policies refuse is done again by the admin, because the controller has a defence of its own.
func TestAUserCannotFreeTheGPUOfAPodThatStillRuns(t *testing.T) {
	t.Parallel()
	for name, tamper := range map[string]func(*world, kubernetes.Interface, string){
		"by stripping its labels and owner": func(w *world, kube kubernetes.Interface, name string) {
			const patch = `{"metadata":{"labels":null,"ownerReferences":null}}`
			w.expectDenied(w.patchClaim(kube, name, patch), claimPolicy)
			w.expectDenied(w.patchPod(kube, name, patch), podPolicy)
			w.must(w.patchClaim(cluster.Kube, name, patch), w.patchPod(cluster.Kube, name, patch))
		},
		"by deleting its claim": func(w *world, kube kubernetes.Interface, name string) {
			w.must(kube.ResourceV1().ResourceClaims(w.ns).Delete(w.ctx, name, metav1.DeleteOptions{}))
		},
		"by deleting its claim and the finalizer": func(w *world, kube kubernetes.Interface, name string) {
			w.must(kube.ResourceV1().ResourceClaims(w.ns).Delete(w.ctx, name, metav1.DeleteOptions{}))
			w.expectDenied(w.patchClaim(kube, name, noFinalizers), claimPolicy)
			w.must(w.patchClaim(cluster.Kube, name, noFinalizers))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := parallel(t)
			w.node("a", "dgx-h100:1")
			tenant := w.neighbour()
			kube, _ := tenant.editor()
			own := tenant.run("own", 1, slowToStop)
			pod := own.pod(0)
			waits := w.submit("waits", 1)
			waits.awaitQueued()
			tamper(tenant, kube, pod.Name)
			waits.staysQueued()
			// An interrupted job keeps its room for its next attempt, so it must want none.
			own.edit(suspended(true))
			own.await("has taken that in", func(status) bool { return true })
			w.must(cluster.Kubelet.Exit(tenant.ns, pod.Name, exit{}))
			waits.awaitCurrent()
		})
	}
}

func TestAUserCannotFreeAnOrphansGPUsOrQuotaAcrossARestart(t *testing.T) {
	w := withoutController(t)
	first := w.startController(localcluster.ControllerOptions{})
	w.node("a", "dgx-h100:2")
	tenant := w.neighbour()
	tenant.quota(inventory.QuotaKey, "1")
	kube, jobs := tenant.editor()
	orphan := tenant.run("orphan", 1)
	name := orphan.pod(0).Name

	w.must(jobs.GPUJobV1alpha1().GPUJobs(tenant.ns).Delete(w.ctx, orphan.name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	w.eventually("the pod has no owner", func() bool { return len(orphan.pod(0).OwnerReferences) == 0 })
	w.must(kube.ResourceV1().ResourceClaims(tenant.ns).Delete(w.ctx, name, metav1.DeleteOptions{}))
	w.expectDenied(tenant.patchClaim(kube, name, noFinalizers), claimPolicy)
	first.Kill()
	w.startController(localcluster.ControllerOptions{})

	overQuota := tenant.submit("over-quota", 1)
	overQuota.awaitQueued("quota")
	whole := w.submit("whole-node", 2)
	whole.staysQueued()
	overQuota.edit(suspended(true))
	overQuota.awaitPhase(v1alpha1.PhaseSuspended)
	orphan.exit(0, exit{})
	whole.awaitCurrent()
	tenant.awaitNothingHeld()
}

func TestAPlainPodThatNamesAWorkersClaimDoesNotKeepItsGPUs(t *testing.T) {
	w := parallel(t)
	node := w.node("a", "dgx-h100:1")
	tenant := w.neighbour()
	kube, _ := tenant.editor()
	own := tenant.run("own", 1)
	claim, start := own.pod(0).Name, time.Now()

	// kube-scheduler reserves a claim for an unbound pod, and kube-controller-manager for a bound one.
	pods := map[string]string{"unbound": "", "bound": node.Name}
	for name, nodeName := range pods {
		pod := tenant.plainPod(name)
		pod.Spec.NodeName, pod.Spec.NodeSelector = nodeName, map[string]string{labelWorld: w.pool}
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpus", ResourceClaimName: &claim}}
		w.ok(kube.CoreV1().Pods(tenant.ns).Create(w.ctx, pod, metav1.CreateOptions{}))
	}
	w.eventually("both have tried to reserve the claim", func() bool {
		time.Sleep(quiet) // the audit log is long
		writes, err := cluster.Writes(start)
		w.must(err)
		tried := map[string]bool{}
		for _, write := range writes {
			if ref := write.ObjectRef; ref.Resource == "resourceclaims" && ref.Subresource == "status" && ref.Name == claim {
				tried[write.User.Username] = true
			}
		}
		return tried["system:kube-scheduler"] && tried["system:kube-controller-manager"]
	})
	stored, err := kube.ResourceV1().ResourceClaims(tenant.ns).Get(w.ctx, claim, metav1.GetOptions{})
	w.must(err)
	w.expect(len(stored.Status.ReservedFor) == 1, "the claim is reserved for %v", stored.Status.ReservedFor)
	tenant.awaitEvent("Pod", "unbound", "needs a GPUJob of its own")
	w.stayUndisturbed(own)

	own.edit(timeLimit(1))
	own.awaitFailure(v1alpha1.ReasonTimeLimit)
	w.run("next", 1)
	for name := range pods {
		w.expect(len(cluster.Kubelet.Devices(tenant.ns, name)) == 0, "the pod %s was given a GPU", name)
	}
}
