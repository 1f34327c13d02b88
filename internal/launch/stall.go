package launch

import (
	"context"
	"errors"
	"sync"

	"k8s.io/utils/clock"

	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

var errEnough = errors.New("no more logs are needed")

// CheckForStall reads the logs of a check, in batches that double, until it has seen enough.
func (e Launcher) CheckForStall(ctx context.Context, check *lifecycle.StallCheck, clock clock.PassiveClock) {
	var mu sync.Mutex
	_ = e.slowStart(len(check.Pods), func(i int) error {
		pod := check.Pods[i]
		lastLine, err := e.Client.LastLineTime(ctx, pod, pod.Annotations[v1alpha1.AnnotationGPUContainer])
		mu.Lock()
		defer mu.Unlock()
		if check.Add(pod, lastLine, err, clock.Now()) {
			return errEnough
		}
		return nil
	})
}
