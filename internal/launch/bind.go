package launch

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
)

// Commit ends a launch that Allocate has completed, and returns its pods to Bind.
// From here on the attempt counts. It can be stopped, but not rolled back.
func (e Exclusive) Commit(l *Launch) []lifecycle.Binding {
	bindings := make([]lifecycle.Binding, len(l.Workers))
	for rank, w := range l.Workers {
		e.Expect(l.Pods[rank], Created)
		e.Expect(l.Claims[rank], Activated)
		bindings[rank] = lifecycle.Binding{Pod: l.Pods[rank], Node: w.Node}
	}
	return bindings
}

// Bind sends pods to their nodes, or lifts their gate so that kube-scheduler does.
// It also returns the server's reason for each pod that it refused.
func (e Exclusive) Bind(ctx context.Context, bindings []lifecycle.Binding) (refused map[types.UID]string, err error) {
	errs := make([]error, len(bindings))
	err = e.slowStart(len(bindings), func(i int) error {
		pod := bindings[i].Pod
		if podset.Gated(pod) {
			errs[i] = e.Client.LiftGate(ctx, pod)
		} else {
			errs[i] = e.Client.BindPod(ctx, pod, bindings[i].Node)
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
	return refused, err
}
