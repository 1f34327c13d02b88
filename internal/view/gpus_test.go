package view

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// describe gives each run of GPUs that are alike: "n 0 held a/x; n 2 free".
func describe(report GPUsReport) string {
	var parts []string
	for _, n := range report.Nodes {
		for i, g := range n.GPUs {
			if i == 0 || g.State != n.GPUs[i-1].State || g.Holder != n.GPUs[i-1].Holder {
				parts = append(parts, strings.TrimSpace(fmt.Sprintf("%s %d %s %s", n.Name, g.Index, g.State, g.Holder)))
			}
		}
	}
	return strings.Join(parts, "; ")
}

func TestGPUsAreHeldWhileTheControllerCountsThemSo(t *testing.T) {
	n := []string{"n"}
	job, finished := newJob("a/x", gpus(2), runningOn("n")), newJob("a/x", inPhase(v1alpha1.PhaseSucceeded))
	worker, claim := workerOf(job)
	ended, plain := worker.DeepCopy(), plainPod("n", corev1.ResourceCPU, "1")
	ended.Status.Phase = corev1.PodSucceeded
	shared, copied := claim.DeepCopy(), claim.DeepCopy()
	shared.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Name: plain.Name, UID: plain.UID}}
	copied.Namespace = "b"
	next := newJob("a/next", gpus(2), runningOn("n"))
	_, nextClaim := workerOf(next)
	for _, c := range []struct {
		name    string
		cluster *Cluster
		want    string
	}{
		{"a running worker", asAdmin(withNodes(n, job, worker, claim)), "n 0 held a/x; n 2 free"},
		{"an ended worker's claim", asAdmin(withNodes(n, job, ended, claim)), "n 0 free"},
		{"a finished job's claim", asAdmin(withNodes(n, finished, ended, claim)), "n 0 free"},
		{"that claim in a plain pod's use", asAdmin(withNodes(n, finished, ended, shared, plain)), "n 0 held a/x (ended, claim not released); n 2 free"},
		{"a deleted job", asAdmin(withNodes(n, worker, claim)), "n 0 held (a deleted job, ending); n 2 free"},
		{"a label copied to another namespace", asAdmin(withNodes(n, job, copied)), "n 0 held (a deleted job, ending); n 2 free"},
		{"a pod of the device plugin", asAdmin(withNodes(n, plainPod("n", inventory.NVIDIAResource, "1"))), "n 0 closed"},
		{"numbers in nodes' names", asAdmin(withNodes([]string{"n10", "n9"})), "n9 0 free; n10 0 free"},
		{"claims without their jobs", &Cluster{Cache: withNodes(n, claim), AllClaims: true}, "n 0 held (another namespace); n 2 free"},
		{"two claims without their pods", &Cluster{Cache: withNodes(n, finished, claim, next, nextClaim), AllClaims: true}, "n 0 held a/next; n 2 free"},
		{"occupancy", &Cluster{Cache: withNodes(n, job), Occupancy: map[string]string{"n": "0,1,7"}}, "n 0 held a/x; n 2 free; n 7 held (another namespace)"},
		{"an ended worker's status", &Cluster{Cache: withNodes(n, newJob("a/x", runningOn("n", "m"), rankZeroEnded))}, "n 0 free"},
	} {
		if got := describe(c.cluster.GPUs(nil)); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestModelsCountOnlyTheNodesAskedFor(t *testing.T) {
	cache := withNodes([]string{"n", "m", "o"}, newJob("a/x", gpus(2), runningOn("n")))
	node := cache.Node("m").DeepCopy()
	node.Annotations = map[string]string{v1alpha1.AnnotationCordonGPUs: uuid("m", 0)}
	cache.Add(node)
	got := (&Cluster{Cache: cache}).GPUs([]string{"n", "m"}).Models
	if want := []ModelCount{{Model: "H100", Total: 16, Free: 13, OutOfService: 1, MostFreeOnNode: 7}}; !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestStatusAloneGivesTheGPUsOfActiveWorkers(t *testing.T) {
	jobs := []*v1alpha1.GPUJob{newJob("a/x", runningOn("n1", "n10", "n9", "n8"), rankZeroEnded)}
	if got, want := describe(GPUsHeldBy(jobs, []string{"n1", "n9", "n10"})), "n9 0 held a/x; n10 0 held a/x"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
