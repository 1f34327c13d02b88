//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// labelGPUs tells a podTracker how many GPUs a pod has, however it asks for them.
const labelGPUs = "gpus"

// podTracker sees every change to a namespace's pods in order, so no overfilled node or rejected pod is too brief for it.
type podTracker struct {
	t  *testing.T
	mu sync.Mutex
	// holding has the pods that are bound and have not ended.
	holding   map[types.UID]*corev1.Pod
	succeeded map[types.UID]bool
	faults    []error
	podProgress
}

type podProgress struct {
	// others counts the pods that succeeded and are no workers.
	others int
	// ended is when a pod last succeeded.
	ended time.Time
	// peak is the most GPUs held at once, by node.
	peak map[string]int
}

func trackPods(t *testing.T, namespace string) *podTracker {
	p := &podTracker{t: t, holding: map[types.UID]*corev1.Pod{}, succeeded: map[types.UID]bool{}}
	p.peak, p.ended = map[string]int{}, time.Now()
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType:    &corev1.Pod{},
		ListerWatcher: cache.NewListWatchFromClient(kube.CoreV1().RESTClient(), "pods", namespace, fields.Everything()),
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { p.see(obj, false) },
			UpdateFunc: func(_, obj any) { p.see(obj, false) },
			DeleteFunc: func(obj any) { p.see(obj, true) },
		},
	})
	go informer.RunWithContext(t.Context())
	return p
}

func (p *podTracker) see(obj any, deleted bool) {
	if missed, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		obj = missed.Obj
	}
	pod := obj.(*corev1.Pod)
	p.mu.Lock()
	defer p.mu.Unlock()
	_, worker := pod.Labels[v1alpha1.LabelJobUID]
	delete(p.holding, pod.UID)
	switch node, status := pod.Spec.NodeName, pod.Status; {
	case status.Phase == corev1.PodSucceeded:
		if !p.succeeded[pod.UID] && !worker {
			p.others++
		}
		p.succeeded[pod.UID], p.ended = true, time.Now()
	case status.Phase == corev1.PodFailed:
		// A worker that is deleted before it starts fails with no reason. The kubelet gives one when it rejects a pod.
		if !worker || status.Reason != "" {
			p.faults = append(p.faults, fmt.Errorf("%s failed on %s: %s %s", pod.Name, node, status.Reason, status.Message))
		}
	case deleted && !worker:
		p.faults = append(p.faults, fmt.Errorf("%s was deleted before it had finished", pod.Name))
	case !deleted && node != "":
		p.holding[pod.UID] = pod
		p.count(node)
	}
}

func (p *podTracker) count(node string) {
	total, names := 0, []string{}
	for _, pod := range p.holding {
		if pod.Spec.NodeName != node {
			continue
		}
		gpus, err := strconv.Atoi(pod.Labels[labelGPUs])
		if err != nil {
			p.faults = append(p.faults, fmt.Errorf("the label %s of %s: %w", labelGPUs, pod.Name, err))
		}
		total, names = total+gpus, append(names, pod.Name)
	}
	if p.peak[node] = max(p.peak[node], total); total > gpusPerNode {
		p.faults = append(p.faults, fmt.Errorf("the pods %v have %d GPUs on %s", names, total, node))
	}
}

// check fails the test if a node was overfilled, or a pod failed.
func (p *podTracker) check() podProgress {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	must(p.t, errors.Join(p.faults...))
	return podProgress{others: p.others, ended: p.ended, peak: maps.Clone(p.peak)}
}
