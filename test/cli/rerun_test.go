package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// variable is a variable's value in the pod of a running job.
func (u *user) variable(job, name string) string {
	u.t.Helper()
	pod := u.reaches(job, v1alpha1.PhaseRunning).Status.Workers[0].Pod
	return u.kubectl("", "get", "pod", pod, "-o", `jsonpath={.spec.containers[0].env[?(@.name=="`+name+`")].value}`)
}

func TestRerunChangesOnlyWhatItIsToldAndKeepsTheRunID(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	u.ok("run gate --ttl 2s -- sh -c", "exit 0")
	u.ok("run train --gpus H100:2 --time 1h --memory 1G -e A=1 -e B=2 --secret old --after gate -- train --lr 1")
	id := u.variable("train", "GPUJOB_RUN_ID")
	u.fails("rerun train").shows("train is Running").hides("cancel")
	u.fails("run train --replace -- train").shows("only the name of a job that has ended")
	u.ok("suspend train")
	u.reaches("train", v1alpha1.PhaseSuspended)
	u.fails("rerun train --replace").shows("train is Suspended.*resume train").hides("cancel")
	u.ok("cancel train")
	u.reaches("train", v1alpha1.PhaseFailed)

	colleague := u.colleague("edit")
	colleague.ok("rerun train --gpus 4 --time 2h -e A=3 --secret=").shows(`^train-r2 submitted: 4 GPUs \(H100\)`)
	job := u.reaches("train-r2", v1alpha1.PhaseRunning)
	main := job.Spec.Template.Spec.Containers[0]
	if *job.Spec.TimeLimitSeconds != 7200 || strings.Join(main.Command, " ") != "train --lr 1" || main.Resources.Limits.Memory().String() != "1G" ||
		len(main.EnvFrom)+len(job.Spec.After) > 0 || job.Annotations[v1alpha1.AnnotationUser] != colleague.name ||
		u.variable("train-r2", "A")+u.variable("train-r2", "B") != "32" {
		t.Errorf("the new job is %+v", job)
	}
	u.ok("logs train").shows("simulated")
	u.end("train-r2", 0, 0, "")
	u.reaches("train-r2", v1alpha1.PhaseSucceeded)
	u.ok("rerun train-r2 --failed").shows("Nothing to run again")
	u.ok("rerun train -- train --lr 2").shows("^train-r3 submitted")
	if got := u.variable("train-r3", "GPUJOB_RUN_ID"); id == "" || got != id {
		t.Errorf("the run's ID was %q and is %q", id, got)
	}

	u.fails("run train-r2 -- train").shows("already a job train-r2").hides("--replace", "delete")
	u.fails("run train -- train").shows("--replace")
	u.fails("run train --replace --gpus ?:1 -- train").shows("spec.gpuSelector.models")
	u.ok("logs train")
	u.ok("run train --replace -- train")
	if u.variable("train", "GPUJOB_RUN_ID") == id {
		t.Error("a job that only takes over the name has the same run ID")
	}
}

func TestRerunFailedReplacesOnlyTheFailedMembers(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100")
	u.ok("run sweep --array 0-2%3 -- train")
	u.end("sweep-0", 0, 0, "")
	u.ok("cancel sweep-1")
	good := u.reaches("sweep-0", v1alpha1.PhaseSucceeded)
	u.reaches("sweep-1", v1alpha1.PhaseFailed)
	u.fails("run sweep --array 0-1 -- train").shows("rerun sweep --failed").hides("--replace", "delete")
	u.fails("rerun sweep").shows("sweep-2 is ")
	u.fails("run sweep-1 --replace -- train").shows("belongs to the array sweep")

	u.ok("rerun sweep --failed --array 0-1 --gpus 2").shows("^1 job submitted as the array sweep: each 2 GPUs")
	if again := u.reaches("sweep-1", v1alpha1.PhaseRunning); again.Spec.Array != "0-2%3" || u.variable("sweep-1", "GPUJOB_INDEX") != "1" || u.job("sweep-0").UID != good.UID {
		t.Errorf("the new member is %+v", again)
	}
	u.ok("cancel sweep")
	u.fails("wait sweep")
	u.ok("rerun sweep-2").shows("^sweep-2-r2 submitted")
	u.ok("rerun sweep-1 --replace").shows("as the array sweep")
	u.end("sweep-1", 0, 0, "")
	u.fails("wait sweep").shows("^3 jobs: 1 Cancelled, 2 Succeeded")
	u.ok("rerun sweep").shows("^3 jobs submitted as the array sweep-r2")

	u.ok("run sweep-3 -- sh -c", "exit 0")
	u.reaches("sweep-3", v1alpha1.PhaseSucceeded)
	u.fails("rerun sweep --failed --array 3").shows("sweep-3 has succeeded")
	u.ok("run sweep --array 4 -- train")
	if got := u.job("sweep-4").Spec.Array; got != "0-2,4%3" {
		t.Errorf("a job that joins the array has %s", got)
	}
}

func TestAJobThatCannotStartIsCorrectedAsWhyAdvises(t *testing.T) {
	t.Parallel()
	u := newUser(t, "dgx-h100:1")
	u.ok("run big --gpus 2 -- train")
	u.soon("why big", "'kubectl gpujob cancel big'", "'kubectl gpujob rerun big --replace'")
	u.fails("rerun big").shows("cancel big")
	u.ok("cancel big")
	u.ok("rerun big --replace --gpus 1")
	u.reaches("big", v1alpha1.PhaseRunning)
}

func TestEqualCodeIsStoredOnceAndGoesWithItsLastJob(t *testing.T) {
	t.Parallel()
	u, dir := newUser(t, "dgx-h100"), t.TempDir()
	stored := func(want int) {
		t.Helper()
		eventually(t, "the Secrets are those in use", func() bool { return strings.Count(u.kubectl("", "get", "secrets", "-o", "name"), "\n") == want })
	}
	must(t, os.WriteFile(filepath.Join(dir, "train.py"), []byte("one"), 0o644))
	u.ok("run checked --dry-run=server --code " + dir + " -- python train.py")
	u.fails("run bad --gpus ?:1 --code " + dir + " -- python train.py")
	stored(0)

	made := u.ok("run --code " + dir + " -- python -u train.py").shows(`^train-\w{5} submitted`)
	name := regexp.MustCompile(`train-\w{5}`).FindString(made.all())
	u.ok("run sweep --array 0-1 --code " + dir + " -- python train.py")
	stored(2) // One has the code, and one names the jobs.
	u.ok("delete sweep")
	u.ok("cancel " + name)
	first := u.reaches(name, v1alpha1.PhaseFailed).Spec.Code

	must(t, os.WriteFile(filepath.Join(dir, "train.py"), []byte("two"), 0o644))
	u.ok("rerun " + name + " --name changed --code " + dir)
	u.ok("rerun " + name + " --replace")
	if u.reaches(name, v1alpha1.PhaseRunning).Spec.Code != first || u.job("changed").Spec.Code == first {
		t.Error("the code is not what was submitted")
	}
	u.ok("delete changed")
	stored(2)
	u.kubectl("", "get", "secret", "gpujob-code-"+first+"-0")
	u.ok("delete --all")
	stored(0)

	u.admin().kubectl("", "create", "quota", "code", "--hard=count/secrets=1")
	eventually(t, "the quota counts", func() bool { return u.kubectl("", "get", "quota", "code", "-o", "jsonpath={.status.used}") != "" })
	u.fails("run over --code " + dir + " -- python train.py").shows("storing the code.*exceeded quota")
	u.ok("list").shows("no jobs")
	stored(0)
}
