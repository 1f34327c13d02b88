package apiclient

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/generated/clientset/versioned"
)

// New returns the client of a real cluster.
func New(kube kubernetes.Interface, jobs versioned.Interface) Interface { return client{kube, jobs} }

type client struct {
	kube kubernetes.Interface
	jobs versioned.Interface
}

type object = map[string]any

// RequestTimeout keeps a dead connection from holding a worker of the controller.
const RequestTimeout = 45 * time.Second

func call[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	return request(ctx)
}

func send(ctx context.Context, request func(context.Context) error) error {
	_, err := call(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, request(ctx) })
	return err
}

func deleteOptions(o metav1.Object, ifUnchanged bool) metav1.DeleteOptions {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(o.GetUID()))}
	if ifUnchanged {
		options.Preconditions.ResourceVersion = ptr.To(o.GetResourceVersion())
	}
	return options
}

// patchFor encodes a strategic merge patch. The UID in it cannot be changed, so it acts as a precondition.
func patchFor(o metav1.Object, metadata, rest object) []byte {
	metadata["uid"] = o.GetUID()
	rest["metadata"] = metadata
	patch, _ := json.Marshal(rest) // only strings and API types
	return patch
}

func (c client) UpdateStatus(ctx context.Context, job *v1alpha1.GPUJob, status v1alpha1.GPUJobStatus) (*v1alpha1.GPUJob, error) {
	// The server ignores the spec here, so it is not made to parse one.
	body := &v1alpha1.GPUJob{Status: status, ObjectMeta: metav1.ObjectMeta{
		Namespace: job.Namespace, Name: job.Name, UID: job.UID, ResourceVersion: job.ResourceVersion,
	}}
	return call(ctx, func(ctx context.Context) (*v1alpha1.GPUJob, error) {
		return c.jobs.GPUJobV1alpha1().GPUJobs(job.Namespace).UpdateStatus(ctx, body, metav1.UpdateOptions{})
	})
}

func (c client) DeleteJob(ctx context.Context, job *v1alpha1.GPUJob) error {
	return send(ctx, func(ctx context.Context) error {
		return c.jobs.GPUJobV1alpha1().GPUJobs(job.Namespace).Delete(ctx, job.Name, deleteOptions(job, true))
	})
}

func (c client) CreatePod(ctx context.Context, pod *corev1.Pod, dryRun bool) (*corev1.Pod, error) {
	var options metav1.CreateOptions
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	return call(ctx, func(ctx context.Context) (*corev1.Pod, error) {
		return c.kube.CoreV1().Pods(pod.Namespace).Create(ctx, pod, options)
	})
}

func (c client) GetPod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	return call(ctx, func(ctx context.Context) (*corev1.Pod, error) {
		return c.kube.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	})
}

func (c client) BindPod(ctx context.Context, pod *corev1.Pod, node string) error {
	binding := &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: node},
	}
	return send(ctx, func(ctx context.Context) error {
		return c.kube.CoreV1().Pods(pod.Namespace).Bind(ctx, binding, metav1.CreateOptions{})
	})
}

func (c client) patchPod(ctx context.Context, pod *corev1.Pod, metadata, rest object, subresource ...string) error {
	return send(ctx, func(ctx context.Context) error {
		_, err := c.kube.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType,
			patchFor(pod, metadata, rest), metav1.PatchOptions{}, subresource...)
		return err
	})
}

func (c client) LiftGate(ctx context.Context, pod *corev1.Pod) error {
	return c.patchPod(ctx, pod, object{}, object{"spec": object{"schedulingGates": []object{{"name": podset.Gate, "$patch": "delete"}}}})
}

func (c client) AnnotatePod(ctx context.Context, pod *corev1.Pod, key, value string) error {
	return c.patchPod(ctx, pod, object{"annotations": object{key: value}}, object{})
}

func (c client) AddPodCondition(ctx context.Context, pod *corev1.Pod, condition corev1.PodCondition) error {
	return c.patchPod(ctx, pod, object{}, object{"status": object{"conditions": []corev1.PodCondition{condition}}}, "status")
}

func (c client) DeletePod(ctx context.Context, pod *corev1.Pod, ifUnchanged bool) error {
	return send(ctx, func(ctx context.Context) error {
		return c.kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, deleteOptions(pod, ifUnchanged))
	})
}

func (c client) PodOutput(ctx context.Context, pod *corev1.Pod, container string) (string, error) {
	// A node that does not answer must not hold up the stop.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	options := &corev1.PodLogOptions{Container: container, TailLines: ptr.To[int64](40), LimitBytes: ptr.To[int64](1 << 20)}
	output, err := c.kube.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
	return string(output), err
}

func (c client) CreateClaim(ctx context.Context, claim *resourcev1.ResourceClaim) (*resourcev1.ResourceClaim, error) {
	return call(ctx, func(ctx context.Context) (*resourcev1.ResourceClaim, error) {
		return c.kube.ResourceV1().ResourceClaims(claim.Namespace).Create(ctx, claim, metav1.CreateOptions{})
	})
}

func (c client) GetClaim(ctx context.Context, namespace, name string) (*resourcev1.ResourceClaim, error) {
	return call(ctx, func(ctx context.Context) (*resourcev1.ResourceClaim, error) {
		return c.kube.ResourceV1().ResourceClaims(namespace).Get(ctx, name, metav1.GetOptions{})
	})
}

func (c client) UpdateClaimStatus(ctx context.Context, claim *resourcev1.ResourceClaim) (*resourcev1.ResourceClaim, error) {
	return call(ctx, func(ctx context.Context) (*resourcev1.ResourceClaim, error) {
		return c.kube.ResourceV1().ResourceClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	})
}

func (c client) DeleteClaim(ctx context.Context, claim *resourcev1.ResourceClaim, ifUnchanged bool) error {
	return send(ctx, func(ctx context.Context) error {
		return c.kube.ResourceV1().ResourceClaims(claim.Namespace).Delete(ctx, claim.Name, deleteOptions(claim, ifUnchanged))
	})
}

func (c client) DropClaimFinalizer(ctx context.Context, claim *resourcev1.ResourceClaim) error {
	patch := patchFor(claim, object{"$deleteFromPrimitiveList/finalizers": []string{resourcev1.Finalizer}}, object{})
	return send(ctx, func(ctx context.Context) error {
		_, err := c.kube.ResourceV1().ResourceClaims(claim.Namespace).Patch(ctx, claim.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
		return err
	})
}

func (c client) CreateService(ctx context.Context, service *corev1.Service) error {
	return send(ctx, func(ctx context.Context) error {
		_, err := c.kube.CoreV1().Services(service.Namespace).Create(ctx, service, metav1.CreateOptions{})
		return err
	})
}

func (c client) DeleteService(ctx context.Context, service *corev1.Service) error {
	return send(ctx, func(ctx context.Context) error {
		return c.kube.CoreV1().Services(service.Namespace).Delete(ctx, service.Name, deleteOptions(service, false))
	})
}

func (c client) GetNode(ctx context.Context, name string) (*corev1.Node, error) {
	return call(ctx, func(ctx context.Context) (*corev1.Node, error) {
		return c.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	})
}

func (c client) PutOccupancy(ctx context.Context, data map[string]string) error {
	configMaps := c.kube.CoreV1().ConfigMaps(inventory.OccupancyNamespace)
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: inventory.OccupancyName}, Data: data}
	return send(ctx, func(ctx context.Context) error {
		_, err := configMaps.Update(ctx, configMap, metav1.UpdateOptions{})
		if apierrors.IsNotFound(err) {
			_, err = configMaps.Create(ctx, configMap, metav1.CreateOptions{})
		}
		return err
	})
}
