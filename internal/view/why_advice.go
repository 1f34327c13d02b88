package view

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// mustBeCorrected reports whether the job is stuck, and has done no work that replacing it would lose.
func mustBeCorrected(job *v1alpha1.GPUJob) bool {
	status := &job.Status
	if status.Phase.Finished() || HasRun(job) {
		return false
	}
	if status.Phase == v1alpha1.PhaseStarting {
		return strings.Contains(status.Reason, "Image") || status.Reason == "CreateContainerConfigError" || status.Reason == lifecycle.ReasonFailedMount
	}
	return status.Phase == v1alpha1.PhaseQueued && (len(status.History) > 0 || isStuck(job) && len(podset.WaitsFor(job)) == 0)
}

// correction says how to change a job that must be corrected.
func correction(job *v1alpha1.GPUJob) string {
	status := &job.Status
	// Only the message names the role and the filter for a user who may not read the nodes.
	sets, role := podset.Sets(job), ""
	set := sets[0]
	if i := slices.IndexFunc(sets, func(s podset.Set) bool { return strings.Contains(status.Message, "; for "+s.Name()+", ") }); i >= 0 {
		set, role = sets[i], " --role "+sets[i].Name()
	}
	rerun := func(flags, rest string) string {
		if role == "" && len(sets) > 1 {
			rest += ", and --role ROLE unless they are for main"
		}
		return fmt.Sprintf("To change it, end it with 'kubectl gpujob cancel %s', and use 'kubectl gpujob rerun %s'%s.", job.Name, job.Name+" --replace"+role+flags, rest)
	}
	selector := set.GPUSelector
	unmatched := status.Reason == scheduler.ReasonNoMatchingNode && selector != nil && strings.Contains(status.Message, "its gpuSelector")
	anyModel := fmt.Sprintf(" --gpus any:%d", set.GPUs)
	switch {
	case unmatched && selector.MinMemory != nil && len(selector.Models) > 0:
		return rerun(anyModel+" --gpu-memory=", ", which takes any GPU")
	case unmatched && selector.MinMemory != nil:
		return rerun(" --gpu-memory=", ", which takes any GPU")
	case unmatched && len(selector.Models) > 0:
		return fmt.Sprintf("Take any model with 'kubectl gpujob resize %s', or name one in place of any.", job.Name+role+anyModel)
	case status.Reason == scheduler.ReasonNoMatchingNode:
		return rerun("", " with flags such as --node-selector KEY=VALUE or --nvlink=false")
	case status.Reason == scheduler.ReasonNodesUnavailable:
		return rerun("", " with flags that allow other nodes, such as --gpus MODEL:N or --node-selector KEY=VALUE")
	case status.Reason == scheduler.ReasonTooLarge || status.Reason == scheduler.ReasonHeldByOtherPods || overQuota(job):
		return rerun("", " with lower values for --gpus, --workers, --cpu or --memory")
	}
	return rerun("", " with the flags of run that should differ, such as --image, --secret or --volume")
}

func restrictedAdvice(job *v1alpha1.GPUJob) []string {
	if job.Status.Reason == lifecycle.ReasonRefused && strings.Contains(job.Status.Message, `PodSecurity "restricted`) {
		return []string{"This namespace enforces the restricted profile, which a job meets with 'kubectl gpujob run --restricted'."}
	}
	return nil
}

// advice is what status alone suggests.
func advice(job *v1alpha1.GPUJob) (all []string) {
	say := func(format string, args ...any) { all = append(all, fmt.Sprintf(format, args...)) }
	var (
		status = &job.Status
		grace  int64
		gates  []string
	)
	for _, set := range podset.Sets(job) {
		if status.Phase == v1alpha1.PhaseStopping && len(set.Template.Spec.Containers) > 0 {
			grace = max(grace, podset.GraceSeconds(&podset.Pod(job, status.Attempt, set.FirstRank).Spec))
		}
		gates = append(gates, podset.ForeignGates(&corev1.Pod{Spec: set.Template.Spec})...)
	}
	gates = slices.Compact(slices.Sorted(slices.Values(gates)))
	switch {
	case status.Phase == "":
		say("If this lasts, check the controller with 'kubectl gpujob doctor'.")
	case status.Phase == v1alpha1.PhaseSuspended:
		say("Resume it with 'kubectl gpujob resume %s'.", job.Name)
	case status.Phase == v1alpha1.PhaseStopping:
		say("Wait: its workers have up to %s to exit.", display.Duration(time.Duration(min(grace, 1<<30))*time.Second))
	case status.Reason == lifecycle.ReasonDependencyCycle:
		say("Take a job of the cycle out of spec.after with 'kubectl edit gpujob %s'.", job.Name)
	case status.Reason == lifecycle.ReasonVolumeUnbound:
		say("See what the claim waits for with 'kubectl describe pvc'.")
	case status.Reason == lifecycle.ReasonSchedulingGated:
		say("Have the gate's owner lift it from the pods, or take it out of the template. The job holds its GPUs meanwhile.")
	case waitReason(job) == lifecycle.ReasonTimeLimitTooLong:
		say("Lower the limit with 'kubectl gpujob resize %s --time LIMIT', or ask an admin to raise the cap.", job.Name)
	case status.Reason == v1alpha1.ReasonTimeLimit:
		say("Go on from its checkpoint with 'kubectl gpujob rerun %s --time LIMIT'.", job.Name)
	case (waitReason(job) == scheduler.ReasonReserved || waitReason(job) == scheduler.ReasonInQueue) && job.Spec.TimeLimitSeconds == nil:
		say("With a short enough time limit it could use what is held for a larger job: 'kubectl gpujob resize %s --time LIMIT'.", job.Name)
	}
	if all = append(all, restrictedAdvice(job)...); mustBeCorrected(job) {
		say("%s", correction(job))
	}
	if len(gates) > 0 && lacksRoom(job) {
		say("It evicts nobody while its template has the scheduling gate %s.", strings.Join(gates, ", "))
	}

	if last := AttemptRecord(job, status.Attempt); last != nil && !job.Spec.Cancel {
		all = append(all, adviceAfter(job, last, gates)...)
	}
	return all
}

// adviceAfter is what the end of the latest attempt suggests.
func adviceAfter(job *v1alpha1.GPUJob, last *v1alpha1.AttemptRecord, gates []string) (all []string) {
	say := func(format string, args ...any) { all = append(all, fmt.Sprintf(format, args...)) }
	status := &job.Status
	onceEnded := func(format string) {
		if status.Phase.Finished() && last.Role != "" {
			say(format, job.Name+" --role "+last.Role)
		} else if status.Phase.Finished() {
			say(format, job.Name)
		}
	}
	readLogs := func(flags string) {
		if len(status.Workers) > 1 && last.Rank != nil && flags == "" {
			flags = fmt.Sprintf(" --rank %d", *last.Rank)
		}
		if !status.Phase.Finished() {
			flags += fmt.Sprintf(" --attempt %d", last.Attempt)
		}
		say("Read its output with 'kubectl gpujob logs %s%s'.", job.Name, flags)
	}
	switch last.Reason {
	case v1alpha1.ReasonOOMKilled:
		say("Use less memory, or ask for more: this is the container's own memory, not the GPU's.")
		onceEnded("Try 'kubectl gpujob rerun %s --memory SIZE'.")
	case v1alpha1.ReasonStorageLimit:
		say("Raise the limit on ephemeral-storage, or write to a volume.")
		onceEnded("Try 'kubectl gpujob rerun %s --volume PVC:/path'.")
	case v1alpha1.ReasonCannotStart:
		say("If something is missing, make it. The job tries again by itself, and holds no GPUs meanwhile.")
	case v1alpha1.ReasonStartTimeout:
		if len(gates) > 0 {
			say("Check that something lifts the scheduling gate %s from the pods in time.", strings.Join(gates, ", "))
		}
		say("Check the image, Secrets and volumes; for a very large image, raise spec.startTimeoutSeconds.")
	case v1alpha1.ReasonWorkerFailed:
		if strings.Contains(last.Output, "CUDA out of memory") {
			say("Use a smaller batch, or cards with more memory.")
			onceEnded("Try 'kubectl gpujob rerun %s --gpu-memory SIZE'.")
		}
		if code := ptr.Deref(last.ExitCode, 0); code == 126 || code == 127 || code == 128 {
			say("Check that the command exists, in the image or the code, and is executable.")
		}
		readLogs("")
	case v1alpha1.ReasonFatalExitCode:
		onceEnded("Mend the cause and use 'kubectl gpujob rerun %s'; with --fail-on= that exit code is retried like any other.")
		readLogs("")
	case v1alpha1.ReasonRetryRequested:
		if !status.Phase.Finished() {
			say("It restarts for as long as it exits with that code. If that is not meant, end it with 'kubectl gpujob cancel %s'.", job.Name)
		}
		readLogs("")
	case v1alpha1.ReasonStalled:
		say("Look for a worker that hung: it keeps the others waiting in a collective.")
		say("If it was only quiet, print more often or raise the timeout.")
		if status.Phase.Finished() {
			say("Try 'kubectl gpujob rerun %s --stall-timeout LIMIT'.", job.Name)
		}
		readLogs(" --tail 5 --timestamps")
	}
	return all
}
