package integration

import (
	"context"
	"io"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/test/localcluster"
)

// onOwnCluster is like alone, on another control plane that stands in for the shared one until the test ends.
func onOwnCluster(t *testing.T, options localcluster.Options) *world {
	t.Helper()
	binary, err := cluster.Build(t.Context(), "gpujob-controller", race)
	must(t, err, stopSharedController())
	options.Progress = io.Discard
	own, err := localcluster.Start(t.Context(), options)
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	sharedCluster, sharedRecorded := cluster, recorded
	t.Cleanup(func() {
		cancel()
		cluster, recorded = sharedCluster, sharedRecorded
		must(t, own.Stop())
	})
	cluster = own
	recorded, err = watchCluster(ctx)
	must(t, err)
	w := newWorld(t)
	w.startController(localcluster.ControllerOptions{Binary: binary})
	return w
}

func TestWithDRAExtendedResourcePlainPodsGetTheOtherGPUsOfASharedAgent(t *testing.T) {
	w := onOwnCluster(t, localcluster.Options{FeatureGates: "DRAExtendedResource=true"})
	class, err := cluster.Kube.ResourceV1().DeviceClasses().Patch(w.ctx, inventory.Driver, types.MergePatchType,
		[]byte(`{"spec":{"extendedResourceName":"nvidia.com/gpu"}}`), metav1.PatchOptions{})
	w.must(err)
	w.expect(class.Spec.ExtendedResourceName != nil, "the API server dropped the name")
	node, exclusive := w.node("shared", "dgx-h100:4", ofKind(inventory.SharedAgent)), w.node("exclusive", "dgx-a100:1")

	first := w.submit("first", 2, on(node))
	first.expectExactGPUs(first.awaitCurrent(), 2, 1)
	plain := w.runPod("plain", w.asksFor(inventory.Counted, 2))
	given := cluster.Kubelet.Devices(w.ns, plain.name)
	w.expect(len(given) == 2, "the plain pod was given %v", given)
	// Only the exclusive node has a free GPU.
	refused := w.submitPod("refused", w.asksFor(inventory.Counted, 1))
	refused.awaitRefused()
	w.deletePod(refused.name, metav1.DeleteOptions{})
	w.submit("exclusive", 1).expectOn(exclusive)

	// The plain pod's GPUs count once, though it has both a request and a claim.
	second := w.submit("second", 2)
	second.awaitUntried(scheduler.ReasonInsufficientGPUs, "2 are held by pods that are not GPUJobs")
	first.exit(0, exit{})
	second.expectFirstAttemptOn(node)
	third := w.submit("third", 2)
	third.awaitQueued()
	claim := recorded.pod(w.ns, plain.name).Status.ExtendedResourceClaimStatus.ResourceClaimName
	plain.finish()
	// Kubernetes 1.34 frees such a claim only when its pod is deleted.
	w.consistently("no worker is made while the finished pod's claim is allocated", func() bool {
		made := len(recorded.podsEver(third.uid)) > 0
		now, err := cluster.Kube.ResourceV1().ResourceClaims(w.ns).Get(w.ctx, claim, metav1.GetOptions{})
		return !made || apierrors.IsNotFound(err) || err == nil && now.Status.Allocation == nil
	})
	w.deletePod(plain.name, metav1.DeleteOptions{})
	third.expectFirstAttemptOn(node)

	// A counted node serves its workers from the device plugin, although the class has taken the name.
	counted := w.node("counted", "dgx-h100:2", ofKind(inventory.Counted))
	last := w.submit("last", 2)
	last.expectFirstAttemptOn(counted)
	last.expectExactGPUs(last.status(), 2, 1)
}
