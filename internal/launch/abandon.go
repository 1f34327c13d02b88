package launch

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// AbandonClaim gives up a claim on a lost node. It marks the claim's pods first. The mark
// makes their job restart, and keeps the node closed for as long as they may still be running.
func (e Exclusive) AbandonClaim(ctx context.Context, claim *resourcev1.ResourceClaim, now time.Time) error {
	inUse := false
	for _, pod := range e.Cache.PodsOf(claim) {
		if !podset.Live(pod) || pod.Spec.NodeName != podset.NodeOf(claim) {
			continue
		}
		inUse = true
		if err := e.AbandonPod(ctx, pod, now); err != nil {
			return err
		}
	}
	if !inUse {
		return nil
	}
	return e.deleteClaim(ctx, claim)
}

// AbandonPod marks a pod on a lost node as given up.
func (e Exclusive) AbandonPod(ctx context.Context, pod *corev1.Pod, now time.Time) error {
	if podset.Abandoned(pod) {
		return nil
	}
	klog.FromContext(ctx).Info("Giving up a pod on a lost node", "node", pod.Spec.NodeName, "pod", klog.KObj(pod))
	err := e.Client.AddPodCondition(ctx, pod, corev1.PodCondition{
		Type: podset.ConditionAbandoned, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(now),
		Reason: v1alpha1.ReasonNodeLost, Message: "gpujob gave up this pod when its node was lost",
	})
	return apiclient.UnlessGone(err, "marking pod", pod.Name)
}
