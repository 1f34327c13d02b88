package convert

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
)

// gpuContainer returns the container that asks for GPUs and how many, or the first and 0.
func gpuContainer(pod *corev1.PodSpec) (index int, count int32, err error) {
	if len(pod.Containers) == 0 {
		return 0, 0, errors.New("the pod has no containers")
	}
	for i, c := range pod.Containers {
		request, requested := c.Resources.Requests[inventory.NVIDIAResource]
		asked, limited := c.Resources.Limits[inventory.NVIDIAResource]
		if !limited {
			asked = request
		}
		n := asked.Value()
		switch {
		case requested && !request.Equal(asked):
			return 0, 0, fmt.Errorf("container %s requests %s GPUs and is limited to %s: make them equal", c.Name, &request, &asked)
		case n == 0:
		case n < 0 || n > 32 || asked.MilliValue() != n*1000:
			return 0, 0, fmt.Errorf("container %s asks for %s GPUs, and a worker has 1 to 32 whole ones", c.Name, &asked)
		case count > 0:
			return 0, 0, fmt.Errorf("containers %s and %s both ask for GPUs, and a GPUJob gives them to one", pod.Containers[index].Name, c.Name)
		default:
			index, count = i, int32(n)
		}
	}
	return index, count, nil
}

// adoptTemplate moves the GPU count from the template to the spec, and drops
// what gpujob would ignore.
func (c *conversion) adoptTemplate() error {
	spec, template := &c.job.Spec, &c.job.Spec.Template
	pod := &template.Spec
	template.ObjectMeta = metav1.ObjectMeta{
		Labels: c.usersOwn("pod label", template.Labels), Annotations: c.usersOwn("pod annotation", template.Annotations),
	}
	index, count, err := gpuContainer(pod)
	if err != nil {
		return err
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, name := range slices.Concat(slices.Sorted(maps.Keys(container.Resources.Limits)), slices.Sorted(maps.Keys(container.Resources.Requests))) {
			if strings.HasPrefix(string(name), "nvidia.com/") && name != inventory.NVIDIAResource || name == "amd.com/gpu" {
				return fmt.Errorf("container %s asks for %s, and gpujob has only whole NVIDIA GPUs: remove it and pass --gpus", container.Name, name)
			}
		}
	}
	switch spec.GPUs = count; {
	case c.GPUs > 0:
		spec.GPUs = c.GPUs
	case count == 0:
		return fmt.Errorf("no container asks for %s: say how many GPUs each worker gets with --gpus", inventory.NVIDIAResource)
	}

	resources := &pod.Containers[index].Resources
	delete(resources.Requests, inventory.NVIDIAResource)
	if index == 0 {
		delete(resources.Limits, inventory.NVIDIAResource)
	} else { // the request is what marks a container other than the first
		if resources.Limits == nil {
			resources.Limits = corev1.ResourceList{}
		}
		resources.Limits[inventory.NVIDIAResource] = *resource.NewQuantity(int64(spec.GPUs), resource.DecimalSI)
	}

	pod.RestartPolicy = ""
	if name := pod.SchedulerName; name != "" && name != corev1.DefaultSchedulerName {
		c.note("not carried over: schedulerName %s; gpujob places its own workers", name)
	}
	pod.SchedulerName = ""
	if spec.Workers > 1 && (pod.Subdomain != "" || pod.Hostname != "") {
		c.note("not carried over: hostname and subdomain; workers find rank 0 at $MASTER_ADDR, so replace any fixed address")
		pod.Subdomain, pod.Hostname = "", ""
	}
	if len(pod.ResourceClaims) > 0 {
		c.note("the pod's own resourceClaims are kept: remove any that ask for GPUs")
	}
	return nil
}
