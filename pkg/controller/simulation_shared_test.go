package controller

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Scenarios with every kind of node, and with pods that are not GPUJobs on the shared ones.

var simSharedKinds = []inventory.Kind{inventory.Counted, inventory.SharedAgent, inventory.SharedNVIDIA}

func TestSimulatedOccupancyIsPublishedAgainThoughTheControllersViewIsTheSame(t *testing.T) {
	simulateStaged(t, 1, func(s *simulation) {
		m := s.machines[0]
		s.relabel()
		s.stepUntil(func() bool { return m.change != "" && s.emptied(m) })
		s.systemConfigMaps.remove(s.occupancy())
		s.leader.c.queue.Add(key{kind: occupancyKind})
		if s.runFor(time.Minute); !m.kind.Shared() {
			s.fail(simRuleProgress, "%s has not turned shared", m.name)
		}
	})
}

func TestSimulatedNodeKeepsItsKindUnderAClaimThatTheWatchHides(t *testing.T) {
	simulateStaged(t, 0, func(s *simulation) {
		s.kinds = []inventory.Kind{inventory.SharedAgent}
		s.addMachine("H100", 2)
		s.runFor(time.Second)
		s.claims.feed.stall(time.Minute, false)
		s.createOtherPod(inventory.SharedAgent, 1, corev1.RestartPolicyNever, 30*time.Second)
		s.runFor(time.Second)
		// The claim stays allocated after its pod has gone.
		s.after(20*time.Second, s.pauseClaimController(s.pods.all[0]))
		s.deletePod(s.pods.all[0], true)
		s.relabel()
		if s.runFor(2 * time.Minute); s.machines[0].kind.Shared() {
			s.fail(simRuleProgress, "the node has not turned exclusive")
		}
	})
}

func TestSimulatedOrphanOnACountedNodeCountsUnderMaxGPUs(t *testing.T) {
	for _, newLeader := range []bool{false, true} {
		simulateStaged(t, 0, func(s *simulation) {
			s.kinds = []inventory.Kind{inventory.Counted}
			s.addMachine("H100", 8)
			s.gpuQuotas.put(&v1alpha1.GPUQuota{
				ObjectMeta: s.newMeta(metav1.ObjectMeta{Namespace: "a", Name: v1alpha1.QuotaName}), Spec: v1alpha1.GPUQuotaSpec{MaxGPUs: new(int32(2))},
			})
			s.teams = true
			s.crash() // The next leader watches the GPUQuotas.
			s.runFor(time.Minute)
			first := s.create("a", "first", s.plainSpec(1, 2, ""), s.drawHabits(5*time.Minute))
			s.runFor(5 * time.Second)
			s.deleteJob(first.object, metav1.FinalizerOrphanDependents)
			if s.runFor(5 * time.Second); newLeader {
				s.crash()
			}
			second := s.create("a", "second", s.plainSpec(1, 2, ""), s.drawHabits(time.Second))
			if s.runFor(time.Minute); len(second.attempts) > 0 {
				s.fail(simRuleWithinQuota, "a job has started beside an orphan that has all of maxGPUs")
			}
		})
	}
}

func TestSimulatedDeletedOrphanOnALostSharedNodeFreesItsQuota(t *testing.T) {
	simulateStaged(t, 0, func(s *simulation) {
		s.kinds = []inventory.Kind{simPick(s, inventory.Counted, inventory.SharedAgent)}
		s.addMachine("H100", 8)
		s.quotas.put(&corev1.ResourceQuota{
			ObjectMeta: s.newMeta(metav1.ObjectMeta{Namespace: "a", Name: simQuotaName}),
			Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}},
		})
		orphaned := s.create("a", "orphaned", s.plainSpec(1, 1, ""), s.drawHabits(time.Hour))
		s.runFor(5 * time.Second)
		s.silence(s.machines[0], true)
		s.deleteJob(orphaned.object, metav1.FinalizerOrphanDependents)
		s.addMachine("H100", 8)
		s.create("a", "next", s.plainSpec(1, 1, ""), s.drawHabits(time.Second))
		s.runFor(5 * time.Minute)
		s.removeLeftovers()
		if s.runFor(5 * time.Minute); len(s.claims.all) > 0 {
			s.fail(simRuleLeak, "the orphan's claim is left")
		}
	})
}

func TestSimulatedNewLeaderHoldsAPromiseToMaxGPUs(t *testing.T) {
	simulateStaged(t, 0, func(s *simulation) {
		s.kinds, s.teams = []inventory.Kind{inventory.Counted}, true
		s.addMachine("H100", 8)
		s.addMachine("H100", 8)
		s.setTeam("a", v1alpha1.GPUQuotaSpec{MaxGPUs: new(int32(4))})
		s.crash() // The next leader watches the GPUQuotas.
		spec := s.plainSpec(1, 4, "low")
		spec.Template.Spec.TerminationGracePeriodSeconds, spec.Template.Spec.NodeSelector = new(int64(90)), s.machines[0].labels()
		victim := s.create("a", "victim", spec, simHabits{runTime: time.Hour, onSignal: 137})
		s.runFor(2 * time.Minute)
		// It is restored first, by its name, and its room is free.
		spec = s.plainSpec(1, 4, "high")
		spec.Template.Spec.NodeSelector = s.machines[1].labels()
		s.create("a", "preemptor", spec, s.drawHabits(time.Second))
		s.runUntil(func() bool { return victim.object.Status.Stopping != nil })
		s.crash()
	})
}

func TestSimulatedNoGateIsLiftedBeforeThatOfRankZero(t *testing.T) {
	simulateStaged(t, 0, func(s *simulation) {
		s.kinds = []inventory.Kind{inventory.Counted}
		s.addMachine("H100", 8)
		s.create("a", "gang", s.plainSpec(2, 1, ""), s.drawHabits(time.Second))
		lifts := 0
		s.beforeRequest = func(verb, name string) {
			if verb != "lift the gate of" {
				return
			}
			if first := s.pods.all[0]; lifts == 0 {
				s.pods.put(first.DeepCopy())
			} else if name != first.Name && podset.Gated(first) {
				s.fail(simRuleGang, "%s is launched first", name)
			}
			lifts++
		}
	})
}

func TestSimulatedRefusalThatAStalledWatchStillShowsStopsNothing(t *testing.T) {
	simulateStaged(t, 0, func(s *simulation) {
		s.kinds = []inventory.Kind{inventory.Counted}
		s.addMachine("H100", 8)
		job := s.create("a", "refused", s.plainSpec(1, 1, ""), s.drawHabits(time.Minute))
		s.stepUntil(func() bool { return len(s.workers) > 0 })
		s.workers[0].unschedulable = true
		s.runFor(3 * time.Second)
		s.pods.feed.stall(time.Minute, false)
		s.workers[0].unschedulable = false
		s.wakeScheduler()
		if s.runUntil(func() bool { return job.object.Status.Phase.Finished() }); len(job.attempts) != 1 {
			s.fail(simRuleTrueCause, "a job that had been bound was restarted")
		}
	})
}

func TestSimulatedGPULostBeforeAnUngatedCreateIsAnsweredSpendsNoRetry(t *testing.T) {
	for _, newLeader := range []bool{false, true} {
		simulateStaged(t, 0, func(s *simulation) {
			s.kinds = []inventory.Kind{inventory.Counted}
			s.addMachine("H100", 8)
			s.runFor(time.Second)
			s.beforeRequest = func(verb, _ string) {
				if s.weather.unanswered = 0; verb == "create pod" && len(s.workers) == 0 {
					s.weather.unanswered = 1
				} else if verb == "get pod" {
					s.leader.sleep(10 * time.Second)
				}
			}
			job := s.create("a", "unlucky", s.plainSpec(1, 1, "low"), s.drawHabits(time.Minute))
			s.stepUntil(func() bool { return len(s.workers) > 0 && s.workers[0].stage == simRunning })
			w, m := s.workers[0], s.machines[0]
			m.broken[w.gpus[0]] = true
			s.crashWorker(w, w)
			if s.publishCount(m); newLeader {
				s.crash()
			}
			if s.runUntil(func() bool { return job.object.Status.Phase.Finished() }); job.object.Status.Failures > 0 {
				s.fail(simRuleRetries, "a GPU's fault spent a retry")
			}
		})
	}
}

func TestSimulatedLateLiftOfAGateMissesAnOrphan(t *testing.T) {
	simulateStaged(t, 0, func(s *simulation) {
		s.kinds = []inventory.Kind{inventory.Counted}
		s.addMachine("H100", 8)
		job := s.create("a", "orphaned", s.plainSpec(2, 1, ""), s.drawHabits(time.Minute))
		s.beforeRequest = func(verb, _ string) {
			if verb == "lift the gate of" && !podset.Deleting(job.object) {
				s.deleteJob(job.object, metav1.FinalizerOrphanDependents)
				s.leader.sleep(10 * time.Second)
			}
		}
		if s.runFor(time.Minute); !job.gone || len(s.pods.all) != 2 || slices.ContainsFunc(s.pods.all, simLaunched) {
			s.fail(simRuleNoRivals, "an orphan whose room nothing records has gone to kube-scheduler")
		}
	})
}

func TestSimulatedSecondPodOfAWorkersNameIsNotTheWorker(t *testing.T) {
	simulateStaged(t, 0, func(s *simulation) {
		s.kinds = []inventory.Kind{inventory.Counted}
		s.addMachine("H100", 8)
		s.runFor(time.Second) // A job that a new leader finds would wait out the last one's requests.
		job := s.create("a", "replaced", s.plainSpec(1, 1, ""), s.drawHabits(time.Minute))
		s.stepUntil(func() bool { return len(s.pods.all) > 0 })
		made := s.pods.all[0]
		s.runFor(5 * time.Second)
		// The controller never sees the name unused.
		s.pods.feed.stalledUntil = s.now.Add(time.Second)
		s.deletePodAsUser(job.attempts[0].workers[0], true)
		if _, err := s.createPod(made, false); err != nil {
			t.Error(err)
		}
		if s.runFor(30 * time.Second); job.object.Status.Attempt != 2 {
			s.fail(simRuleGang, "the worker was deleted, and the job is %s", simDescribeJob(job.object))
		}
	})
}

// simSharing plays a scenario on nodes of any kinds, with other pods coming and going.
func simSharing(scenario func(*simulation)) func(*simulation) {
	return func(s *simulation) {
		// Gangs need several nodes of a kind.
		usual := simPick(s, simSharedKinds...)
		s.kinds = []inventory.Kind{usual, usual, usual, simPick(s, simSharedKinds...), inventory.Exclusive}
		for range s.rand.IntN(12) {
			s.sometime(simPick(s, 20*time.Second, 2*time.Minute), s.submitOtherPod)
		}
		scenario(s)
	}
}

// simOnAnyKind plays a scenario on nodes that are all of one kind.
func simOnAnyKind(scenario func(*simulation)) func(*simulation) {
	return func(s *simulation) {
		s.kinds = []inventory.Kind{simPick(s, inventory.Exclusive, simPick(s, simSharedKinds...))}
		scenario(s)
	}
}

// simStream has a gang that needs every GPU wait while other pods, which would always fill them, keep coming.
func simStream(s *simulation) {
	s.kinds = []inventory.Kind{simPick(s, simSharedKinds...)}
	s.addMachine("H100", 2)
	s.addMachine("H100", 2)
	s.addNamespace("a", false)
	s.weather.rejection, s.weather.badPrepare = 0, 0
	s.begin()
	stream := func() {
		s.createOtherPod(s.kinds[0], 1, corev1.RestartPolicyNever, s.between(time.Minute, 2*time.Minute))
		s.runFor(10 * time.Second)
	}
	for range 6 {
		stream()
	}
	gang, submitted := s.create("a", "gang", s.plainSpec(2, 2, ""), s.drawHabits(time.Second)), s.now
	s.upsetController(60)
	for s.failure == nil && !gang.object.Status.Phase.Finished() {
		// The allowance is for requests that hang and controllers that die.
		if stream(); s.now.Sub(submitted) > 12*time.Minute {
			s.fail(simRuleNoStarving, "the gang has yet to run: %s", simDescribeJob(gang.object))
		}
	}
	s.calm()
}

func (s *simulation) submitOtherPod() {
	if m := simPick(s, s.machines...); m.kind.Shared() {
		policy := simPick(s, corev1.RestartPolicyNever, corev1.RestartPolicyNever, corev1.RestartPolicyAlways)
		s.createOtherPod(m.kind, simPick[int64](s, 1, 1, 2), policy, s.between(2*time.Second, 2*time.Minute))
	}
}

// createOtherPod asks for GPUs as users do on such nodes. The pod is deleted after its life, whether it ran or not.
func (s *simulation) createOtherPod(kind inventory.Kind, gpus int64, policy corev1.RestartPolicy, life time.Duration) {
	pod := &corev1.Pod{
		ObjectMeta: s.newMeta(metav1.ObjectMeta{Namespace: "other", Name: fmt.Sprint("notebook-", s.next())}),
		Spec: corev1.PodSpec{
			SchedulerName: corev1.DefaultSchedulerName, RestartPolicy: policy, TerminationGracePeriodSeconds: new(int64(2)),
			Containers: []corev1.Container{simContainer(simMainContainer, "notebook", 1)},
		},
	}
	if kind == inventory.Counted {
		pod.Spec.Containers[0].Resources.Requests[inventory.NVIDIAResource] = *resource.NewQuantity(gpus, resource.DecimalSI)
	}
	s.count("other pod with GPUs")
	s.pods.put(pod)
	if s.workerByUID[pod.UID].kind = kind; kind != inventory.Counted {
		s.claims.put(&resourcev1.ResourceClaim{
			ObjectMeta: s.newMeta(metav1.ObjectMeta{
				Namespace: pod.Namespace, Name: pod.Name, OwnerReferences: []metav1.OwnerReference{{Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)}},
			}),
			Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{
				{Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: kind.Driver(), Count: gpus}},
			}}},
		})
	}
	s.after(life, func() {
		if current := s.pods.current(pod); current != nil {
			s.deletePod(current, false)
		}
	})
}

// notePlace is for a new worker. On a shared node its place is all that it has until kube-scheduler binds it.
func (s *simulation) notePlace(w *simWorker) {
	placement := podset.PlacementOf(w.pod)
	switch m := s.machine(placement.Node); {
	case w.asked().gpus == 0:
		s.count("worker without GPUs")
		w.kind = inventory.Counted // It is like such a worker: kube-scheduler binds it, and it has no claim.
	case !slices.ContainsFunc(w.pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == v1alpha1.TaintReserved }):
	case m.kind == inventory.Exclusive:
		w.kind = inventory.SharedAgent // It has changed since.
	default:
		w.kind = m.kind
	}
	if w.kind.Shared() {
		w.node = placement.Node
		for _, d := range placement.Devices {
			w.gpus = append(w.gpus, d.UUID)
		}
	}
}

// noteStatusSent is noteBindSent for shared nodes, where the status is what launches an attempt.
func (s *simulation) noteStatusSent(job *v1alpha1.GPUJob, status *v1alpha1.GPUJobStatus, by simSender) {
	launches := func(st *v1alpha1.GPUJobStatus) bool {
		return slices.ContainsFunc(st.Workers, func(w v1alpha1.WorkerStatus) bool { return w.PodUID != "" })
	}
	if !launches(status) || launches(&job.Status) && job.Status.Attempt == status.Attempt {
		return
	}
	for _, recorded := range status.Workers {
		w := s.workerByUID[recorded.PodUID]
		if w == nil { // It is on an exclusive node, beside a worker without GPUs.
			named := s.workersWhere(func(w *simWorker) bool { return w.pod.Name == recorded.Pod && w.node != "" })
			w = named[len(named)-1]
		}
		if w.bindSentAt.IsZero() && w.rank == 0 {
			s.checkStart(w)
		}
		if w.bindSentAt.IsZero() && w.kind.Shared() {
			s.checkPromises(w, by)
		}
		s.noteBindSent(w.pod)
	}
}

// checkSharedRoom runs as a worker's gate is lifted. Only other pods may then be in its way.
func (s *simulation) checkSharedRoom(w *simWorker) {
	recordsItself := len(w.attempt.workers) == 1 && simCounted(w.pod) > 0
	if !recordsItself && w.job.object.Status.AttemptStartTime == nil && w.attempt.recordedAt.IsZero() {
		s.fail(simRuleRecord, "%s goes to kube-scheduler before a status records its room", w.pod.Name)
	}
	if w.asked().gpus == 0 || w.storedLate { // Not promised, "A create that is stored late".
		return
	}
	gpus := simCounted(w.pod)
	for _, other := range s.workersWhere(func(o *simWorker) bool {
		return o != w && o.node == w.node && o.live() && simLaunched(o.pod) && !o.abandoned && !o.storedLate && len(o.pod.OwnerReferences) > 0
	}) {
		gpus += simCounted(other.pod)
		shares := w.kind != inventory.Counted && slices.ContainsFunc(other.gpus, func(gpu string) bool { return slices.Contains(w.gpus, gpu) })
		if shares || gpus > int64(len(s.machine(w.node).gpus)) {
			s.fail(simRuleNoRivals, "%s is sent to %s, where %s has its GPUs", w.pod.Name, w.node, other.pod.Name)
		}
	}
}

// checkSharedOccupancy is checkOccupancy for a shared node, where the controller must count every pod's GPUs.
func (s *simulation) checkSharedOccupancy(m *simMachine, occupied []int) {
	node := s.nodes.get("", m.name)
	if m.kind == inventory.Counted && node != nil && int64(len(occupied)) < min(s.countedBound(m), int64(inventory.AllocatableGPUs(node))) {
		s.fail(simRuleRecord, "pods have %d GPUs of %s, and the controller counts %d", s.countedBound(m), m.name, len(occupied))
	}
}

// checkEmpty runs as a node changes its kind.
func (s *simulation) checkEmpty(m *simMachine) {
	for _, claim := range s.claims.all {
		if podset.NodeOf(claim) == m.name {
			s.fail(simRuleOneAllocator, "%s changes its kind while claim %s has %v", m.name, claim.Name, s.gpusOf(claim))
		}
	}
}

// checkTaints runs as the controller's change of a node lands.
func (s *simulation) checkTaints(before, after *corev1.Node) {
	if hasReservedTaint(after) && !hasReservedTaint(before) {
		if s.count("taint"); !inventory.LabelledShared(before) {
			s.fail(simRuleOtherPods, "%s is tainted, and is not shared", before.Name)
		}
	}
}

// lostRoomToOthers reports whether something that is no worker of a living job had GPUs or CPUs of the node since.
func (s *simulation) lostRoomToOthers(w *simWorker) bool {
	return slices.ContainsFunc(s.workers, func(other *simWorker) bool {
		stranger := other.job == nil || other.job.gone || other.abandoned || other.forced || len(other.pod.OwnerReferences) == 0
		return stranger && other.pod.Spec.NodeName == w.node &&
			s.pods.historyOf(other.pod).believedSince(w.pod.CreationTimestamp.Time).some(func(v *simVersion) bool { return !v.gone }) ||
			stranger && other.node == w.node && s.claims.history[simKey(other.pod)].changedSince(w.pod.CreationTimestamp.Time)
	})
}
