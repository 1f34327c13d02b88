//go:build e2e

package e2e

// Pods that are not GPUJobs, and have GPUs.

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
)

// countedPod asks for nvidia.com/gpu.
func countedPod(script string, gpus int) corev1.PodSpec {
	main := shell("main", script)
	main.Resources.Limits = corev1.ResourceList{inventory.NVIDIAResource: *resource.NewQuantity(int64(gpus), resource.DecimalSI)}
	return corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{main}}
}

// claimingPod has a claim of its own, from the template that claimTemplate makes for that many GPUs.
func claimingPod(script string, gpus int) corev1.PodSpec {
	main := shell("main", script)
	main.Resources.Claims = []corev1.ResourceClaim{{Name: "gpus"}}
	return corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{main},
		ResourceClaims: []corev1.PodResourceClaim{{Name: "gpus", ResourceClaimTemplateName: new(fmt.Sprint("gpus-", gpus))}}}
}

func (u *user) claimTemplate(gpus int) {
	u.t.Helper()
	u.apply(fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpus-%d},
  spec: {spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: %s, count: %[1]d}}]}}}}`, gpus, inventory.Driver))
}

func (u *user) createPod(meta metav1.ObjectMeta, spec corev1.PodSpec) {
	u.t.Helper()
	_, err := kube.CoreV1().Pods(u.namespace).Create(ctx, &corev1.Pod{ObjectMeta: meta, Spec: spec}, metav1.CreateOptions{})
	must(u.t, err)
}

func (u *user) getPod(name string) *corev1.Pod {
	u.t.Helper()
	pod, err := kube.CoreV1().Pods(u.namespace).Get(ctx, name, metav1.GetOptions{})
	must(u.t, err)
	return pod
}

func (u *user) awaitPod(name string, phase corev1.PodPhase) (pod *corev1.Pod) {
	u.t.Helper()
	eventually(u.t, fmt.Sprintf("the pod %s to be %s", name, phase), func() error {
		if pod = u.getPod(name); pod.Status.Phase != phase {
			return fmt.Errorf("its status is %+v", pod.Status)
		}
		return nil
	})
	return pod
}

// deployOnEach runs a Deployment with one pod on each of these counted nodes, and returns the pods.
func (u *user) deployOnEach(gpus int, nodes ...string) (pods []*corev1.Pod) {
	u.t.Helper()
	labels := map[string]string{"app": "server"}
	selector := &metav1.LabelSelector{MatchLabels: labels}
	spec := countedPod(idle, gpus)
	spec.RestartPolicy = corev1.RestartPolicyAlways
	spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selector}},
	}}
	_, err := kube.AppsV1().Deployments(u.namespace).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "server"},
		Spec: appsv1.DeploymentSpec{Replicas: new(int32(len(nodes))), Selector: selector,
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec}},
	}, metav1.CreateOptions{})
	must(u.t, err)
	u.kubectl("rollout", "status", "deployment/server", "--timeout="+patience.String())
	list, err := kube.CoreV1().Pods(u.namespace).List(ctx, metav1.ListOptions{LabelSelector: "app=server"})
	must(u.t, err)
	for _, pod := range list.Items {
		if slices.Contains(nodes, pod.Spec.NodeName) {
			pods = append(pods, &pod)
		}
	}
	if len(pods) != len(nodes) {
		u.t.Fatalf("%d of the Deployment's pods are on %v", len(pods), nodes)
	}
	return pods
}

func (u *user) checkStillRuns(before *corev1.Pod) {
	u.t.Helper()
	now := u.getPod(before.Name)
	if now.DeletionTimestamp != nil || now.Status.Phase != corev1.PodRunning || now.Status.ContainerStatuses[0].RestartCount > 0 {
		u.t.Fatalf("%s was disturbed: %+v", now.Name, now.Status)
	}
}

// gpusOf returns the GPUs that a pod can open, which must be this many.
func (u *user) gpusOf(pod string, want int) []string {
	u.t.Helper()
	uuids := uuidsIn(u.kubectl("exec", pod, "--", "nvidia-smi", "-L"))
	if len(uuids) != want {
		u.t.Fatalf("%s has %v, want %d GPUs", pod, uuids, want)
	}
	return uuids
}

// countedGPUsOf also checks the variable by which NVIDIA's runtime would find them.
func (u *user) countedGPUsOf(pod string, want int) []string {
	u.t.Helper()
	uuids := u.gpusOf(pod, want)
	if told := u.kubectl("exec", pod, "--", "sh", "-c", "echo $NVIDIA_VISIBLE_DEVICES"); !slices.Equal(uuidsIn(told), uuids) {
		u.t.Fatalf("%s was given %v, but its NVIDIA_VISIBLE_DEVICES is %q", pod, uuids, told)
	}
	return uuids
}

func (u *user) checkDistinct(uuids ...[]string) {
	u.t.Helper()
	all := slices.Sorted(slices.Values(slices.Concat(uuids...)))
	if count := len(all); len(slices.Compact(all)) != count {
		u.t.Fatalf("two pods have the same GPU: %v", uuids)
	}
}

// deleteOtherPods does not leave them to the namespace's deletion, because the next test needs their GPUs.
func (u *user) deleteOtherPods() {
	u.t.Helper()
	pods := kube.CoreV1().Pods(u.namespace)
	must(u.t, kube.AppsV1().Deployments(u.namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	eventually(u.t, "the other pods to go", func() error {
		must(u.t, pods.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
		list, err := pods.List(ctx, metav1.ListOptions{})
		if err == nil && len(list.Items) > 0 {
			return fmt.Errorf("%s is left", list.Items[0].Name)
		}
		return err
	})
}
