package launch

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
)

// Commit ends a launch that Allocate has completed. From here on the attempt counts: it can be stopped,
// but not rolled back. It returns the pods to Bind now. On shared nodes, or with workers that have no GPUs, that
// waits for the job's status, which is all that records their room until kube-scheduler has bound them.
func (e Launcher) Commit(l *Launch) (bindings []lifecycle.Binding) {
	for rank, w := range l.Workers {
		e.Expect(l.Pods[rank], Created)
		if claim := l.Claims[rank]; claim != nil && l.Kind.Shared() {
			e.Expect(claim, Created)
		} else if claim != nil {
			e.Expect(claim, Activated)
		}
		if !l.needsStatusBeforeBind {
			bindings = append(bindings, lifecycle.Binding{Pod: l.Pods[rank], Node: w.Node})
		}
	}
	return bindings
}

// Bind sends pods to their nodes, or lifts their gate so that kube-scheduler does.
// It also returns the server's reason for each pod that it refused.
func (e Launcher) Bind(ctx context.Context, bindings []lifecycle.Binding) (refused map[types.UID]string, err error) {
	errs := make([]error, len(bindings))
	err = e.slowStart(len(bindings), func(i int) error {
		pod := bindings[i].Pod
		if podset.Gated(pod) {
			errs[i] = e.Client.LiftGate(ctx, pod)
		} else {
			errs[i] = e.Client.BindPod(ctx, pod, bindings[i].Node)
		}
		if apiclient.IsGone(errs[i]) && podset.Gated(pod) {
			return errs[i] // Its gate may be left, and rank 0 must be first. The pod's change queues the job.
		}
		if errs[i] == nil || apiclient.IsGone(errs[i]) {
			e.Expect(pod, Activated) // Or it was deleted, or an earlier try bound it.
		}
		return apiclient.UnlessGone(errs[i], "binding pod", pod.Name)
	})
	refused = map[types.UID]string{}
	for i, err := range errs {
		if apiclient.IsRefused(err) && !apiclient.IsGone(err) {
			refused[bindings[i].Pod.UID] = err.Error()
		}
	}
	if apiclient.IsGone(err) {
		err = nil
	}
	return refused, err
}

// LiftBarrier lets the containers of a gang start.
func (e Launcher) LiftBarrier(ctx context.Context, barrier *corev1.ConfigMap) error {
	if err := e.Client.CreateConfigMap(ctx, barrier); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating the ConfigMap %s: %w", barrier.Name, err)
	}
	return nil
}
