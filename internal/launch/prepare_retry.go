package launch

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/backoff"
	"github.com/gpujob/gpujob/internal/lifecycle"
)

// AnnotationPrepareRetry is changed to make the kubelet prepare a pod's GPUs again.
// After a failure it waits over a minute, but any change to the pod makes it try at once. The name is that of the first release.
const AnnotationPrepareRetry = "gpujob.dev/nudge"

type PrepareRetries map[types.UID]prepareRetry

type prepareRetry struct {
	count int
	next  time.Time
}

func (e Launcher) RetryPrepare(ctx context.Context, pods []*corev1.Pod, earlier PrepareRetries, timer *lifecycle.Timer) (PrepareRetries, error) {
	retries := PrepareRetries{}
	var due []*corev1.Pod
	for _, pod := range pods {
		r := earlier[pod.UID]
		if !r.next.After(timer.Now) {
			r.count++
			r.next, due = timer.Now.Add(backoff.Delay(500*time.Millisecond, r.count, 5*time.Second)), append(due, pod)
		}
		retries[pod.UID] = r
		timer.WaitsFor(r.next)
	}
	return retries, e.slowStart(len(due), func(i int) error {
		err := e.Client.AnnotatePod(ctx, due[i], AnnotationPrepareRetry, timer.Now.UTC().Format(time.RFC3339Nano))
		return apiclient.UnlessGone(err, "annotating pod", due[i].Name)
	})
}
