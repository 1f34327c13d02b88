package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/test/localcluster"
)

// This file has the means to make shared nodes, and pods that are not GPUJobs.

var sharedKinds = []inventory.Kind{inventory.Counted, inventory.SharedAgent, inventory.SharedNVIDIA}

// onSharedKinds runs a test on each shared kind of node, all at once.
func onSharedKinds(t *testing.T, test func(*world, inventory.Kind)) {
	for _, kind := range sharedKinds {
		t.Run(string(kind.Name()), func(t *testing.T) { test(parallel(t), kind) })
	}
}

func ofKind(kind inventory.Kind) func(*localcluster.NodeSpec) {
	return func(spec *localcluster.NodeSpec) { spec.Kind = kind }
}

// otherPod follows a pod that is no job's.
type otherPod struct {
	w    *world
	name string
}

// asksFor makes a pod ask for GPUs as users do on such a node: by count, or by a claim from the driver's class.
func (w *world) asksFor(kind inventory.Kind, count int) func(*corev1.Pod) {
	w.Helper()
	if kind == inventory.Counted {
		return func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Resources.Limits = resources(inventory.NVIDIAResource, fmt.Sprint(count))
		}
	}
	template := &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(kind.Driver(), "-", count)}}
	template.Spec.Spec.Devices.Requests = []resourcev1.DeviceRequest{
		{Name: "gpus", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: kind.Driver(), Count: int64(count)}},
	}
	if _, err := cluster.Kube.ResourceV1().ResourceClaimTemplates(w.ns).Create(w.ctx, template, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		w.must(err)
	}
	return func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpus", ResourceClaimTemplateName: &template.Name}}
		pod.Spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: "gpus"}}
	}
}

func pinnedTo(node *localcluster.Node) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.NodeSelector[corev1.LabelHostname] = node.Name }
}

// poolPod is a pod that kube-scheduler may put on this test's nodes.
func (w *world) poolPod(name string, changes ...func(*corev1.Pod)) *corev1.Pod {
	pod := w.plainPod(name)
	pod.Spec.NodeSelector = map[string]string{labelWorld: w.pool}
	for _, change := range changes {
		change(pod)
	}
	return pod
}

func (w *world) submitPod(name string, changes ...func(*corev1.Pod)) *otherPod {
	w.Helper()
	w.ok(cluster.Kube.CoreV1().Pods(w.ns).Create(w.ctx, w.poolPod(name, changes...), metav1.CreateOptions{}))
	return &otherPod{w, name}
}

// runPod submits a pod and waits until it runs.
func (w *world) runPod(name string, changes ...func(*corev1.Pod)) *otherPod {
	w.Helper()
	p := w.submitPod(name, changes...)
	p.awaitRunning()
	return p
}

func (p *otherPod) runs() bool {
	pod := recorded.pod(p.w.ns, p.name)
	return pod != nil && pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
}

func (p *otherPod) awaitRunning() {
	p.w.Helper()
	p.w.eventually(p.name+" runs", p.runs)
}

// awaitRefused waits until kube-scheduler has found no node for the pod, in these words.
func (p *otherPod) awaitRefused(words ...string) {
	p.w.Helper()
	p.w.eventually(fmt.Sprintf("kube-scheduler refuses %s and says %q", p.name, words), func() bool {
		pod := recorded.pod(p.w.ns, p.name)
		if pod == nil {
			return false
		}
		if pod.Spec.NodeName != "" {
			p.w.Fatalf("%s was bound to %s", p.name, pod.Spec.NodeName)
		}
		refusal := podset.Condition(pod, corev1.PodScheduled, corev1.ConditionFalse)
		return refusal != nil && containsAll(refusal.Message, words)
	})
}

func (p *otherPod) finish() {
	p.w.Helper()
	p.w.must(cluster.Kubelet.Exit(p.w.ns, p.name, exit{}))
}

// expectUntouched checks that the pod still runs, and that the controller has written nothing about it or its claim.
func (p *otherPod) expectUntouched() {
	p.w.Helper()
	writes := proxy.Requests(func(r localcluster.Request) bool { return p.w.writes(r) && strings.HasPrefix(r.Name, p.name) })
	p.w.expect(p.runs() && len(writes) == 0, "%s runs: %v; the controller wrote %v", p.name, p.runs(), writes)
}

// runningPods returns the namespace's pods with the label app=name that run and are not being deleted.
func (w *world) runningPods(name string) []corev1.Pod {
	w.Helper()
	pods, err := cluster.Kube.CoreV1().Pods(w.ns).List(w.ctx, metav1.ListOptions{LabelSelector: "app=" + name})
	w.must(err)
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil
	})
}

// workload runs a Deployment or a DaemonSet until the test ends, and waits for its one pod.
func (w *world) workload(kind, name string, changes ...func(*corev1.Pod)) {
	w.Helper()
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: appIs(name).MatchLabels}, Spec: w.poolPod(name, changes...).Spec}
	template.Spec.RestartPolicy = corev1.RestartPolicyAlways
	w.kubectl(fmt.Sprintf(`{"apiVersion":"apps/v1","kind":%q,"metadata":{"name":%q},"spec":{"selector":%s,"template":%s}}`,
		kind, name, w.asJSON(appIs(name)), w.asJSON(template)), "create", "-f-")
	w.Cleanup(func() { w.kubectl("", "delete", kind, name, "--ignore-not-found", "--wait=false") })
	w.eventually(name+" has a pod", func() bool { return len(w.runningPods(name)) == 1 })
}

// awaitTaint waits until all these nodes have the reservation's taint, or until none has.
func (w *world) awaitTaint(want bool, nodes ...*localcluster.Node) {
	w.Helper()
	for _, node := range nodes {
		w.eventually(fmt.Sprintf("%s is tainted: %v", node.Name, want), func() bool {
			now, err := cluster.Kube.CoreV1().Nodes().Get(w.ctx, node.Name, metav1.GetOptions{})
			return err == nil && isReserved(now) == want
		})
	}
}
