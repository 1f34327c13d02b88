package launch

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

var (
	noon        = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	errTimeout  = apierrors.NewTimeoutError("slow", 1)
	errQuota    = apierrors.NewForbidden(corev1.Resource("pods"), "p", errors.New("exceeded quota: cpu"))
	errSecurity = apierrors.NewForbidden(corev1.Resource("pods"), "p", errors.New("violates PodSecurity"))
)

func twoWorkers(podsMade int) *Launch {
	l := &Launch{Pods: make([]*corev1.Pod, 2), Claims: make([]*resourcev1.ResourceClaim, 2)}
	for rank := range podsMade {
		l.Pods[rank] = &corev1.Pod{}
	}
	return l
}

func TestWhichErrorsALaunchTriesAgain(t *testing.T) {
	for _, c := range []struct {
		name           string
		err            error
		pods           int
		retry, ownWait bool
	}{
		{name: "no clear answer", err: errTimeout, retry: true},
		{name: "a refusal", err: errSecurity},
		{name: "a name that is taken", err: fmt.Errorf("creating pod p: %w", errNameTaken)},
		{name: "the pods' quota, which the scheduler has counted", err: errQuota, pods: 1, retry: true, ownWait: true},
		{name: "the claims' quota, likewise", err: errQuota, pods: 2, retry: true, ownWait: true},
	} {
		if retry, after := twoWorkers(c.pods).Failed(c.err, noon); retry != c.retry || (after > 0) != c.ownWait {
			t.Errorf("%s: retry is %v, after %v", c.name, retry, after)
		}
	}
}

func TestALaunchIsGivenUpOnlyOnceItGetsNoFurther(t *testing.T) {
	l, now := twoWorkers(0), noon
	fails := func(times int) (retry bool) {
		for range times {
			now = now.Add(time.Minute)
			retry, _ = l.Failed(errTimeout, now)
		}
		return retry
	}
	if !fails(minTries - 1) {
		t.Fatal("it was given up before it had had its tries")
	}
	l.Pods[0] = &corev1.Pod{}
	if !fails(minTries - 1) {
		t.Fatal("it was given up though it had made a pod")
	}
	if fails(1) {
		t.Fatal("it is tried for ever")
	}
}
