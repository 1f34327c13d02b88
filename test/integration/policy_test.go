package integration

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// The policies of manifests/worker-policy.yaml.
const (
	podPolicy      = "gpujob-worker-pods"
	claimPolicy    = "gpujob-worker-claims"
	consumerPolicy = "gpujob-claim-consumers"
)

const (
	noFinalizers = `{"metadata":{"finalizers":null}}`
	noOwners     = `{"metadata":{"ownerReferences":null}}`
)

func (w *world) patchPod(as kubernetes.Interface, name, patch string, dryRun ...string) error {
	_, err := as.CoreV1().Pods(w.ns).Patch(w.ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: dryRun})
	return err
}

func (w *world) patchClaim(as kubernetes.Interface, name, patch string, dryRun ...string) error {
	_, err := as.ResourceV1().ResourceClaims(w.ns).Patch(w.ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: dryRun})
	return err
}

// expectDenied checks that a policy refused a request, with these words. An expression that fails gives Invalid instead.
func (w *world) expectDenied(err error, policy string, words ...string) {
	w.Helper()
	w.expect(apierrors.IsForbidden(err) && containsAll(err.Error(), append(words, policy)), "got %v, want a refusal by %s that says %q", err, policy, words)
}

func TestAnEditorCannotChangeWhatTheControllerReadsOfAWorker(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	kube, _ := w.editor()
	j := w.run("job", 1)
	name := j.pod(0).Name
	otherOwner := fmt.Sprintf(`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":"other","uid":%q,"controller":true}]}}`, j.uid)

	for patch, word := range map[string]string{
		`{"metadata":{"labels":null}}`:                                      "labels",
		`{"metadata":{"labels":{"gpujob.dev/job-uid":null}}}`:               "labels",
		`{"metadata":{"labels":{"gpujob.dev/job-uid":"other"}}}`:            "labels",
		`{"metadata":{"labels":{"gpujob.dev/rank":"1"}}}`:                   "labels",
		`{"metadata":{"labels":{"gpujob.dev/new":"1"}}}`:                    "labels",
		`{"metadata":{"annotations":null}}`:                                 "annotations",
		`{"metadata":{"annotations":{"gpujob.dev/placement":"{}"}}}`:        "annotations",
		`{"metadata":{"annotations":{"gpujob.dev/gpu-container":"other"}}}`: "annotations",
		noOwners:   "ownerReference",
		otherOwner: "ownerReference",
	} {
		w.expectDenied(w.patchPod(kube, name, patch), podPolicy, word)
		w.expectDenied(w.patchClaim(kube, name, patch), claimPolicy, word)
	}
	w.expectDenied(w.patchClaim(kube, name, noFinalizers), claimPolicy, "finalizer")
	w.expectDenied(w.patchPod(kube, name, `{"spec":{"activeDeadlineSeconds":2000000000}}`), podPolicy, "quota scope")

	for _, patch := range []string{
		`{"metadata":{"labels":{"team":"vision"},"annotations":{"note":"keep"}}}`,
		`{"metadata":{"labels":{"team":null},"annotations":{"note":null}}}`,
	} {
		w.must(w.patchPod(kube, name, patch), w.patchClaim(kube, name, patch))
	}
	for _, finalizers := range [][]string{{resourcev1.Finalizer, "example.com/backup"}, {resourcev1.Finalizer}} {
		w.must(w.patchClaim(kube, name, `{"metadata":{"finalizers":`+w.asJSON(finalizers)+`}}`))
	}
	owners := append(slices.Clone(j.pod(0).OwnerReferences), metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "run", UID: "1"})
	w.must(w.patchPod(kube, name, `{"metadata":{"ownerReferences":`+w.asJSON(owners)+`}}`, metav1.DryRunAll))
	w.stayUndisturbed(j)
}

func TestAWorkerIsProtectedBeforeItsClaimIsAllocated(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	kube, _ := w.editor()
	reached, release := make(chan string, 1), make(chan struct{})
	resume := sync.OnceFunc(func() { close(release) })
	defer resume()
	var first sync.Once
	defer proxy.Intercept(w.writesOf("update resourceclaims/status"), localcluster.Hook{Before: func(r localcluster.Request) localcluster.Verdict {
		first.Do(func() { reached <- r.Name })
		<-release
		return localcluster.Pass
	}})()
	// A host port leaves the pod to kube-scheduler, behind a gate.
	j := w.submit("job", 1, podSpec(func(p *corev1.PodSpec) {
		p.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	}))
	w.eventually("the claim is about to be allocated", func() bool { return len(reached) > 0 })

	name := <-reached
	for _, patch := range []string{`{"metadata":{"labels":null}}`, noOwners, noFinalizers} {
		w.expectDenied(w.patchClaim(kube, name, patch), claimPolicy)
	}
	w.expectDenied(w.patchPod(kube, name, `{"spec":{"schedulingGates":null}}`), podPolicy, "gate")
	resume()
	w.stayUndisturbed(j)
}

func TestNobodyCanReserveAWorkersClaimForAnotherPod(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	j := w.run("job", 1)
	claims := cluster.Kube.ResourceV1().ResourceClaims(w.ns)
	claim, err := claims.Get(w.ctx, j.pod(0).Name, metav1.GetOptions{})
	w.must(err)
	type consumer = resourcev1.ResourceClaimConsumerReference
	reserve := func(consumers ...consumer) error {
		patch := `{"status":{"reservedFor":` + w.asJSON(consumers) + `}}`
		_, err := claims.Patch(w.ctx, claim.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
		return err
	}
	owner := claim.Status.ReservedFor[0]
	namesake := consumer{Resource: "pods", Name: owner.Name, UID: "a-new-pod-under-the-workers-name"}
	w.expectDenied(reserve(owner, namesake), consumerPolicy)
	w.expectDenied(reserve(namesake), consumerPolicy)
	w.stayUndisturbed(j)

	// With the job gone, the controller leaves the claim to this test.
	j.delete(metav1.DeletePropagationOrphan)
	w.eventually("the pod has no owner", func() bool { return len(j.pod(0).OwnerReferences) == 0 })
	// kube-scheduler removes the owner after a failed binding, and adds it on its next try.
	w.must(reserve())
	w.expectDenied(reserve(namesake), consumerPolicy)
	w.must(reserve(owner))
}

// The local kube-controller-manager runs as an admin. Most clusters give each of its controllers an account.
func TestKubernetesOwnControllersPassThePolicies(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	name := w.run("job", 1).pod(0).Name
	account := func(name string) kubernetes.Interface {
		config, err := cluster.UserConfig("system:serviceaccount:kube-system:" + name)
		w.must(err)
		return kubernetes.NewForConfigOrDie(config)
	}
	collector := account("generic-garbage-collector")
	w.must(w.patchPod(collector, name, noOwners, metav1.DryRunAll), w.patchClaim(collector, name, noOwners, metav1.DryRunAll))
	w.must(w.patchClaim(account("resource-claim-controller"), name, noFinalizers, metav1.DryRunAll))
}

func TestThePoliciesLeaveOtherPodsAndClaimsAlone(t *testing.T) {
	w := parallel(t)
	kube, _ := w.editor()
	const wipe = `{"metadata":{"labels":null,"annotations":null,"finalizers":null}}`
	meta := metav1.ObjectMeta{Name: "other", Labels: map[string]string{v1alpha1.LabelJobName: "job"}, Finalizers: []string{resourcev1.Finalizer}}
	pod := w.plainPod(meta.Name)
	pod.ObjectMeta, pod.Spec.SchedulerName = meta, "nobody"
	w.ok(kube.CoreV1().Pods(w.ns).Create(w.ctx, pod, metav1.CreateOptions{}))
	w.ok(kube.ResourceV1().ResourceClaims(w.ns).Create(w.ctx, &resourcev1.ResourceClaim{
		ObjectMeta: meta,
		Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{
			{Name: "nic", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "nic.example.com"}},
		}}},
	}, metav1.CreateOptions{}))
	stored, err := kube.CoreV1().Pods(w.ns).Get(w.ctx, pod.Name, metav1.GetOptions{})
	w.must(err)
	w.ok(cluster.Kube.ResourceV1().ResourceClaims(w.ns).Patch(w.ctx, meta.Name, types.MergePatchType, fmt.Appendf(nil, `{"status":{
		"allocation":{"devices":{"results":[{"request":"nic","driver":"nic.example.com","pool":"a","device":"nic-0"}]}},
		"reservedFor":[{"resource":"pods","name":%q,"uid":%q}]}}`, stored.Name, stored.UID), metav1.PatchOptions{}, "status"))
	w.must(w.patchClaim(kube, meta.Name, wipe), w.patchPod(kube, meta.Name, wipe))
}

func TestThePoliciesPassKubernetesTypeCheck(t *testing.T) {
	w := parallel(t)
	for _, name := range []string{podPolicy, claimPolicy, consumerPolicy, nodePolicy} {
		w.eventually(name+" has been checked", func() bool {
			policy, err := cluster.Kube.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get(w.ctx, name, metav1.GetOptions{})
			w.must(err)
			checked := policy.Status.TypeChecking
			w.expect(checked == nil || len(checked.ExpressionWarnings) == 0, "%s: %s", name, w.asJSON(checked))
			return checked != nil
		})
	}
}
