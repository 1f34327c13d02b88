package integration

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const (
	enforce        = "pod-security.kubernetes.io/enforce"
	sidecarInFront = `[{"op":"add","path":"/spec/containers/0","value":{"name":"mesh","image":"proxy"}}]`
)

// mutatePods serves a webhook that applies a JSON patch to the namespace's new pods.
func (w *world) mutatePods(patch string) {
	w.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(in.Body).Decode(&review); err != nil {
			http.Error(out, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, Patch: []byte(patch), PatchType: new(admissionv1.PatchTypeJSONPatch)}
		_ = json.NewEncoder(out).Encode(review) // the API server reports a broken answer
	}))
	w.Cleanup(server.Close)
	before, err := w.admit(func(*corev1.Pod) {})
	w.must(err)
	webhooks := cluster.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations()
	w.ok(webhooks.Create(w.ctx, &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: w.ns},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "pods.test.gpujob.dev", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone), TimeoutSeconds: new(int32(30)),
			ClientConfig:      registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: w.ns}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	}, metav1.CreateOptions{}))
	w.Cleanup(func() { w.must(webhooks.Delete(context.Background(), w.ns, metav1.DeleteOptions{})) })
	w.eventually("the webhook is called", func() bool {
		after, err := w.admit(func(*corev1.Pod) {})
		return err == nil && len(w.asJSON(after.Spec)) != len(w.asJSON(before.Spec))
	})
}

func TestTheGPUContainerDecidesThoughAWebhookPutsASidecarFirst(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	w.mutatePods(sidecarInFront)
	good, bad := w.run("good", 1), w.run("bad", 1)
	w.expect(good.pod(0).Spec.Containers[0].Name == "mesh" && gpuContainer(good.pod(0)).Name == "main", "pod %s", w.asJSON(good.pod(0)))
	good.exit(0, exit{Output: "accuracy 0.93"})
	bad.exit(0, exit{ExitCode: 5, Output: "no data"})
	good.awaitPhase(v1alpha1.PhaseSucceeded)
	w.expectText(w.kubectl("", "logs", good.pod(0).Name, "-c", "main"), "accuracy 0.93")
	w.expectText(bad.awaitFailure(v1alpha1.ReasonWorkerFailed).Message, "5", "no data")
	w.awaitNothingHeld()
}

func TestANodeSelectorThatAWebhookAddsIsKept(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:1")
	wanted := w.node("b", "dgx-h100")
	w.mutatePods(`[{"op":"add","path":"/spec/nodeSelector","value":{"kubernetes.io/hostname":"` + wanted.Name + `"}}]`)
	w.submit("job", 1).expectOn(wanted)
}

func TestTheFitIsThatOfTheAdmittedPod(t *testing.T) {
	t.Parallel()
	// Each makes a worker need 3 CPUs.
	for name, setUp := range map[string]func(*world) change{
		"limits only": func(*world) change {
			return podSpec(func(p *corev1.PodSpec) { p.Containers[0].Resources.Limits = resources("cpu", "3") })
		},
		"a native sidecar": func(*world) change {
			return all(requests("cpu", "1"), podSpec(func(p *corev1.PodSpec) {
				p.InitContainers = []corev1.Container{{
					Name: "side", Image: "side", RestartPolicy: new(corev1.ContainerRestartPolicyAlways),
					Resources: corev1.ResourceRequirements{Requests: resources("cpu", "2")},
				}}
			}))
		},
		"LimitRange defaults": func(w *world) change {
			w.ok(cluster.Kube.CoreV1().LimitRanges(w.ns).Create(w.ctx, &corev1.LimitRange{
				ObjectMeta: metav1.ObjectMeta{Name: "defaults"},
				Spec:       corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{{Type: corev1.LimitTypeContainer, DefaultRequest: resources("cpu", "3")}}},
			}, metav1.CreateOptions{}))
			w.eventually("the default applies", func() bool {
				pod, err := w.admit(func(*corev1.Pod) {})
				return err == nil && len(pod.Spec.Containers[0].Resources.Requests) > 0
			})
			return all()
		},
		"RuntimeClass overhead": func(w *world) change {
			w.ok(cluster.Kube.NodeV1().RuntimeClasses().Create(w.ctx, &nodev1.RuntimeClass{
				ObjectMeta: metav1.ObjectMeta{Name: w.ns}, Handler: "nvidia", Overhead: &nodev1.Overhead{PodFixed: resources("cpu", "2")},
			}, metav1.CreateOptions{}))
			return all(requests("cpu", "1"), podSpec(func(p *corev1.PodSpec) { p.RuntimeClassName = &w.ns }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := parallel(t)
			node := w.node("a", "dgx-h100", offering("cpu", "4"))
			// The bystander is in another namespace, and leaves 2 of the 4.
			other := w.neighbour()
			other.bystander("daemon", node, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = resources("cpu", "2") })
			j := w.submit("job", 1, setUp(w))
			j.awaitQueued("2", "3")
			w.awaitNothingHeld()
			other.deletePod("daemon", metav1.DeleteOptions{})
			j.awaitCurrent()
			w.expect(len(recorded.lives(j.uid)) == 1, "a pod was bound that did not fit")
		})
	}
}

func TestUnderAQuotaOfFourPodsOneOfTwoJobsOfThreeRuns(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	w.quota("pods", "4")
	runs, waits := w.submit("one", 1, workers(3)), w.submit("two", 1, workers(3))
	w.eventually("one of them runs", func() bool { return isCurrent(runs.status()) || isCurrent(waits.status()) })
	if isCurrent(waits.status()) {
		runs, waits = waits, runs
	}
	waits.awaitQueued("quota", "pods")
	w.eventually("the other holds nothing", func() bool { return len(waits.pods()) == 0 && recorded.held(w.ns) == 3 })
	runs.delete(metav1.DeletePropagationBackground)
	w.expect(waits.awaitCurrent().Failures == 0, "the quota spent a retry")
}

func TestAJobThatPodSecurityRefusesStartsOnceThatIsRelaxed(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	w.labelNamespace(enforce, "restricted")
	w.eventually("the profile is enforced", func() bool { _, err := w.admit(func(*corev1.Pod) {}); return err != nil })
	refused := w.submit("refused", 1)
	refused.awaitQueued("violates PodSecurity")

	// What gpujob adds to a pod passes the profile, and the refused job keeps no GPU from it.
	w.run("restricted", 1, workers(2), podSpec(func(p *corev1.PodSpec) {
		p.Containers[0].SecurityContext = &corev1.SecurityContext{
			RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}
	})).delete(metav1.DeletePropagationBackground)

	w.labelNamespace(enforce, "baseline")
	w.expect(refused.awaitCurrent().Failures == 0, "the refusal spent a retry")
}

func TestAQuotaOnTheOldKeyGetsAWarningThatNamesTheNewOne(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	w.quota("requests."+inventory.NVIDIAResource, "1")
	w.run("job", 2).awaitWarning(inventory.QuotaKey)
}
