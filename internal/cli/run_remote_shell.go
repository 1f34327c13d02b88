package cli

import (
	"path"
	"slices"
	"strings"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/remoteshell"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// launchers start a program's processes on other hosts, so only one worker should run them.
var launchers = []string{"mpirun", "mpiexec", "deepspeed", "horovodrun"}

// runsOnLeader reports whether the top-level command is for rank 0 alone.
func runsOnLeader(job *v1alpha1.GPUJob) bool {
	command := podset.GPUContainer(&job.Spec.Template.Spec).Command
	return len(command) > 1 && command[0] == podset.LeaderCommand
}

// setLeader makes --remote-shell run the command on rank 0 alone, where the other workers wait for what it starts in them.
// A job whose command ran that way before a change keeps that.
func (sub *submission) setLeader(job *v1alpha1.GPUJob, ranOnLeader bool) {
	spec, main := &job.Spec, podset.GPUContainer(&job.Spec.Template.Spec)
	onEveryWorker := sub.given("success-policy") && spec.SuccessPolicy != v1alpha1.SuccessPolicyLeader
	switch {
	case !ranOnLeader && (!sub.remoteShell || sub.stdin):
	case !spec.RemoteShell || onEveryWorker:
		if ranOnLeader && runsOnLeader(job) {
			main.Command = main.Command[1:]
		}
		if !sub.given("success-policy") {
			spec.SuccessPolicy = ""
		}
	case len(main.Command) == 0:
		sub.note("the image's entrypoint runs in every worker; for rank 0 alone to run it, give the whole command after --")
	case runsOnLeader(job):
		spec.SuccessPolicy = v1alpha1.SuccessPolicyLeader
	case !strings.HasPrefix(main.Command[0], remoteshell.BinDir+"/"):
		main.Command, spec.SuccessPolicy = slices.Insert(main.Command, 0, podset.LeaderCommand), v1alpha1.SuccessPolicyLeader
	}
}

// noteLauncher says which workers run the command, where that may not be what the user expects.
func (sub *submission) noteLauncher(job *v1alpha1.GPUJob) {
	command := podset.GPUContainer(&job.Spec.Template.Spec).Command
	switch {
	case job.Spec.Workers < 2 || len(command) == 0:
	case runsOnLeader(job) && !slices.Contains(launchers, path.Base(command[1])):
		sub.note("only rank 0 runs the command, and the others wait for what it starts there; with --success-policy All each runs it, as torchrun needs")
	// DeepSpeed's launcher can also be run on each node, with --no_ssh.
	case !job.Spec.RemoteShell && slices.Contains(launchers, path.Base(command[0])) && !slices.Contains(command, "--no_ssh"):
		sub.note("each worker runs a %s of its own; for one that spans them all, add --remote-shell", path.Base(command[0]))
	}
}
