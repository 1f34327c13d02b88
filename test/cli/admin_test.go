package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/cli"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// This test runs alone, because doctor looks at every node.
func TestDoctorFindsEachFaultAndGivesItsFix(t *testing.T) {
	u := newUser(t)
	admin := u.admin()
	admin.fails("doctor").shows("^ok Kubernetes", "^ok CRD", "^ok Policies", "Controller .* leads", "^problem Nodes no node is enabled", "Fix: kubectl label node")
	u.ok("doctor").shows("^unknown Policies", "^unknown Controller", "^unknown Nodes", "^ok Your rights")
	u.ok("doctor -n default -o yaml").shows("you may not submit jobs")

	node := newUser(t, "dgx-h100").nodes[0]
	admin.fails("doctor").shows("^problem Agents the agent has no pod on " + node.Name)
	admin.kubectl("", "run", "agent", "-n", "gpujob-system", "--image=gpujob-agent:dev", "--labels=app.kubernetes.io/name=gpujob-agent",
		fmt.Sprintf(`--overrides={"spec":{"nodeName":%q,"serviceAccountName":"gpujob-agent"}}`, node.Name))
	admin.soon("doctor", "^ok Agents ready on 1 node", "^ok GPUs 8 of 8", "^ok GPU managers").exits(0)
	admin.kubectl("", "label", "node", node.Name, v1alpha1.LabelShared+"=yes")
	admin.ok("doctor").shows("^warning Nodes the label gpujob.dev/shared counts only with the value true, and has another on " + node.Name)
	admin.kubectl("", "label", "node", node.Name, v1alpha1.LabelShared+"-")

	// Each policy that is shipped must be one that doctor knows.
	for _, name := range strings.Fields(admin.kubectl("", "get", "validatingadmissionpolicies", "-o=jsonpath={..metadata.name}")) {
		admin.kubectl("", "patch", "validatingadmissionpolicybinding", name, "--type=merge", `--patch={"spec":{"validationActions":["Warn"]}}`)
		admin.fails("doctor").shows("^problem Policies .*"+name, "Fix: install gpujob")
	}
	must(t, cluster.Install(t.Context()))
	admin.kubectl("", "delete", "validatingadmissionpolicy/gpujob-worker-pods", "validatingadmissionpolicybinding/gpujob-worker-claims")
	admin.fails("doctor").shows("^problem Policies .*: gpujob-worker-pods, gpujob-worker-claims$")
	must(t, cluster.Install(t.Context()))
	admin.ok("doctor").shows("^ok Policies")

	// What a sick node shows: the agent's warnings, cards off the fabric or due for a reset, and the Operator's pause.
	slice := admin.kubectl("", "get", "resourceslices", "--field-selector=spec.nodeName="+node.Name, "-o=name")
	admin.kubectl("", "patch", strings.TrimSpace(slice), "--type=json",
		`--patch=[{"op":"add","path":"/spec/devices/0/attributes/warnings","value":{"string":"XIDsUnwatched,CgroupsUnseen,FromANewerAgent"}}]`)
	admin.ok("doctor").shows("^warning Agents .*every XID.* on "+node.Name, "^warning Agents .*cgroups", "Fix: mount", "^warning Agents .*FromANewerAgent")
	must(t, node.SetFault(t.Context(), 3, "no fabric: Fabric Manager has not registered it"), node.SetFault(t.Context(), 4, "reset pending: the driver asks"))
	admin.fails("doctor").shows("^problem GPUs .*802, on "+node.Name+"$", "Fix: start nvidia-fabricmanager", "Fix: kubectl gpujob gpus reset "+node.Name+" 4")
	must(t, node.SetFault(t.Context(), 4, ""))
	admin.kubectl("", "label", "node", node.Name, "nvidia.com/gpu.deploy.dcgm=paused-for-driver-upgrade")
	admin.fails("doctor").shows("^warning GPUs .*GPU Operator is replacing: " + node.Name).hides(v1alpha1.AnnotationDrain)
	admin.kubectl("", "label", "node", node.Name, "nvidia.com/gpu.deploy.dcgm-")

	must(t, node.SetFault(t.Context(), 3, "XID 79"))
	admin.kubectl("", "create", "quota", "old", "--hard=requests.nvidia.com/gpu=4")
	shared, err := cluster.Kubelet.AddNode(t.Context(), localcluster.NodeSpec{
		Name: "shared", Machine: "dgx-a100", DevicePlugin: true, Labels: map[string]string{v1alpha1.LabelEnabled: "true"},
	})
	must(t, err)
	admin.fails("doctor").shows(`GPU 3 \(XID 79\)`, "gpus clear "+node.Name+" 3", "^problem GPU managers .*also offers nvidia.com/gpu: shared",
		"device-plugin=false", "^warning Quotas .*"+u.namespace+"/old")

	// The device plugin stops, and its pod runs on.
	admin.kubectl("", "run", "legacy", "--image=example.com/train", "--override-type=strategic",
		`--overrides={"spec":{"nodeName":"shared","containers":[{"name":"legacy","resources":{"limits":{"nvidia.com/gpu":1}}}]}}`)
	admin.kubectl("", "patch", "node", "shared", "--subresource=status", `--patch={"status":{"allocatable":{"nvidia.com/gpu":"0"}}}`)
	admin.fails("doctor").shows("^problem GPU managers .*still holds nvidia.com/gpu: " + u.namespace + "/legacy on shared").hides("device-plugin=false")
	admin.ok("gpus shared").shows("the node runs a pod that requests nvidia.com/gpu")
	admin.kubectl("", "delete", "pod", "legacy")
	admin.kubectl("", "delete", "pod", "agent", "-n", "gpujob-system")
	must(t, shared.Remove(t.Context()), node.Remove(t.Context()))
}

func TestCardsAreCordonedAndClearedWithoutLosingConcurrentEdits(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	admin, node := u.admin(), u.nodes[0]
	annotation := func(key string) string {
		live, err := cluster.Kube.CoreV1().Nodes().Get(t.Context(), node.Name, metav1.GetOptions{})
		must(t, err)
		return live.Annotations[key]
	}
	u.withInventory().fails("gpus cordon " + node.Name + " 0").shows("is for admins")
	admin.fails("gpus cordon " + node.Name + " 7-8").shows("has no card 8: it has 0-7")
	admin.fails("gpus cordn " + node.Name).shows(`"cordn" is not a node`)

	var commands []*command
	for index := range 6 {
		commands = append(commands, admin.start(fmt.Sprint("gpus cordon ", node.Name, " ", index)))
	}
	for _, c := range commands {
		c.exits(0)
	}
	if got := annotation(v1alpha1.AnnotationCordonGPUs); strings.Count(got, "GPU-") != 6 {
		t.Fatalf("six cards were cordoned, and the node has %q", got)
	}
	u.ok("run train -- train")
	given := u.reaches("train", v1alpha1.PhaseRunning).Status.Workers[0].Devices[0]
	admin.ok("gpus cordon " + strings.ToLower(given.UUID)).shows(fmt.Sprint("GPU ", given.Index, " .* cordoned"))
	u.soon("why train", "GPUCordoned")

	admin.ok("gpus uncordon " + node.Name + " 1-7")
	must(t, node.SetFault(t.Context(), 2, "XID 79\x1b[2J"))
	admin.soon("gpus "+node.Name, `-[.#]x[.#]{5} `, " 0 cordoned$", " 2 unhealthy XID 79$", "held", "5 of 8 free; 2 out of service")
	admin.ok("gpus -o wide " + node.Name).shows(node.Devices()[7].UUID)
	admin.ok("gpus -o json " + node.Name).shows(`"outOfService": 2`)
	for range 2 {
		admin.ok("gpus clear " + node.Name + " 2").shows("cleared")
	}
	if got := annotation(v1alpha1.AnnotationClearFaults); !strings.HasPrefix(got, node.Devices()[2].UUID+"=20") || strings.Contains(got, ",") {
		t.Errorf("the node's clear-faults is %q", got)
	}

	admin.ok("gpus reset "+node.Name+" 2,3").shows("GPU 2 .* is reset once idle", "GPU 3 ")
	first, second, _ := strings.Cut(annotation(v1alpha1.AnnotationResetGPUs), ",")
	if at, ok := strings.CutPrefix(first, node.Devices()[2].UUID+"=20"); !ok || second != node.Devices()[3].UUID+"=20"+at {
		t.Errorf("want both cards with one time, got %q and %q", first, second)
	}
}

func TestKubectlCompletesCommandsAndJobNames(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.ok("run train -- train")
	u.ok("run paused -- train")
	u.ok("suspend paused")
	complete := func(words ...string) string {
		var out screen
		streams := typed(os.Stdin)
		streams.Out, streams.ErrOut = &out, &screen{}
		cli.Main(t.Context(), append([]string{filepath.Join("bin", "kubectl_complete-gpujob")}, words...), streams)
		return out.String()
	}
	for _, c := range [][2]string{
		{complete("resume", "--kubeconfig", u.kubeconfig, ""), "paused\n:4\n"},
		{complete("logs", "--kubeconfig", u.kubeconfig, "t"), "train\n:4\n"},
		{complete("list", "-o", "y"), "yaml\n"},
		{complete("doc"), "doctor\t"},
	} {
		if !strings.Contains(c[0], c[1]) || (strings.Contains(c[0], "train") && strings.Contains(c[0], "paused")) {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
