package cli

import (
	"fmt"
	"testing"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// addShared gives the user a node of eight H100s, until the test ends.
func (u *user) addShared(kind inventory.Kind, labels map[string]string) *localcluster.Node {
	u.t.Helper()
	labels["pool"] = u.pool
	node, err := cluster.Kubelet.AddNode(u.t.Context(), localcluster.NodeSpec{Name: fmt.Sprint(u.pool, "-", len(u.nodes)), Machine: "dgx-h100", Kind: kind, Labels: labels})
	must(u.t, err)
	u.nodes = append(u.nodes, node)
	return node
}

// runServer starts a pod that always restarts, and asks for GPUs as users do on such nodes.
func (u *user) runServer(kind inventory.Kind, gpus int) {
	u.t.Helper()
	resources, claims := fmt.Sprintf("{limits: {nvidia.com/gpu: %d}}", gpus), "[]"
	if kind != inventory.Counted {
		resources, claims = "{claims: [{name: gpus}]}", "[{name: gpus, resourceClaimName: server}]"
		u.kubectl(fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: server},
  spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: %s, count: %d}}]}}}`, kind.Driver(), gpus), "apply", "-f-")
	}
	u.kubectl(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: server},
  spec: {nodeSelector: {pool: %s}, resourceClaims: %s, containers: [{name: main, image: server, resources: %s}]}}`, u.pool, claims, resources), "apply", "-f-")
	u.kubectl("", "wait", "pod/server", "--for=jsonpath={.status.phase}=Running", "--timeout="+patience.String())
}

func TestCommandsCountOtherPodsOnSharedNodes(t *testing.T) {
	t.Parallel()
	for _, kind := range []inventory.Kind{inventory.Counted, inventory.SharedAgent, inventory.SharedNVIDIA} {
		t.Run(string(kind.Name()), func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			node := u.addShared(kind, map[string]string{}).Name
			other, reader, admin := u.neighbour(), u.withInventory(), u.admin()
			other.runServer(kind, 3)
			reader.soon("gpus "+node, "5 of 8 free").hides("server")
			u.ok("run mine --gpus 2 -- train")
			u.reaches("mine", v1alpha1.PhaseRunning)

			u.ok("list").shows("^mine Running 2/2")
			u.ok("usage mine -o json").shows(`"gpusHeld": 2`)
			u.ok("gpus").shows("held " + u.namespace + "/mine")
			reader.soon("gpus "+node, "3 of 8 free", "held "+u.namespace+"/mine").hides("server")
			admin.ok("gpus " + node).shows("held .*" + other.namespace + "/server")
			admin.ok("gpus -o json " + node).shows(`"kind": "` + string(kind.Name()))

			u.ok("run big --gpus 6 -- train")
			u.soon("why big", "HeldByOtherPods", "3 are held by pods that are not GPUJobs").hides("server")
			reader.ok("why big").shows("has 3 of the 6 GPUs free, and 3 are held by pods that are not GPUJobs", "scale them down").hides("server")
			admin.ok("why big").shows("In the way:", other.namespace+"/server")
			u.ok("resize big --gpus 3")
			u.reaches("big", v1alpha1.PhaseRunning)

			if kind == inventory.Counted {
				admin.fails("gpus cordon " + node + " 0").shows("agent")
			}
		})
	}
}

// This test runs alone, because doctor looks at every node.
func TestDoctorChecksSharedNodes(t *testing.T) {
	u := newUser(t)
	admin := u.admin()
	u.addShared(inventory.Counted, map[string]string{})
	admin.kubectl("", "create", "quota", "gpus", "--hard="+inventory.QuotaKey+"=4")
	admin.start("doctor").shows("^ok Nodes 1 counted; exact GPUs, nvlink and moving off one bad card need the agent",
		"^warning Quotas .* counted nodes, which are unlimited, in "+u.namespace+"/gpus", "Fix: add the key requests.nvidia.com/gpu").exits(0)

	sliced := u.addShared(inventory.Counted, map[string]string{"nvidia.com/gpu.replicas": "4"})
	scaled := u.addShared(inventory.SharedAgent, map[string]string{"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"})
	admin.fails("doctor").shows("time-sliced.*"+sliced.Name, "^warning Autoscaler .*unready.*"+scaled.Name, "^ok DeviceClasses .*need a claim")

	admin.kubectl("", "patch", "deviceclass", inventory.Driver, "--type=merge", `--patch={"spec":{"selectors":null}}`)
	admin.fails("doctor").shows("^problem DeviceClasses .*exclusive nodes too")
	admin.kubectl("", "delete", "deviceclass", inventory.Driver)
	admin.fails("doctor").shows("^problem DeviceClasses there is no DeviceClass " + inventory.Driver)

	must(t, cluster.Install(t.Context()))
	admin.kubectl("", "delete", "quota", "gpus")
	for _, node := range u.nodes {
		must(t, node.Remove(t.Context()))
	}
}
