package cli

import (
	"encoding/json"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

func TestEachUserSeesAsMuchOfTheQueueAsTheirRolesAllow(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100", "dgx-h100")
	other, reader, admin := u.neighbour(), u.withInventory(), u.admin()
	other.ok("run secret-project --gpus 6 --time 2h -- train")
	other.reaches("secret-project", v1alpha1.PhaseRunning)
	u.ok("run mine --gpus 3 --time 8h -- train")
	u.reaches("mine", v1alpha1.PhaseRunning)
	u.ok("run big --gpus 8 -- train")
	u.reaches("big", v1alpha1.PhaseQueued)
	nodes := u.nodes[0].Name + " " + u.nodes[1].Name

	u.ok("why big").shows("^big: Queued: needs 8", "gpujob-inventory-reader").hides("secret-project", "Nodes:")
	u.ok("gpus").shows("gpujob-inventory-reader", "held "+u.namespace+"/mine").hides("secret-project")
	u.ok("list -A").shows("may not list other namespaces", `^mine Running 3/3 \S+/8h - 0 gpu.*\nbig Queued 0/8`).hides("secret-project")
	u.ok("usage -A").shows("mine Running 3", "^"+u.namespace+" 2 3 ").hides("secret-project")

	reader.soon("gpus "+nodes, `held \(another namespace\)`, "held "+u.namespace+"/mine", "H100.*: 7 of 16 free, at most 5 on one node").hides("secret-project")
	reader.ok("why big").shows(`FOR THIS JOB\n.*has 5 of the 8 GPUs free\n.*has 2 of the 8 GPUs free`, "In the way:", "What would help:").hides("secret-project")
	reader.ok("why big -o yaml").hides("secret-project", other.namespace+`\b`)

	admin.ok("gpus " + nodes).shows("held " + other.namespace + "/secret-project")
	admin.ok("why big").shows(other.namespace + `/secret-project Running 6 gpu\S+ 0 within [12]h`)
	admin.ok("list -A -o wide --active").shows("^" + other.namespace + " secret-project Running 6/6")
	admin.ok("usage -A").shows("secret-project", `^\(all\)`)

	var list v1alpha1.GPUJobList
	must(t, json.Unmarshal([]byte(u.ok("list -o json").out.String()), &list))
	if len(list.Items) != 2 || list.Items[0].Name != "mine" || list.Items[0].Kind != v1alpha1.Kind {
		t.Errorf("list -o json gave %+v", list)
	}
	u.ok("list big -o jsonpath={.status.phase}").shows(`\AQueued\z`)
	u.ok("usage mine -o json").shows(`"gpusHeld": 3`)
}

func TestWhyExplainsQuotasSelectorsSlowStartsAndCrashes(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-a100").withInventory()
	u.steer(func(pod *corev1.Pod, b *localcluster.Behaviour) {
		if pod.Labels[v1alpha1.LabelJobName] == "typo" {
			b.Waiting, b.WaitingMessage = "ImagePullBackOff", "no such\x1b[2J image\u009b"
		}
	})
	u.ok("run typo -- train")
	u.soon("why typo", "^typo: Starting", "rank 0 .*ImagePullBackOff: no such image$", "kubectl describe pod").hides("\x1b", "\u009b")

	u.ok("run picky --gpus V100:1 -- train")
	u.soon("why picky", "NoMatchingNode", "Accept other GPU models")

	u.ok("run crash -- train")
	u.end("crash", 0, 1, "step 1\n\x1b]0;title\x07torch.OutOfMemoryError: CUDA out of memory")
	u.reaches("crash", v1alpha1.PhaseFailed)
	u.ok("why crash").shows("^crash: Failed", `\| step 1$`, "smaller batch", "gpujob logs crash").hides("\x1b", "\x07")

	u.admin().kubectl("", "create", "quota", "gpus", "--hard="+inventory.QuotaKey+"=2")
	u.ok("run greedy --gpus 2 -- train")
	// The key is named while another test has a shared node.
	u.soon("why greedy", "QuotaExceeded", "quota gpus(, under the key "+inventory.QuotaKey+",)? from 2 to 3", "/typo Starting 1")
}

func TestWithinAsksForOneDomainAndDoctorShowsThem(t *testing.T) {
	const leaf = "network.topology.nvidia.com/leaf"
	u := newUser(t, "dgx-h100", "dgx-h100").withInventory()
	admin := u.admin()
	admin.kubectl("", "label", "node", u.nodes[0].Name, leaf+"=a")
	admin.soon("doctor", "^ok Topology leaf: 1 domain by "+leaf, "^warning Topology .* is missing on .*"+u.nodes[1].Name)
	u.fails("run gang --within rack=a -- train").shows("--within takes nvlink")
	u.ok("run gang --gpus 8 --workers 2 --within leaf -- train").shows("2 workers of 8 GPUs in one leaf")
	u.soon("why gang", "TooLarge", "only 1 of the 2 in one leaf")
	admin.kubectl("", "label", "node", u.nodes[1].Name, leaf+"=a")
	u.reaches("gang", v1alpha1.PhaseRunning)
}
