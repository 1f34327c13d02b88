package informer

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"weak"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func serverOf(pods int) *server {
	s := newServer()
	for n := range pods {
		s.put(fmt.Sprintf("pod-%04d", n))
	}
	return s
}

func TestEveryListIsAConsistentRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer("a")
		started(t, s, Options{})
		gap(s, func() { s.put("a") })
		expectRequests(t, s, 2, 3)
		lists, _ := s.requests()
		for _, request := range lists {
			if request.ResourceVersion != "" || request.Limit != pageSize {
				t.Errorf("listed at version %q with limit %d", request.ResourceVersion, request.Limit)
			}
		}
	})
}

func TestEachPageIsTransformedAndFreedBeforeTheNextIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pods = 2*pageSize + 1
		s := serverOf(pods)
		for _, pod := range s.pods {
			pod.Spec.Containers = []corev1.Container{{Name: "bulk"}}
		}
		var dropped []weak.Pointer[corev1.Container]
		pages := 0
		s.beforePage = func(metav1.ListOptions) error {
			if len(dropped) != pages*pageSize {
				t.Errorf("%d pods were transformed after %d pages", len(dropped), pages)
			}
			pages++
			runtime.GC()
			for n, container := range dropped {
				if container.Value() != nil {
					t.Errorf("what the transform dropped from pod %d is still in memory", n)
					break
				}
			}
			return nil
		}
		var lists atomic.Int32
		i, _ := started(t, s, Options{
			Observer: Observer{OnList: func(string) { lists.Add(1) }},
			Transform: func(obj any) (any, error) {
				if pod := obj.(*corev1.Pod); pod.Spec.Containers != nil {
					dropped = append(dropped, weak.Make(&pod.Spec.Containers[0]))
					pod.Spec.Containers = nil
				}
				return obj, nil
			},
		})
		if cached := len(i.GetStore().List()); cached != pods || pages != 3 || lists.Load() != 1 {
			t.Errorf("%d pods cached from %d pages in %d lists", cached, pages, lists.Load())
		}
	})
}

func TestListThatExpiresHalfWayStartsOverInPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serverOf(pageSize + 1)
		expired := false
		s.beforePage = func(request metav1.ListOptions) error {
			if request.Limit != pageSize {
				t.Errorf("listed with limit %d", request.Limit)
			}
			if request.Continue != "" && !expired {
				expired = true
				return apierrors.NewResourceExpired("the continue token is too old")
			}
			return nil
		}
		i, _ := started(t, s, Options{})
		settle()
		if cached := len(i.GetStore().List()); cached != pageSize+1 || !expired {
			t.Errorf("%d pods cached; expired is %t", cached, expired)
		}
	})
}

func TestTransformMayReturnAnotherType(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer("listed")
		i := New(s, &corev1.Pod{}, Options{})
		must(t, i.SetTransform(func(obj any) (any, error) {
			if pod, ok := obj.(*corev1.Pod); ok {
				return pod.ObjectMeta.DeepCopy(), nil
			}
			return obj, nil
		}))
		run(t, i)
		s.put("watched")
		synctest.Wait()
		for _, key := range []string{"ns/listed", "ns/watched"} {
			obj, _, _ := i.GetStore().GetByKey(key)
			if _, ok := obj.(*metav1.ObjectMeta); !ok {
				t.Errorf("%s is cached as %T", key, obj)
			}
		}
	})
}
