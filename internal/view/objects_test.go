package view

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

type jobOption func(*v1alpha1.GPUJob)

// newJob takes "namespace/name". Unless options say otherwise, it is an hour old and waits for 8 GPUs.
func newJob(title string, options ...jobOption) *v1alpha1.GPUJob {
	namespace, name, _ := strings.Cut(title, "/")
	job := &v1alpha1.GPUJob{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(namespace + "-" + name), CreationTimestamp: metav1.NewTime(noon.Add(-time.Hour))},
		Spec:       v1alpha1.GPUJobSpec{GPUs: 8, Workers: 1},
		Status:     v1alpha1.GPUJobStatus{Phase: v1alpha1.PhaseQueued, Reason: scheduler.ReasonInsufficientGPUs},
	}
	job.Spec.Template.Spec.Containers = []corev1.Container{{Name: "main"}}
	for _, option := range options {
		option(job)
	}
	return job
}

func gpus(n int32) jobOption     { return func(j *v1alpha1.GPUJob) { j.Spec.GPUs = n } }
func priority(n int32) jobOption { return func(j *v1alpha1.GPUJob) { j.Status.Priority = n } }
func reason(r string) jobOption  { return func(j *v1alpha1.GPUJob) { j.Status.Reason = r } }
func limit(hours int32) jobOption {
	return func(j *v1alpha1.GPUJob) { j.Spec.TimeLimitSeconds = new(hours * 3600) }
}

func inPhase(p v1alpha1.Phase) jobOption {
	return func(j *v1alpha1.GPUJob) { j.Status.Phase, j.Status.Reason = p, "" }
}

func age(hours int) jobOption {
	return func(j *v1alpha1.GPUJob) { j.CreationTimestamp.Time = noon.Add(-time.Duration(hours) * time.Hour) }
}

func turn(microseconds int) jobOption {
	return func(j *v1alpha1.GPUJob) {
		j.Status.TurnTime = &metav1.MicroTime{Time: noon.Add(time.Duration(microseconds) * time.Microsecond)}
	}
}

func cpus(n string) jobOption {
	return func(j *v1alpha1.GPUJob) {
		j.Spec.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(n)}
	}
}

func uuid(node string, index int) string { return fmt.Sprintf("GPU-%s-%d", node, index) }

// runningOn gives a worker the first GPUs of each node, as of half an hour ago.
func runningOn(nodes ...string) jobOption {
	return func(j *v1alpha1.GPUJob) {
		j.Spec.Workers = int32(len(nodes))
		j.Status = v1alpha1.GPUJobStatus{
			Phase: v1alpha1.PhaseRunning, Attempt: 1, GPUs: j.Spec.GPUs, ActiveWorkers: j.Spec.Workers,
			Nodes: strings.Join(nodes, ","), AttemptStartTime: &metav1.Time{Time: noon.Add(-30 * time.Minute)},
		}
		for rank, node := range nodes {
			w := v1alpha1.WorkerStatus{Rank: int32(rank), Pod: podset.Name(j, 1, int32(rank)), Node: node}
			for i := range j.Spec.GPUs {
				w.Devices = append(w.Devices, v1alpha1.Device{Index: i, UUID: uuid(node, int(i))})
			}
			j.Status.Workers = append(j.Status.Workers, w)
		}
	}
}

// rankZeroEnded did so a quarter of an hour ago.
func rankZeroEnded(j *v1alpha1.GPUJob) {
	j.Status.Workers[0].EndTime = &metav1.Time{Time: noon.Add(-15 * time.Minute)}
	j.Status.ActiveWorkers--
}

func editWaits(reason string) jobOption {
	return func(j *v1alpha1.GPUJob) {
		j.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionUpToDate, Status: metav1.ConditionFalse, Reason: reason}}
	}
}

// withNodes returns a cache of the objects and of ready nodes with 8 GPUs and 8 CPUs each.
func withNodes(names []string, objects ...runtime.Object) *cluster.Cache {
	cache := cluster.NewSnapshot(objects...)
	for _, name := range names {
		slice := &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: resourcev1.ResourceSliceSpec{
			Driver: inventory.Driver, NodeName: &name, Pool: resourcev1.ResourcePool{Name: name, ResourceSliceCount: 1},
		}}
		for i := range 8 {
			slice.Spec.Devices = append(slice.Spec.Devices, inventory.Encode(gpu.Device{UUID: uuid(name, i), Index: i, Model: "H100"}))
		}
		cache.Add(slice, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}}, Status: corev1.NodeStatus{
			Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourcePods: resource.MustParse("100")},
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		}})
	}
	return cache
}

// workerOf returns the running pod and the claim of a job's rank 0.
func workerOf(job *v1alpha1.GPUJob) (*corev1.Pod, *resourcev1.ResourceClaim) {
	w, pod := job.Status.Workers[0], podset.Pod(job, 1, 0)
	pod.UID, pod.Spec.NodeName, pod.Status.Phase = types.UID(w.Pod), w.Node, corev1.PodRunning
	claim := podset.Claim(job, pod, 1, 0)
	claim.Status = podset.Allocation(pod, w.Node, w.Devices)
	return pod, claim
}

func plainPod(node string, name corev1.ResourceName, amount string) *corev1.Pod {
	requests := corev1.ResourceList{name: resource.MustParse(amount)}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "plain", UID: "plain"},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}},
	}
}

func asAdmin(cache *cluster.Cache) *Cluster {
	return &Cluster{Cache: cache, AllJobs: true, AllClaims: true, AllPods: true}
}
