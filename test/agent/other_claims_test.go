package agent_test

// Claims as kube-scheduler allocates them, for pods that are not workers.

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	dra "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/gpujob/gpujob/internal/inventory"
)

// otherClaim gives the first card to the first request, and so on. A request named a/b is the subrequest b of a.
func (n *node) otherClaim(meta metav1.ObjectMeta, admin bool, pods []string, requests ...string) *dra.Claim {
	meta.GenerateName = "other-"
	claim, allocation := &resourcev1.ResourceClaim{ObjectMeta: meta}, &resourcev1.AllocationResult{}
	var adminAccess *bool
	if admin {
		adminAccess = &admin
	}
	for i, name := range requests {
		request := resourcev1.DeviceRequest{Name: name, Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: inventory.Driver, AdminAccess: adminAccess}}
		if main, sub, ok := strings.Cut(name, "/"); ok {
			request = resourcev1.DeviceRequest{Name: main, FirstAvailable: []resourcev1.DeviceSubRequest{{Name: sub, DeviceClassName: inventory.Driver}}}
		}
		claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, request)
		allocation.Devices.Results = append(allocation.Devices.Results, resourcev1.DeviceRequestAllocationResult{
			Request: name, Driver: inventory.Driver, Pool: n.name, Device: inventory.DeviceName(n.cards[i].UUID), AdminAccess: adminAccess,
		})
	}
	claims := cluster.Kube.ResourceV1().ResourceClaims(meta.Namespace)
	claim, err := claims.Create(n.t.Context(), claim, metav1.CreateOptions{})
	must(n.t, err)
	claim.Status.Allocation = allocation
	for _, pod := range pods {
		claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod, UID: types.UID(pod)})
	}
	_, err = claims.UpdateStatus(n.t.Context(), claim, metav1.UpdateOptions{})
	must(n.t, err)
	return &dra.Claim{Namespace: claim.Namespace, Name: claim.Name, Uid: string(claim.UID)}
}

func TestEachRequestOfAClaimGivesItsContainerItsOwnGPU(t *testing.T) {
	for name, c := range map[string]struct {
		annotations map[string]string
		requests    []string
	}{
		"written by a user": {nil, []string{"server", "helper/any"}},
		"made for nvidia.com/gpu": {map[string]string{resourcev1.ExtendedResourceClaimAnnotation: "true"},
			[]string{"container-0-request-0", "container-1-request-0"}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, "dgx-h100:4").startShared()
			claim := n.otherClaim(metav1.ObjectMeta{Namespace: "default", Annotations: c.annotations}, false, []string{"web"}, c.requests...)
			var devices []*dra.Device
			must(t, n.call(func(plugin dra.DRAPluginClient) (string, error) {
				response, err := plugin.NodePrepareResources(t.Context(), &dra.NodePrepareResourcesRequest{Claims: []*dra.Claim{claim}})
				devices = response.GetClaims()[claim.Uid].GetDevices()
				return response.GetClaims()[claim.Uid].GetError(), err
			}))
			for i, file := range []string{"nvidia2", "nvidia3"} {
				request, _, _ := strings.Cut(c.requests[i], "/")
				var ids []string
				for _, device := range devices {
					if slices.Contains(device.RequestNames, request) {
						ids = append(ids, device.CdiDeviceIds...)
					}
				}
				n.expectContainer(ids, n.cards[0].UUID+","+n.cards[1].UUID, file)
			}
			n.awaitPage("/metrics", `job_name="",job_namespace="default"`, `pod="web"`)
			n.refuses(n.claim(1), "still prepared")
		})
	}
}

func TestAClaimOfSeveralPodsKeepsItsGPUWhileAnyHasAProcess(t *testing.T) {
	n := newNode(t, "dgx-h100:1").startShared()
	claim := n.otherClaim(metav1.ObjectMeta{Namespace: "default"}, false, []string{"first", "second"}, "gpu")
	for range 2 {
		n.expectContainer(n.mustPrepare(claim), n.cards[0].UUID, "nvidia2")
	}
	count := filepath.Join(n.cfg.CgroupDir, "podsecond/pids.current")
	must(t, os.MkdirAll(filepath.Dir(count), 0o755), os.WriteFile(count, []byte("1\n"), 0o600))
	n.unprepare(claim)
	next := n.claim(0)
	n.refuses(next, "still prepared")
	must(t, os.WriteFile(count, []byte("0\n"), 0o600))
	n.mustPrepare(next)
}

func TestAdminAccessIsRefusedAndHoldsNothing(t *testing.T) {
	n := newNode(t, "dgx-h100:1").startShared()
	must(t, cluster.CreateNamespace(t.Context(), n.name, map[string]string{resourcev1.DRAAdminNamespaceLabelKey: "true"}))
	monitor := n.otherClaim(metav1.ObjectMeta{Namespace: n.name}, true, []string{"monitor"}, "all")
	n.refuses(monitor, "adminAccess")
	n.mustPrepare(n.claim(0))
	n.unprepare(monitor)
	n.refuses(n.claim(0), "still prepared")
}
