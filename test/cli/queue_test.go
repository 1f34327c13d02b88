package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// manifest is a job of one worker on the user's nodes. More fields of its spec may follow the name.
func (u *user) manifest(name string, gpus int, fields ...string) string {
	return fmt.Sprintf(`---
{apiVersion: gpujob.dev/v1alpha1, kind: GPUJob, metadata: {name: %s}, spec: {%s
  template: {spec: {nodeSelector: {pool: %s}, containers: [{name: main, image: example.com/train}]}}}}
`, name, strings.Join(append(fields, fmt.Sprintf("gpus: %d,", gpus)), ", "), u.pool)
}

// queued lists the waiting jobs of every namespace, as list shows them.
func (u *user) queued() []v1alpha1.GPUJob {
	var list v1alpha1.GPUJobList
	c := u.start("list -A -o json")
	<-c.done
	must(u.t, json.Unmarshal([]byte(c.out.String()), &list))
	return slices.DeleteFunc(list.Items, func(job v1alpha1.GPUJob) bool { return job.Status.Phase != v1alpha1.PhaseQueued })
}

func namesOf(jobs []v1alpha1.GPUJob) (names []string) {
	for _, job := range jobs {
		names = append(names, job.Name)
	}
	return names
}

// This test runs alone, because it restarts the controller and counts the whole queue.
func TestJobsStartInTheOrderShownAcrossARestart(t *testing.T) {
	u := newUser(t, "dgx-h100", "dgx-a100:1")
	other, admin := u.neighbour(), u.admin()
	t.Cleanup(func() { must(t, u.nodes[0].Remove(context.Background()), u.nodes[1].Remove(context.Background())) })
	admin.kubectl("", "create", "priorityclass", u.namespace, "--value=10", "--preemption-policy=Never")

	// The namespace holds a GPU throughout, so fair share always favours its neighbour.
	u.ok("run long --gpus A100:1 -- train")
	u.ok("run current --gpus 6 -- train")
	u.reaches("long", v1alpha1.PhaseRunning)
	u.reaches("current", v1alpha1.PhaseRunning)
	// Two GPUs stay idle for this job, which earns it a turn.
	u.ok("run reserver --gpus 8 -- train")
	u.soon("why reserver", "Reserved nodes "+u.nodes[0].Name+"$")
	u.ok("why reserver -o json").shows(`"reservedNodes": \[\n "` + u.nodes[0].Name)
	u.ok("list -o wide").shows("^reserver .*; reserved for it: " + u.nodes[0].Name + "$")

	u.kubectl(u.manifest("huge", 9)+u.manifest("report", 1, "after: [long]")+
		u.manifest("sweep-10", 8)+u.manifest("sweep-2", 8)+u.manifest("sweep-1", 8)+
		u.manifest("urgent", 8, "priorityClassName: "+u.namespace), "create", "-f", "-")
	other.ok("run newcomer --gpus 8 -- train")
	eventually(t, "every job has its status", func() bool { return len(admin.queued()) == 8 })
	u.soon("why urgent", "Reserved nodes")

	queue := admin.queued()
	shown := namesOf(queue)
	// The sweep's order depends on whether a second began while it was created.
	if !slices.Equal(shown[:3], []string{"urgent", "reserver", "newcomer"}) || !slices.Equal(shown[6:], []string{"huge", "report"}) {
		t.Fatalf("list shows %v", shown)
	}
	checkPlaces := func() {
		t.Helper()
		for i, job := range queue[:6] {
			admin.ok("why -n " + job.Namespace + " " + job.Name).shows(fmt.Sprintf("Place in queue %d$", i+1))
		}
	}
	checkPlaces()

	must(t, controller.Stop())
	var err error
	controller, err = controller.Restart(context.Background())
	must(t, err)
	if again := namesOf(admin.queued()); !slices.Equal(again, shown) {
		t.Fatalf("list showed %v, and after the restart %v", shown, again)
	}
	checkPlaces()

	// Each job needs the whole node, so they run one at a time.
	owners := map[string]*user{u.namespace: u, other.namespace: other}
	u.end("current", 0, 0, "")
	for waiting := queue[:6]; len(waiting) > 0; waiting = waiting[1:] {
		var next int
		eventually(t, "a job starts", func() bool {
			next = slices.IndexFunc(waiting, func(job v1alpha1.GPUJob) bool {
				return owners[job.Namespace].job(job.Name).Status.Phase != v1alpha1.PhaseQueued
			})
			return next >= 0
		})
		if next != 0 {
			t.Fatalf("%s started before %s; list showed %v", waiting[next].Name, waiting[0].Name, shown)
		}
		owners[waiting[0].Namespace].end(waiting[0].Name, 0, 0, "")
		owners[waiting[0].Namespace].reaches(waiting[0].Name, v1alpha1.PhaseSucceeded)
	}
	u.ok("cancel huge report long")
	u.reaches("long", v1alpha1.PhaseFailed)
}

func TestAWorkerThatHasEndedNoLongerCounts(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100", "dgx-h100")
	u.ok("run train --gpus 8 --workers 2 -- train")
	workers := u.reaches("train", v1alpha1.PhaseRunning).Status.Workers
	u.ok("run next --gpus 8 -- train")
	u.end("train", 0, 0, "")
	u.reaches("next", v1alpha1.PhaseRunning)

	u.soon("list", "^train Running 8/16 ", "^next Running 8/8 ")
	u.ok("usage").shows("^" + u.namespace + " 2 16 ")
	u.ok("top").shows("^train 1 ", "^next 0 ").hides("^train 0 ")
	for _, someone := range []*user{u, u.withInventory(), u.admin()} {
		someone.ok("gpus "+workers[0].Node+" "+workers[1].Node).shows(
			"^"+workers[0].Node+" .*0-7 held "+u.namespace+"/next$", "^"+workers[1].Node+" .*0-7 held "+u.namespace+"/train$")
	}

	u.ok("run last --gpus 8 --workers 2 -- train")
	u.admin().soon("why last", "/train Running 8 ", "/next Running 8 ")
	u.ok("resize train --workers 3")
	u.soon("why train", "Runs with 2 workers of 8")
}
