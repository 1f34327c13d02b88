package cluster

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// A job's ID has the UID, so a job that is applied again under its name inherits
// nothing. It has the namespace, so a forged label or owner reaches no other namespace.
func jobID(namespace string, uid types.UID) scheduler.JobID {
	return scheduler.JobID(namespace + "/" + string(uid))
}

// IDOf returns the job's ID.
func IDOf(job *v1alpha1.GPUJob) scheduler.JobID { return jobID(job.Namespace, job.UID) }

// NamespaceOf returns the namespace of the job with this ID.
func NamespaceOf(id scheduler.JobID) string {
	namespace, _, _ := strings.Cut(string(id), "/")
	return namespace
}

// OwnerOf returns the job that a pod names as its controller, or "".
func OwnerOf(pod *corev1.Pod) scheduler.JobID {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != v1alpha1.Kind || owner.APIVersion != v1alpha1.SchemeGroupVersion.String() {
		return ""
	}
	return jobID(pod.Namespace, owner.UID)
}

// LabelledJob returns the job that a claim or a Service is labelled with, or "".
func LabelledJob(o metav1.Object) scheduler.JobID {
	uid := o.GetLabels()[v1alpha1.LabelJobUID]
	if uid == "" {
		return ""
	}
	return jobID(o.GetNamespace(), types.UID(uid))
}
