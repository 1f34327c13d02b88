package controller

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/launch"
	"github.com/gpujob/gpujob/internal/podset"
)

// expectations hold a job back until the cache shows its own writes. They name
// each child instead of counting, because a DeltaFIFO keeps order only for each key.
type expectations struct {
	mu      sync.Mutex
	pending []expectation
	// deleted are the children whose deletion a handler has seen. It may see
	// that before the reply to the write that made them is back.
	deleted sets.Set[types.UID]
	// since is when the last was added, or the server was last asked about them.
	since time.Time
}

type expectation struct {
	namespace, name string
	uid             types.UID
	isClaim         bool
	change          launch.Change
}

func (s *jobSync) expect(child metav1.Object, change launch.Change) {
	_, isClaim := child.(*resourcev1.ResourceClaim)
	e := &s.state.expectations
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pending = append(e.pending, expectation{child.GetNamespace(), child.GetName(), child.GetUID(), isClaim, change})
	e.since = s.clock.Now()
}

// checkExpectations returns zero once the cache shows the job's writes, and until then when to look again.
// A launch that is under way works from the server's replies, and need not wait.
//
// An expectation does not simply expire, or a stalled watch would have the job act on a stale
// cache. When it is overdue the server is asked, because a child can come and go in a gap of the watch.
func (s *jobSync) checkExpectations(ctx context.Context) (retryAt time.Time, err error) {
	if s.state.launch != nil {
		return time.Time{}, nil
	}
	e, now, timeout := &s.state.expectations, s.clock.Now(), s.options.ExpectationsTimeout
	unmet := s.unmetExpectations()
	if len(unmet) == 0 {
		return time.Time{}, nil
	}
	if due := e.since.Add(timeout); now.Before(due) {
		return due, nil
	}

	current := sets.New[expectation]()
	for _, x := range unmet {
		ok, err := x.cacheIsCurrent(ctx, s.client, s.cache)
		if err != nil {
			return now.Add(timeout), fmt.Errorf("asking what became of %s: %w", x.name, err)
		}
		if !ok {
			break
		}
		current.Insert(x)
	}
	if e.since = now; len(e.dropMet(current.Has)) == 0 {
		return time.Time{}, nil
	}
	return now.Add(timeout), nil
}

func (s *jobSync) unmetExpectations() []expectation {
	return s.state.expectations.dropMet(func(x expectation) bool { return x.metBy(x.cached(s.cache)) })
}

func (e *expectations) observeDeletion(uid types.UID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.deleted == nil {
		e.deleted = sets.New[types.UID]()
	}
	e.deleted.Insert(uid)
}

func (e *expectations) dropMet(met func(expectation) bool) []expectation {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pending = slices.DeleteFunc(e.pending, func(x expectation) bool { return e.deleted.Has(x.uid) || met(x) })
	if len(e.pending) == 0 {
		e.pending, e.deleted = nil, nil
	}
	return slices.Clone(e.pending)
}

// metBy takes the child of the expected name, or nil.
func (x expectation) metBy(child metav1.Object) bool {
	if child == nil || child.GetUID() != x.uid {
		return x.change == launch.Deleted || x.change == launch.Stopped
	}
	active, stopped := false, false
	switch child := child.(type) {
	case *corev1.Pod:
		active, stopped = podset.Launched(child), podset.Stopped(child)
	case *resourcev1.ResourceClaim:
		active = child.Status.Allocation != nil
	}
	return x.change == launch.Created || x.change == launch.Activated && active || x.change == launch.Stopped && stopped || podset.Deleting(child)
}

func (x expectation) cached(cache *cluster.Cache) metav1.Object {
	if x.isClaim {
		if claim := cache.Claim(x.namespace, x.name); claim != nil {
			return claim
		}
	} else if pod := cache.Pod(x.namespace, x.name); pod != nil {
		return pod
	}
	return nil
}

func (x expectation) cacheIsCurrent(ctx context.Context, client apiclient.Interface, cache *cluster.Cache) (bool, error) {
	var actual metav1.Object
	var err error
	if x.isClaim {
		actual, err = client.GetClaim(ctx, x.namespace, x.name)
	} else {
		actual, err = client.GetPod(ctx, x.namespace, x.name)
	}
	cached := x.cached(cache)
	if apierrors.IsNotFound(err) {
		return cached == nil, nil
	}
	return err == nil && cached != nil && cached.GetResourceVersion() == actual.GetResourceVersion(), err
}
