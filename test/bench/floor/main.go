// Command floor stands in for the controller in the benchmark's burst, to show
// how fast any controller could be. It watches jobs and pods, makes each job's
// four writes with the next GPU, and reports once it has nothing left to start.
// It has no queue, no books and no recovery, and exits on any error.
package main

import (
	"context"
	"flag"
	"log"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/worker"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/generated/clientset/versioned"
	"github.com/gpujob/gpujob/pkg/generated/informers/externalversions"
)

const (
	// starters is as many as the controller gives one namespace.
	starters = 16
	// backlog is room for every event of a burst.
	backlog = 1 << 16
)

type floor struct {
	kube kubernetes.Interface
	jobs versioned.Interface
	// lean leaves out the variables and the shared memory that gpujob adds to a pod.
	lean  bool
	gpus  []worker.Placement
	taken atomic.Int64
	// lastBind is in nanoseconds.
	lastBind atomic.Int64
	jobOfPod sync.Map
}

func main() {
	f, ctx := &floor{}, context.Background()
	kubeconfig := flag.String("kubeconfig", "", "path of a kubeconfig")
	flag.BoolVar(&f.lean, "lean", false, "add no variables and no shared memory to pods")
	flag.String("http-address", "", "ignored")
	flag.Bool("pprof", false, "ignored")
	flag.Parse()

	config := must(clientcmd.BuildConfigFromFlags("", *kubeconfig))
	config.QPS = -1
	f.jobs = must(versioned.NewForConfig(config))
	config.ContentType = runtime.ContentTypeProtobuf
	f.kube = must(kubernetes.NewForConfig(config))
	f.readGPUs(ctx)

	submitted, changed := make(chan *v1alpha1.GPUJob, backlog), make(chan *corev1.Pod, backlog)
	jobs := externalversions.NewSharedInformerFactory(f.jobs, 0).GPUJob().V1alpha1().GPUJobs().Informer()
	pods := informers.NewSharedInformerFactory(f.kube, 0).Core().V1().Pods().Informer()
	must(jobs.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(job any) { submitted <- job.(*v1alpha1.GPUJob) }}))
	must(pods.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, pod any) { changed <- pod.(*corev1.Pod) }}))
	go jobs.RunWithContext(ctx)
	go pods.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), jobs.HasSynced, pods.HasSynced)
	log.Print("Controller is ready")

	for range starters {
		go func() {
			for job := range submitted {
				f.start(ctx, job)
			}
		}()
	}
	for pod := range changed {
		f.report(ctx, pod)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func (f *floor) readGPUs(ctx context.Context) {
	for _, slice := range must(f.kube.ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{})).Items {
		node := *slice.Spec.NodeName
		for _, d := range inventory.Decode(node, []*resourcev1.ResourceSlice{&slice}) {
			f.gpus = append(f.gpus, worker.Placement{Workers: 1, Node: node, Devices: []v1alpha1.Device{{UUID: d.UUID, Index: int32(d.Index)}}})
		}
	}
}

func (f *floor) start(ctx context.Context, job *v1alpha1.GPUJob) {
	place := f.gpus[int(f.taken.Add(1))%len(f.gpus)]
	pod := worker.Pod(job, 1, 0)
	worker.Place(pod, place, false)
	f.jobOfPod.Store(pod.Name, job)
	if f.lean {
		pod.Spec.Volumes, pod.Spec.Containers[0].VolumeMounts, pod.Spec.Containers[0].Env = nil, nil, nil
	}
	pods, claims := f.kube.CoreV1().Pods(job.Namespace), f.kube.ResourceV1().ResourceClaims(job.Namespace)
	pod = must(pods.Create(ctx, pod, metav1.CreateOptions{}))
	claim := must(claims.Create(ctx, worker.Claim(job, pod, 1, 0), metav1.CreateOptions{}))
	claim.ManagedFields, claim.Status = nil, worker.Allocation(pod, place.Node, place.Devices)
	must(claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{}))
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: place.Node}}
	must(binding, pods.Bind(ctx, binding, metav1.CreateOptions{}))
	f.lastBind.Store(time.Now().UnixNano())
}

func (f *floor) report(ctx context.Context, pod *corev1.Pod) {
	if pod.Status.Phase == corev1.PodPending {
		return
	}
	for time.Since(time.Unix(0, f.lastBind.Load())) < time.Second {
		time.Sleep(100 * time.Millisecond)
	}
	latest, _ := f.jobOfPod.Load(pod.Name)
	job := latest.(*v1alpha1.GPUJob).DeepCopy()
	job.Status.Phase = v1alpha1.Phase(pod.Status.Phase)
	f.jobOfPod.Store(pod.Name, must(f.jobs.GPUJobV1alpha1().GPUJobs(pod.Namespace).UpdateStatus(ctx, job, metav1.UpdateOptions{})))
}
