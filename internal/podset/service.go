package podset

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Service gives the workers of a job their DNS names, before they are ready.
func Service(job *v1alpha1.GPUJob) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name: ServiceName(job), Namespace: job.Namespace, Labels: jobLabels(job), OwnerReferences: ownedBy(job),
		},
		Spec: corev1.ServiceSpec{
			ClusterIP:                corev1.ClusterIPNone,
			PublishNotReadyAddresses: true,
			Selector:                 map[string]string{v1alpha1.LabelJobUID: string(job.UID)},
		},
	}
}
