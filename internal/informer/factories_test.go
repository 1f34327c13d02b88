package informer

import (
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	jobsfake "github.com/gpujob/gpujob/pkg/generated/clientset/versioned/fake"
)

func TestFactoriesHandOutOurs(t *testing.T) {
	core, jobs := NewFactories(fake.NewSimpleClientset(), jobsfake.NewSimpleClientset(), Config{})
	v1 := core.Core().V1()
	for resource, handed := range map[string]cache.SharedIndexInformer{
		"gpujobs":                jobs.GPUJob().V1alpha1().GPUJobs().Informer(),
		"gpuquotas":              jobs.GPUJob().V1alpha1().GPUQuotas().Informer(),
		"pods":                   v1.Pods().Informer(),
		"nodes":                  v1.Nodes().Informer(),
		"namespaces":             v1.Namespaces().Informer(),
		"resourcequotas":         v1.ResourceQuotas().Informer(),
		"persistentvolumes":      v1.PersistentVolumes().Informer(),
		"persistentvolumeclaims": v1.PersistentVolumeClaims().Informer(),
		"services":               v1.Services().Informer(),
		"events":                 v1.Events().Informer(),
		"resourceclaims":         core.Resource().V1().ResourceClaims().Informer(),
		"resourceslices":         core.Resource().V1().ResourceSlices().Informer(),
		"priorityclasses":        core.Scheduling().V1().PriorityClasses().Informer(),
	} {
		// Informer() wraps what was registered; its controller shows which informer that is.
		if ours, ok := handed.GetController().(readOnlyController); !ok || ours.options.Resource != resource {
			t.Errorf("the informer for %s is %q", resource, handed.HasSyncedChecker().Name())
		}
	}
}

func TestListersReadTrimmedObjectsFromOneFilteredListEach(t *testing.T) {
	object := metav1.ObjectMeta{Namespace: "ns", Name: "a", ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "kubectl"}}}
	kube := fake.NewSimpleClientset(&corev1.Pod{ObjectMeta: object, Spec: corev1.PodSpec{Hostname: "dropped"}})
	var mu sync.Mutex
	var listed []string
	core, jobs := NewFactories(kube, jobsfake.NewSimpleClientset(&v1alpha1.GPUJob{ObjectMeta: object}), Config{
		Trim: func(obj runtime.Object) runtime.Object {
			if pod, ok := obj.(*corev1.Pod); ok {
				pod.Spec.Hostname = ""
			}
			return obj
		},
		OnList: func(resource string) {
			mu.Lock()
			defer mu.Unlock()
			listed = append(listed, resource)
		},
	})
	stop := t.Context().Done()
	core.Start(stop)
	jobs.Start(stop)
	t.Cleanup(core.Shutdown)
	t.Cleanup(jobs.Shutdown)
	core.WaitForCacheSync(stop)
	jobs.WaitForCacheSync(stop)

	pods, err := core.Core().V1().Pods().Lister().Pods("ns").List(labels.Everything())
	must(t, err)
	if len(pods) != 1 || pods[0].ManagedFields != nil || pods[0].Spec.Hostname != "" {
		t.Errorf("pods: %v", pods)
	}
	job, err := jobs.GPUJob().V1alpha1().GPUJobs().Lister().GPUJobs("ns").Get("a")
	must(t, err)
	if job.ManagedFields != nil {
		t.Errorf("the job kept %v", job.ManagedFields)
	}

	mu.Lock()
	defer mu.Unlock()
	if slices.Sort(listed); len(listed) != 15 || len(slices.Compact(listed)) != 15 {
		t.Errorf("listed %v", listed)
	}
	want := map[string]string{"services": v1alpha1.LabelJobUID, "events": setUpEvents}
	for _, action := range kube.Actions() {
		if list, ok := action.(clienttesting.ListActionImpl); ok {
			if got := list.ListOptions.LabelSelector + list.ListOptions.FieldSelector; got != want[list.Resource.Resource] {
				t.Errorf("%s were listed with the selector %q", list.Resource.Resource, got)
			}
		}
	}
}
