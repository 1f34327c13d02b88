package view

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestWhyShowsWhatEachNodeLacksAndWhatIsInTheWay(t *testing.T) {
	n := []string{"n"}
	running := newJob("b/running", gpus(6), cpus("6"), limit(2), runningOn("n"))
	pod, claim := workerOf(running)
	own := newJob("a/own", gpus(6), cpus("6"), runningOn("n"))
	ownPod, ownClaim := workerOf(own)
	finished := newJob("b/running", inPhase(v1alpha1.PhaseSucceeded))
	quota := &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "gpus"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{inventory.QuotaKey: resource.MustParse("7")}},
	}
	volumeClaim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "disk"}}
	volumeClaim.Status.Phase = corev1.ClaimBound
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{
		Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{"m"}},
		}}}},
	}}}
	mounts := func(j *v1alpha1.GPUJob) {
		j.Spec.Template.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
	}
	promised := newJob("b/promised", gpus(6), reason(lifecycle.ReasonBackoff))
	promised.Status.Promised = &v1alpha1.Promise{Workers: running.Status.Workers}
	needsCPUs := newJob("a/x", gpus(1), cpus("4"), reason(scheduler.ReasonInsufficientResources))

	for _, c := range []struct {
		name    string
		job     *v1alpha1.GPUJob
		cluster *Cluster
		// lacks and advice are parts of what is wanted.
		lacks, inTheWay, advice string
		overstates              bool
	}{
		{
			name: "an admin", job: newJob("a/x"), cluster: asAdmin(withNodes(n, running, pod, claim)),
			lacks: "2 of the 8 GPUs", inTheWay: "b/running Running 6 until 13:30", advice: "Ask for 2 GPUs",
		},
		{
			name: "room that is kept for another job", job: newJob("a/x"), cluster: asAdmin(withNodes(n, promised)),
			lacks: "2 of the 8 GPUs", inTheWay: "b/promised Queued 6", advice: "Ask for 2 GPUs",
		},
		{
			name: "the inventory role", job: newJob("a/x"), cluster: &Cluster{Cache: withNodes(n), Occupancy: map[string]string{"n": "0,1,2,3,4,5"}},
			lacks: "2 of the 8 GPUs", inTheWay: "(another namespace)  6", advice: "Ask for 2 GPUs",
		},
		{
			name: "claims without their jobs", job: newJob("a/x"), cluster: &Cluster{Cache: withNodes(n, claim), AllClaims: true},
			lacks: "2 of the 8 GPUs", inTheWay: "(another namespace)  6", advice: "Ask for 2 GPUs",
		},
		{
			name: "a claim that outlasts its job", job: newJob("a/x"), cluster: asAdmin(withNodes(n, finished, pod, claim)),
			lacks: "2 of the 8 GPUs", inTheWay: "b/running Succeeded 6", advice: "Ask for 2 GPUs",
		},
		{
			name: "a spec stands for a pod that cannot be read", job: needsCPUs, cluster: &Cluster{Cache: withNodes(n, own)},
			lacks: "has 2 of the 4", inTheWay: "a/own Running 6", advice: "Lower the CPU", overstates: true,
		},
		{
			name: "a pod that can be read counts once", job: needsCPUs, cluster: &Cluster{Cache: withNodes(n, own, ownPod)},
			lacks: "has 2 of the 4", inTheWay: "a/own Running 6", advice: "Lower the CPU", overstates: true,
		},
		{
			name: "a quota", job: newJob("a/x", gpus(2), reason(scheduler.ReasonQuotaExceeded)), cluster: asAdmin(withNodes(n, own, ownPod, ownClaim, quota)),
			inTheWay: "a/own Running 6", advice: "quota gpus from 7 to 8",
		},
		{
			name: "a reservation", job: newJob("a/x", gpus(2), reason(scheduler.ReasonReserved)),
			cluster:  asAdmin(withNodes(n, running, pod, claim, newJob("b/big", turn(0)), newJob("c/over", age(9), priority(1), gpus(2), reason(lifecycle.ReasonRefused)))),
			inTheWay: "b/big Ahead, with room reserved 8", advice: "at most 90 minutes",
		},
		{
			name: "a closed node", job: newJob("a/x", reason(scheduler.ReasonNodesUnavailable)), cluster: asAdmin(withNodes(n, plainPod("n", inventory.NVIDIAResource, "1"))),
			lacks: "runs a pod that requests nvidia.com/gpu", advice: "into service",
		},
		{
			name: "a volume", job: newJob("a/x", mounts, reason(scheduler.ReasonNoMatchingNode)), cluster: asAdmin(withNodes(n, volumeClaim, volume)),
			lacks: "volume", advice: "Change the selector",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.cluster.Cache.Add(c.job)
			r := Why(WhyInput{Job: c.job, Cluster: c.cluster}, noon)
			if len(r.Nodes) != 1 || !strings.Contains(r.Nodes[0].Lacks, c.lacks) || (c.lacks == "") != (r.Nodes[0].Workers == 1) {
				t.Errorf("the nodes are %+v, want one that lacks %q", r.Nodes, c.lacks)
			}
			var inTheWay []string
			for _, b := range r.InTheWay {
				text := fmt.Sprintf("%s %s %d", b.Name, b.State, b.GPUs)
				if b.EndsBy != nil {
					text += b.EndsBy.Format(" until 15:04")
				}
				inTheWay = append(inTheWay, text)
			}
			if got := strings.Join(inTheWay, "; "); got != c.inTheWay {
				t.Errorf("in the way: got %q, want %q", got, c.inTheWay)
			}
			if !strings.Contains(strings.Join(r.Advice, "\n"), c.advice) || r.MayOverstateRoom != c.overstates {
				t.Errorf("the advice is %q, and MayOverstateRoom %v; want %q and %v", r.Advice, r.MayOverstateRoom, c.advice, c.overstates)
			}
			if !c.cluster.AllJobs && r.Ahead != nil {
				t.Errorf("%d jobs are ahead, though not all can be seen", *r.Ahead)
			}
		})
	}
}

func TestWhyAnswersFromTheStatusAlone(t *testing.T) {
	job := newJob("a/x", runningOn("n", "m"), rankZeroEnded, gpus(4), editWaits(scheduler.ReasonFragmented))
	job.Status.ReservedNodes = []string{"o"}
	r := Why(WhyInput{Job: job}, noon)
	if r.RunsWith != "2 workers of 8 GPUs" || r.Wants != "2 workers of 4 GPUs" || r.EditWaits != scheduler.ReasonFragmented || !slices.Equal(r.ReservedNodes, []string{"o"}) {
		t.Errorf("got %+v", r)
	}
}

func TestAJobThatFitsNowhereIsToldOfFlagsThatPlaceIt(t *testing.T) {
	for _, why := range neverFitsReasons {
		if got := correction(newJob("a/b", reason(why))); !strings.Contains(got, "--gpus") && !strings.Contains(got, "--node-selector") {
			t.Errorf("%s: %s", why, got)
		}
	}
}

func TestWhyGivesTheStateOfEachDependencyWithFailuresFirst(t *testing.T) {
	job := newJob("a/x", reason(lifecycle.ReasonDependencyMissing))
	job.Spec.After, job.Status.AfterSucceeded = []string{"deleted", "running", "elsewhere", "failed"}, []string{"deleted"}
	failed := newJob("a/failed")
	failed.Status.Phase = v1alpha1.PhaseFailed
	r := Why(WhyInput{Job: job, NamespaceJobs: cluster.NewSnapshot(newJob("a/running", runningOn("n")), newJob("b/elsewhere"), failed)}, noon)
	want := []Dependency{
		{"failed", "Failed", dependencyFailed}, {"elsewhere", "does not exist", dependencyMissing},
		{"running", "Running", dependencyUnfinished}, {"deleted", "Succeeded", dependencyMet},
	}
	if !slices.Equal(r.After, want) || len(r.Advice) != 3 {
		t.Errorf("got %+v", r)
	}
}

func TestAJobThatCannotBeDecodedDoesNotBreakAnothersReport(t *testing.T) {
	undecodable := func(j *v1alpha1.GPUJob) { j.Spec.Template, j.Spec.DecodeFailure = corev1.PodTemplateSpec{}, "bad" }
	job := newJob("a/x", reason(scheduler.ReasonReserved))
	cache := withNodes([]string{"n"}, job, newJob("b/runs", runningOn("n"), undecodable), newJob("b/waits", undecodable))
	if r := Why(WhyInput{Job: job, Cluster: &Cluster{Cache: cache, AllJobs: true}}, noon); len(r.Nodes) != 1 || r.Nodes[0].Free != 0 {
		t.Errorf("got %+v", r)
	}
}
