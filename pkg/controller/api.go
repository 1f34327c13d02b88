package controller

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/worker"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/generated/clientset/versioned"
)

// api is every request that the controller makes, other than lists, watches and
// events. Each write to an existing object is conditional on its UID at least.
type api interface {
	// updateStatus is conditional on the job's resourceVersion.
	updateStatus(ctx context.Context, job *v1alpha1.GPUJob, status v1alpha1.GPUJobStatus) (*v1alpha1.GPUJob, error)
	// deleteJob is conditional on the job's resourceVersion.
	deleteJob(ctx context.Context, job *v1alpha1.GPUJob) error

	createPod(ctx context.Context, pod *corev1.Pod, dryRun bool) (*corev1.Pod, error)
	getPod(ctx context.Context, namespace, name string) (*corev1.Pod, error)
	bindPod(ctx context.Context, pod *corev1.Pod, node string) error
	liftGate(ctx context.Context, pod *corev1.Pod) error
	annotatePod(ctx context.Context, pod *corev1.Pod, key, value string) error
	addPodCondition(ctx context.Context, pod *corev1.Pod, condition corev1.PodCondition) error
	// deletePod is also conditional on the resourceVersion if ifUnchanged is set.
	deletePod(ctx context.Context, pod *corev1.Pod, ifUnchanged bool) error
	podOutput(ctx context.Context, pod *corev1.Pod, container string) (string, error)

	createClaim(ctx context.Context, claim *resourcev1.ResourceClaim) (*resourcev1.ResourceClaim, error)
	getClaim(ctx context.Context, namespace, name string) (*resourcev1.ResourceClaim, error)
	// updateClaimStatus is conditional on the claim's resourceVersion.
	updateClaimStatus(ctx context.Context, claim *resourcev1.ResourceClaim) (*resourcev1.ResourceClaim, error)
	// deleteClaim is also conditional on the resourceVersion if ifUnchanged is set.
	deleteClaim(ctx context.Context, claim *resourcev1.ResourceClaim, ifUnchanged bool) error
	dropClaimFinalizer(ctx context.Context, claim *resourcev1.ResourceClaim) error

	createService(ctx context.Context, service *corev1.Service) error
	deleteService(ctx context.Context, service *corev1.Service) error
	getNode(ctx context.Context, name string) (*corev1.Node, error)
	putOccupancy(ctx context.Context, data map[string]string) error
}

// refused reports whether the server turned a request down, so that it was not
// stored and would not be if repeated. After any other error a write may have landed.
func refused(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return errors.Is(err, errTaken)
	}
	switch code := int(status.Status().Code); code {
	case http.StatusUnauthorized, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return false
	default:
		return code >= 400 && code < 500
	}
}

// overQuota reports whether a ResourceQuota refused a request. Only the text tells.
func overQuota(err error) bool {
	return apierrors.IsForbidden(err) &&
		(strings.Contains(err.Error(), "exceeded quota") || strings.Contains(err.Error(), "status unknown for quota"))
}

// ignoreGone drops the errors that say that the object, or the one with that UID, no longer exists.
func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.HasStatusCause(err, metav1.CauseTypeFieldValueInvalid) &&
		strings.Contains(err.Error(), "metadata.uid") {
		return nil
	}
	return err
}

// server is the api of a real cluster.
type server struct {
	kube kubernetes.Interface
	jobs versioned.Interface
}

type object = map[string]any

// requestTimeout keeps a dead connection from holding a reconcile worker.
const requestTimeout = 45 * time.Second

func call[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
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

func (s server) updateStatus(ctx context.Context, job *v1alpha1.GPUJob, status v1alpha1.GPUJobStatus) (*v1alpha1.GPUJob, error) {
	// The server ignores the spec here, so it is not made to parse one.
	body := &v1alpha1.GPUJob{Status: status, ObjectMeta: metav1.ObjectMeta{
		Namespace: job.Namespace, Name: job.Name, UID: job.UID, ResourceVersion: job.ResourceVersion,
	}}
	return call(ctx, func(ctx context.Context) (*v1alpha1.GPUJob, error) {
		return s.jobs.GPUJobV1alpha1().GPUJobs(job.Namespace).UpdateStatus(ctx, body, metav1.UpdateOptions{})
	})
}

func (s server) deleteJob(ctx context.Context, job *v1alpha1.GPUJob) error {
	return send(ctx, func(ctx context.Context) error {
		return s.jobs.GPUJobV1alpha1().GPUJobs(job.Namespace).Delete(ctx, job.Name, deleteOptions(job, true))
	})
}

func (s server) createPod(ctx context.Context, pod *corev1.Pod, dryRun bool) (*corev1.Pod, error) {
	var options metav1.CreateOptions
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	return call(ctx, func(ctx context.Context) (*corev1.Pod, error) {
		return s.kube.CoreV1().Pods(pod.Namespace).Create(ctx, pod, options)
	})
}

func (s server) getPod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	return call(ctx, func(ctx context.Context) (*corev1.Pod, error) {
		return s.kube.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	})
}

func (s server) bindPod(ctx context.Context, pod *corev1.Pod, node string) error {
	binding := &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: node},
	}
	return send(ctx, func(ctx context.Context) error {
		return s.kube.CoreV1().Pods(pod.Namespace).Bind(ctx, binding, metav1.CreateOptions{})
	})
}

func (s server) patchPod(ctx context.Context, pod *corev1.Pod, metadata, rest object, subresource ...string) error {
	return send(ctx, func(ctx context.Context) error {
		_, err := s.kube.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType,
			patchFor(pod, metadata, rest), metav1.PatchOptions{}, subresource...)
		return err
	})
}

func (s server) liftGate(ctx context.Context, pod *corev1.Pod) error {
	return s.patchPod(ctx, pod, object{}, object{"spec": object{"schedulingGates": []object{{"name": worker.Gate, "$patch": "delete"}}}})
}

func (s server) annotatePod(ctx context.Context, pod *corev1.Pod, key, value string) error {
	return s.patchPod(ctx, pod, object{"annotations": object{key: value}}, object{})
}

func (s server) addPodCondition(ctx context.Context, pod *corev1.Pod, condition corev1.PodCondition) error {
	return s.patchPod(ctx, pod, object{}, object{"status": object{"conditions": []corev1.PodCondition{condition}}}, "status")
}

func (s server) deletePod(ctx context.Context, pod *corev1.Pod, ifUnchanged bool) error {
	return send(ctx, func(ctx context.Context) error {
		return s.kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, deleteOptions(pod, ifUnchanged))
	})
}

func (s server) podOutput(ctx context.Context, pod *corev1.Pod, container string) (string, error) {
	// A node that does not answer must not hold up the stop.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	options := &corev1.PodLogOptions{Container: container, TailLines: ptr.To[int64](40), LimitBytes: ptr.To[int64](1 << 20)}
	output, err := s.kube.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
	return string(output), err
}

func (s server) createClaim(ctx context.Context, claim *resourcev1.ResourceClaim) (*resourcev1.ResourceClaim, error) {
	return call(ctx, func(ctx context.Context) (*resourcev1.ResourceClaim, error) {
		return s.kube.ResourceV1().ResourceClaims(claim.Namespace).Create(ctx, claim, metav1.CreateOptions{})
	})
}

func (s server) getClaim(ctx context.Context, namespace, name string) (*resourcev1.ResourceClaim, error) {
	return call(ctx, func(ctx context.Context) (*resourcev1.ResourceClaim, error) {
		return s.kube.ResourceV1().ResourceClaims(namespace).Get(ctx, name, metav1.GetOptions{})
	})
}

func (s server) updateClaimStatus(ctx context.Context, claim *resourcev1.ResourceClaim) (*resourcev1.ResourceClaim, error) {
	return call(ctx, func(ctx context.Context) (*resourcev1.ResourceClaim, error) {
		return s.kube.ResourceV1().ResourceClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	})
}

func (s server) deleteClaim(ctx context.Context, claim *resourcev1.ResourceClaim, ifUnchanged bool) error {
	return send(ctx, func(ctx context.Context) error {
		return s.kube.ResourceV1().ResourceClaims(claim.Namespace).Delete(ctx, claim.Name, deleteOptions(claim, ifUnchanged))
	})
}

func (s server) dropClaimFinalizer(ctx context.Context, claim *resourcev1.ResourceClaim) error {
	patch := patchFor(claim, object{"$deleteFromPrimitiveList/finalizers": []string{resourcev1.Finalizer}}, object{})
	return send(ctx, func(ctx context.Context) error {
		_, err := s.kube.ResourceV1().ResourceClaims(claim.Namespace).Patch(ctx, claim.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
		return err
	})
}

func (s server) createService(ctx context.Context, service *corev1.Service) error {
	return send(ctx, func(ctx context.Context) error {
		_, err := s.kube.CoreV1().Services(service.Namespace).Create(ctx, service, metav1.CreateOptions{})
		return err
	})
}

func (s server) deleteService(ctx context.Context, service *corev1.Service) error {
	return send(ctx, func(ctx context.Context) error {
		return s.kube.CoreV1().Services(service.Namespace).Delete(ctx, service.Name, deleteOptions(service, false))
	})
}

func (s server) getNode(ctx context.Context, name string) (*corev1.Node, error) {
	return call(ctx, func(ctx context.Context) (*corev1.Node, error) {
		return s.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	})
}

func (s server) putOccupancy(ctx context.Context, data map[string]string) error {
	configMaps := s.kube.CoreV1().ConfigMaps(inventory.OccupancyNamespace)
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: inventory.OccupancyName}, Data: data}
	return send(ctx, func(ctx context.Context) error {
		_, err := configMaps.Update(ctx, configMap, metav1.UpdateOptions{})
		if apierrors.IsNotFound(err) {
			_, err = configMaps.Create(ctx, configMap, metav1.CreateOptions{})
		}
		return err
	})
}
