package podset

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// This file has what differs for a worker whose GPUs kube-scheduler allocates.

var reservedToleration = corev1.Toleration{Key: v1alpha1.TaintReserved, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}

// PodOn is Pod for a node of the given kind.
func PodOn(kind inventory.Kind, job *v1alpha1.GPUJob, attempt, rank int32) *corev1.Pod {
	pod := Pod(job, attempt, rank)
	gpus := SetOf(job, rank).GPUs
	if kind.Shared() || gpus == 0 {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, reservedToleration)
	}
	if kind == inventory.Counted && gpus > 0 {
		askDevicePlugin(pod, gpus)
	}
	return pod
}

// askDevicePlugin swaps the worker's claim for nvidia.com/gpu. Containers that
// run at the same time cannot share those, so a sidecar that asked for them gets none.
func askDevicePlugin(pod *corev1.Pod, gpus int32) {
	spec, main := &pod.Spec, GPUContainerOf(pod)
	spec.ResourceClaims = slices.DeleteFunc(spec.ResourceClaims, func(c corev1.PodResourceClaim) bool { return c.Name == claimInPod })
	for i, c := range Containers(spec) {
		runsAlone := i < len(spec.InitContainers) && c.RestartPolicy == nil
		if c.Name == main || runsAlone && usesWorkersClaim(c) {
			count := corev1.ResourceList{inventory.NVIDIAResource: *resource.NewQuantity(int64(gpus), resource.DecimalSI)}
			c.Resources.Limits, c.Resources.Requests = merged(c.Resources.Limits, count), merged(c.Resources.Requests, count)
			// The device plugin hands the GPUs over in this variable, and the pod's own would win.
			c.Env = withoutVariable(c.Env, visibleDevices)
		}
		c.Resources.Claims = slices.DeleteFunc(c.Resources.Claims, func(claim corev1.ResourceClaim) bool { return claim.Name == claimInPod })
	}
}

// SelectingClaim is Claim for a shared DRA node. kube-scheduler can allocate it only the chosen GPUs, and adds the finalizer then.
func SelectingClaim(kind inventory.Kind, job *v1alpha1.GPUJob, pod *corev1.Pod, attempt, rank int32, devices []v1alpha1.Device) *resourcev1.ResourceClaim {
	uuids := make([]string, len(devices))
	for i, d := range devices {
		uuids[i] = strconv.Quote(d.UUID)
	}
	claim := Claim(job, pod, attempt, rank)
	request := claim.Spec.Devices.Requests[0].Exactly
	claim.Finalizers, request.DeviceClassName = nil, kind.Driver()
	request.Selectors = []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{
		Expression: fmt.Sprintf(`device.attributes[%q].?uuid.orValue("") in [%s]`, kind.Driver(), strings.Join(uuids, ", ")),
	}}}
	return claim
}

// ForExclusiveNode reports whether a claim is like those of Claim, which gpujob allocates and may take back.
func ForExclusiveNode(claim *resourcev1.ResourceClaim) bool {
	return claim.Labels[v1alpha1.LabelJobUID] != "" && !slices.ContainsFunc(claim.Spec.Devices.Requests, func(r resourcev1.DeviceRequest) bool {
		return r.Exactly == nil || r.Exactly.DeviceClassName != inventory.Driver || len(r.Exactly.Selectors) > 0
	})
}
