// Package apiclient is the controller's requests to the API server, behind an
// interface that the simulation also implements. No write can land on a later object of the same name.
package apiclient

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Interface is every request that the controller makes, other than lists, watches and
// events. Each write to an existing object is conditional on its UID at least.
type Interface interface {
	// UpdateStatus is conditional on the job's resourceVersion.
	UpdateStatus(ctx context.Context, job *v1alpha1.GPUJob, status v1alpha1.GPUJobStatus) (*v1alpha1.GPUJob, error)
	// DeleteJob is conditional on the job's resourceVersion.
	DeleteJob(ctx context.Context, job *v1alpha1.GPUJob) error

	CreatePod(ctx context.Context, pod *corev1.Pod, dryRun bool) (*corev1.Pod, error)
	GetPod(ctx context.Context, namespace, name string) (*corev1.Pod, error)
	BindPod(ctx context.Context, pod *corev1.Pod, node string) error
	LiftGate(ctx context.Context, pod *corev1.Pod) error
	AnnotatePod(ctx context.Context, pod *corev1.Pod, key, value string) error
	AddPodCondition(ctx context.Context, pod *corev1.Pod, condition corev1.PodCondition) error
	// DeletePod is also conditional on the resourceVersion if ifUnchanged is set.
	DeletePod(ctx context.Context, pod *corev1.Pod, ifUnchanged bool) error
	PodOutput(ctx context.Context, pod *corev1.Pod, container string) (string, error)

	CreateClaim(ctx context.Context, claim *resourcev1.ResourceClaim) (*resourcev1.ResourceClaim, error)
	GetClaim(ctx context.Context, namespace, name string) (*resourcev1.ResourceClaim, error)
	// UpdateClaimStatus is conditional on the claim's resourceVersion.
	UpdateClaimStatus(ctx context.Context, claim *resourcev1.ResourceClaim) (*resourcev1.ResourceClaim, error)
	// DeleteClaim is also conditional on the resourceVersion if ifUnchanged is set.
	DeleteClaim(ctx context.Context, claim *resourcev1.ResourceClaim, ifUnchanged bool) error
	DropClaimFinalizer(ctx context.Context, claim *resourcev1.ResourceClaim) error

	CreateService(ctx context.Context, service *corev1.Service) error
	DeleteService(ctx context.Context, service *corev1.Service) error
	GetNode(ctx context.Context, name string) (*corev1.Node, error)
	PutOccupancy(ctx context.Context, data map[string]string) error
}
