package informer

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/generated/clientset/versioned"
	"github.com/gpujob/gpujob/pkg/generated/informers/externalversions"
)

// Config configures all the informers of NewFactories.
type Config struct {
	// Resync is as in Options.
	Resync time.Duration
	// Trim, if set, returns what to store in an object's place. If that is of another type, the resource's lister cannot read it.
	Trim func(runtime.Object) runtime.Object
	// OnList and OnWatch are as in Observer.
	OnList, OnWatch func(resource string)
}

// setUpEvents selects the kubelet's warnings that it cannot prepare a claim or mount a volume.
// A selector cannot name two reasons, so it leaves out the common others.
const setUpEvents = "type=Warning,involvedObject.kind=Pod,reason!=FailedScheduling,reason!=Failed,reason!=BackOff,reason!=Unhealthy,reason!=DeadlineExceeded"

// NewFactories returns the core and the GPUJob informer factory with this
// package's informer registered for every type that the controller reads, so
// that their listers read it. Starting the factories starts all of these.
//
// It makes the factories itself because the first informer registered for a
// type wins, silently, and asking for a lister registers the stock one.
func NewFactories(kube kubernetes.Interface, jobs versioned.Interface, config Config) (informers.SharedInformerFactory, externalversions.SharedInformerFactory) {
	coreFactory := informers.NewSharedInformerFactory(kube, config.Resync)
	register := func(resource string, example runtime.Object, lw cache.ListerWatcher) {
		coreFactory.InformerFor(example, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
			return New(lw, example, config.options(resource))
		})
	}
	const all = metav1.NamespaceAll
	core, dra := kube.CoreV1(), kube.ResourceV1()
	register("pods", &corev1.Pod{}, listWatch(core.Pods(all), filter{}))
	register("nodes", &corev1.Node{}, listWatch(core.Nodes(), filter{}))
	register("namespaces", &corev1.Namespace{}, listWatch(core.Namespaces(), filter{}))
	register("resourcequotas", &corev1.ResourceQuota{}, listWatch(core.ResourceQuotas(all), filter{}))
	register("persistentvolumes", &corev1.PersistentVolume{}, listWatch(core.PersistentVolumes(), filter{}))
	register("persistentvolumeclaims", &corev1.PersistentVolumeClaim{}, listWatch(core.PersistentVolumeClaims(all), filter{}))
	register("services", &corev1.Service{}, listWatch(core.Services(all), filter{labels: v1alpha1.LabelJobUID}))
	register("events", &corev1.Event{}, listWatch(core.Events(all), filter{fields: setUpEvents}))
	register("resourceclaims", &resourcev1.ResourceClaim{}, listWatch(dra.ResourceClaims(all), filter{}))
	register("resourceslices", &resourcev1.ResourceSlice{}, listWatch(dra.ResourceSlices(), filter{}))
	register("priorityclasses", &schedulingv1.PriorityClass{}, listWatch(kube.SchedulingV1().PriorityClasses(), filter{}))
	register("storageclasses", &storagev1.StorageClass{}, listWatch(kube.StorageV1().StorageClasses(), filter{}))
	register("poddisruptionbudgets", &policyv1.PodDisruptionBudget{}, listWatch(kube.PolicyV1().PodDisruptionBudgets(all), filter{}))

	jobFactory := externalversions.NewSharedInformerFactory(jobs, config.Resync)
	jobFactory.InformerFor(&v1alpha1.GPUJob{}, func(versioned.Interface, time.Duration) cache.SharedIndexInformer {
		return New(listWatch(jobs.GPUJobV1alpha1().GPUJobs(all), filter{}), &v1alpha1.GPUJob{}, config.options("gpujobs"))
	})
	jobFactory.InformerFor(&v1alpha1.GPUQuota{}, func(versioned.Interface, time.Duration) cache.SharedIndexInformer {
		return New(listWatch(jobs.GPUJobV1alpha1().GPUQuotas(all), filter{}), &v1alpha1.GPUQuota{}, config.options("gpuquotas"))
	})
	return coreFactory, jobFactory
}

func (c Config) options(resource string) Options {
	return Options{Resource: resource, Resync: c.Resync, Observer: Observer{OnList: c.OnList, OnWatch: c.OnWatch}, Transform: DropManagedFields(c.Trim)}
}

// DropManagedFields comes before trim, which may be nil. Nothing reads managedFields,
// and they can be half of an object. An update that leaves them out keeps the server's.
func DropManagedFields(trim func(runtime.Object) runtime.Object) cache.TransformFunc {
	return func(obj any) (any, error) {
		if m, ok := obj.(metav1.Object); ok {
			m.SetManagedFields(nil)
		}
		if trim == nil {
			return obj, nil
		}
		return trim(obj.(runtime.Object)), nil
	}
}

// filter holds the selectors that the server applies.
type filter struct{ labels, fields string }

type typedClient[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func listWatch[List runtime.Object](client typedClient[List], f filter) cache.ListerWatcher {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, request metav1.ListOptions) (runtime.Object, error) {
			request.LabelSelector, request.FieldSelector = f.labels, f.fields
			return client.List(ctx, request)
		},
		WatchFuncWithContext: func(ctx context.Context, request metav1.ListOptions) (watch.Interface, error) {
			request.LabelSelector, request.FieldSelector = f.labels, f.fields
			return client.Watch(ctx, request)
		},
	}
}
