package controller

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Why a status says that an attempt ended, held against what really happened.
// "Not promised" names an item of that list in docs/reliability.md.

// simFaultWait is how long after a crash the docs let the fault behind it reach the controller.
const simFaultWait = 6 * time.Second

// checkCause runs as a status that gives a new cause lands.
func (s *simulation) checkCause(job *simJob, cause v1alpha1.AttemptRecord) {
	a := s.attemptMeant(job, cause.Attempt)
	if a == nil {
		s.fail(simRuleTrueCause, "attempt %d of %s ends as %s, and was never launched", cause.Attempt, job.object.Name, cause.Reason)
		return
	}
	rule := simRuleTrueCause
	if slices.Contains(simOwnFailures, cause.Reason) {
		rule = simRuleRetries
	} else if cause.Reason == v1alpha1.ReasonPreempted {
		rule = simRulePreemption
	}
	if s.checkStopForTeam(job, a, cause); !s.cameTrue(job, a, cause) {
		s.fail(rule, "attempt %d of %s ends as %s, which is not so: %s", cause.Attempt, job.object.Name, cause.Reason, cause.Message)
	}
}

// attemptMeant finds the attempt of this number that the sender of a status can have meant, or nil.
// A dead leader's late write is about the pods of its own time. A bind counts once it is sent, for it may land.
func (s *simulation) attemptMeant(job *simJob, number int32) *simAttempt {
	for _, w := range slices.Backward(s.workers) {
		if w.job == job && w.number == number && !w.bindSentAt.IsZero() && !w.bindSentAt.After(s.sender.sentAt) {
			if w.attempt == nil {
				s.checkNewAttempt(w)
			}
			return w.attempt
		}
	}
	return nil
}

func (s *simulation) cameTrue(job *simJob, a *simAttempt, cause v1alpha1.AttemptRecord) bool {
	some := func(test func(*simWorker) bool) bool { return slices.ContainsFunc(a.workers, test) }
	befell := func(reasons ...string) bool {
		return some(func(w *simWorker) bool {
			return slices.ContainsFunc(w.mishaps, func(reason string) bool { return slices.Contains(reasons, reason) })
		})
	}
	born := a.workers[0].pod.CreationTimestamp.Time
	// Not promised, "A fresh view of a node": a fault counts until its end has reached the controller.
	nodeShowed := func(w *simWorker, test func(*simVersion) bool) bool {
		return s.nodes.history[w.node].believedSince(born).some(test)
	}
	switch cause.Reason {
	case v1alpha1.ReasonCompleted:
		return !some(func(w *simWorker) bool {
			return !w.succeeded && w.asked().role == 0 && (w.rank == 0 || job.object.Spec.SuccessPolicy != v1alpha1.SuccessPolicyLeader)
		})
	case v1alpha1.ReasonCancelled:
		return job.object.Spec.Cancel
	case v1alpha1.ReasonSuspended:
		return job.object.Spec.Suspend
	case v1alpha1.ReasonTimeLimit:
		return s.outOfTime(job)
	case v1alpha1.ReasonEdited:
		return a.workers[0].spec != simSpecOf(job.object)
	case v1alpha1.ReasonPreempted:
		return befell(v1alpha1.ReasonPreempted) || s.outranked(job, *a.workers[0].pod.Spec.Priority, cause.Message, born)
	case v1alpha1.ReasonReclaimed:
		return s.teams && len(s.reclaims[len(s.reclaims)-1].claimants) > 0
	case v1alpha1.ReasonNodeDrained:
		return some(func(w *simWorker) bool {
			// A cordon stops only a worker that the controller has not seen bound.
			bound := s.pods.historyOf(w.pod).where(simPodShows(func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })).some(s.sender.wasGiven)
			return nodeShowed(w, simNodeShows(func(node *corev1.Node) bool {
				return node.Annotations[v1alpha1.AnnotationDrain] != "" || node.Spec.Unschedulable && !bound
			}))
		})
	case v1alpha1.ReasonGPUCordoned:
		return some(func(w *simWorker) bool {
			return nodeShowed(w, simNodeShows(func(node *corev1.Node) bool {
				return slices.Contains(w.gpus, node.Annotations[v1alpha1.AnnotationCordonGPUs])
			}))
		})
	case v1alpha1.ReasonNodeLost:
		return some(func(w *simWorker) bool { return w.abandoned || nodeShowed(w, simShowsOutage) })
	case v1alpha1.ReasonGPUFailed:
		return some(func(w *simWorker) bool {
			if w.kind == inventory.Counted {
				return nodeShowed(w, simShowsLowCount)
			}
			return s.slices.history[w.node].believedSince(born).some(simShowsFault(w.gpus...))
		})
	case v1alpha1.ReasonGPUsTaken:
		return some(s.lostRoomToOthers) && !some(func(w *simWorker) bool {
			return !w.startedAt.IsZero() && w.startedAt.Before(s.sender.began) && len(a.workers) > 1
		})
	case v1alpha1.ReasonPodLost:
		return s.wasLost(a.workers[*cause.Rank])
	case v1alpha1.ReasonCannotStart:
		return a.workers[0].spec.image == simBadImage && cause.StopTime.Sub(born) >= 2*time.Minute
	case v1alpha1.ReasonStartTimeout:
		due := born.Add(time.Duration(ptr.Deref(job.object.Spec.StartTimeoutSeconds, 1800)) * time.Second)
		for _, earlier := range job.attempts {
			if earlier != a && earlier.workers[0].spec == a.workers[0].spec && a.workers[0].spec.image == simBadImage && !earlier.closedAt.IsZero() {
				due = due.Add(-earlier.closedAt.Sub(earlier.workers[0].pod.CreationTimestamp.Time))
			}
		}
		// Not promised, "A start that is reported late": the worker's start had not reached the controller when it stopped.
		return !cause.StopTime.Time.Before(due) && some(func(w *simWorker) bool {
			return !s.pods.historyOf(w.pod).some(func(v *simVersion) bool {
				return v.obj.(*corev1.Pod).Status.Phase != corev1.PodPending && v.seenBefore(cause.StopTime.Add(-simStall))
			})
		})
	case v1alpha1.ReasonRetryRequested:
		// The kubelet shows an exit before it says that it sent the signal.
		w := a.workers[*cause.Rank]
		return simMeaningOf(w.exit.ExitCode, job) == cause.Reason && (slices.Contains(w.mishaps, cause.Reason) || w.verdict != "")
	case v1alpha1.ReasonStalled:
		return s.hasStalled(job, a, cause.StopTime.Time)
	case v1alpha1.ReasonWorkerFailed, v1alpha1.ReasonFatalExitCode:
		if cause.ExitCode != nil && simMeaningOf(*cause.ExitCode, job) != cause.Reason {
			return false
		}
		if cause.Reason == v1alpha1.ReasonWorkerFailed && (befell(simOwnFailures...) || s.retryRequestWasHidden(a, cause)) {
			return true
		}
		if a.crash != nil && s.causeCameLate(a.crash) {
			s.count("retry spent for lack of evidence")
			return true
		}
	}
	return befell(cause.Reason)
}

// wasLost reports whether somebody else took the worker's pod or claim before its success was certain.
func (s *simulation) wasLost(w *simWorker) bool {
	// Not promised, "A write that lands late": a dead leader's status may tell of pods that the next has rolled back.
	if w.tornEarly || w.rolledBackBy != nil && w.rolledBackBy != w.creator && w.attempt.recordedLate {
		return true
	}
	versions := s.pods.historyOf(w.pod)
	endGiven := versions.where(simPodShows(simEnded)).some(s.sender.wasGiven)
	if !slices.Contains(w.mishaps, v1alpha1.ReasonPodLost) {
		// Not promised, "At most once": a pod that could be stopped only by deleting it went while a watch was cut off.
		return w.stopRefused && w.gone && !endGiven
	}
	if !w.successShown {
		return true
	}
	// Not promised, "At most once": the pod is deleted, and neither its final phase nor a status told this leader of the success.
	exitGiven := versions.where(simPodShows(func(pod *corev1.Pod) bool { return simMainState(pod).Terminated != nil && !simToldToStop(pod) })).some(s.sender.wasGiven)
	// A late create of its name takes its place in the leader's memory too.
	replaced := s.pods.history[simKey(w.pod)].last().obj.GetUID() != w.pod.UID
	return (w.gone || podset.Deleting(w.pod)) && !w.successStored && (!exitGiven || !endGiven || replaced)
}

// simCrash is the first crash of an attempt that was not the job's fault.
type simCrash struct {
	at time.Time
	// origin is the worker that the fault struck, and gpus those of its GPUs that had failed.
	origin *simWorker
	gpus   []string
}

// causeCameLate reports whether the evidence of the very fault behind a crash was kept from the controller.
func (s *simulation) causeCameLate(crash *simCrash) bool {
	w, due := crash.origin, crash.at.Add(simFaultWait)
	if s.now.Before(due) {
		return false
	}
	if len(crash.gpus) > 0 {
		// Not promised, "Faults that NVML does not report": the slice showed the fault too late, or went with its agent.
		if s.sender.began.Before(due) {
			due = s.sender.began
		}
		if w.kind == inventory.Counted {
			// Not promised, as above: the count did not fall below that at the attempt's start, or not in time.
			atStart := s.nodes.history[w.node].believedSince(w.pod.CreationTimestamp.Time).where(func(v *simVersion) bool { return v.storedAt.Before(crash.at) })
			return atStart.some(simShowsLowCount) || s.nodes.history[w.node].believedSince(due).some(func(v *simVersion) bool { return !simShowsLowCount(v) })
		}
		return s.slices.history[w.node].believedSince(due).some(func(v *simVersion) bool { return !simShowsFault(crash.gpus...)(v) })
	}
	// Not promised, as above: the pod's deletion or the kubelet's reason came late, or the pod was force-deleted before its node could answer.
	told := s.pods.historyOf(w.pod).where(simPodShows(func(pod *corev1.Pod) bool {
		exit := simMainState(pod).Terminated
		return pod.Status.Reason != "" && pod.Status.Reason != "DeadlineExceeded" || exit != nil && exit.Reason == "Unknown" || podset.Deleting(pod) && !w.stopped
	}))
	if len(told) > 0 || w.forced {
		return !told.some(func(v *simVersion) bool { return s.sender.wasGiven(v) && v.handled[s.sender.leader].Before(due) })
	}
	// Not promised, as above: the node was marked not ready, and that reached the controller only once it was over.
	nodes := s.nodes.history[w.node].believedSince(crash.at)
	i := slices.IndexFunc(nodes, simShowsOutage)
	if i < 0 {
		return false
	}
	back := slices.IndexFunc(nodes[i:], simNodeShows(simReady))
	return !nodes[i].seenBefore(s.sender.began) || back > 0 && !nodes[i].seenBefore(nodes[i+back].storedAt)
}

// outranked reports whether the job that a victim is told of could preempt it, at some time since the victim began.
func (s *simulation) outranked(victim *simJob, priority int32, message string, since time.Time) bool {
	return slices.ContainsFunc(s.everyJob, func(other *simJob) bool {
		who := "job " + other.object.Name + ","
		namespace := other.object.Namespace
		if namespace != victim.object.Namespace {
			who = "namespace " + namespace + ","
		}
		lenient := s.namespaces.history[namespace].some(func(v *simVersion) bool { return v.obj.GetLabels()[simLabelStrict] == "" })
		if other == victim || !strings.Contains(message, who) || other.object.Spec.Template.Spec.HostIPC && !lenient {
			return false
		}
		return s.jobs.historyOf(other.object).believedSince(since).some(func(v *simVersion) bool {
			class := s.classes.get("", v.obj.(*v1alpha1.GPUJob).Spec.PriorityClassName)
			return !v.gone && (class == nil && priority < 0 || class != nil && class.PreemptionPolicy == nil && class.Value > priority)
		})
	})
}
