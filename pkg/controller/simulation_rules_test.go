package controller

import (
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// The rules, as a failure names them. The numbers are those of docs/reliability.md.
const (
	simRuleOneClaim     = "rule 1: a GPU belongs to at most one claim with a live pod"
	simRuleOneAllocator = "rule 1: each node has one allocator at a time"
	simRuleNoRivals     = "rule 1: workers never compete with each other at kube-scheduler"
	simRuleRecord       = "rule 2: allocated claims are the record of who holds a GPU"
	simRuleLivePod      = "rule 2: a GPU is not free while its pod lives, even if the claim is deleted"
	simRuleLeak         = "rule 2: nothing is held or remembered for a job that has ended"
	simRuleGang         = "rule 3: no worker is bound until all have their GPUs, and two attempts never run at once"
	simRuleLostNode     = "rule 3: a pod is given up only if the API server shows its node as lost"
	simRuleNumber       = "rule 3: an attempt's number is stored before its pods are made"
	simRuleUpToDate     = "rule 4: a job that says it is up to date runs the current spec"
	simRuleRetries      = "rule 5: only the job's own failure spends a retry, and restarts that repeat are backed off"
	simRuleCauseFirst   = "rule 5: the cause of a stop is stored before a pod is stopped"
	simRuleSaysWhy      = "rule 6: a job that is not running says why"
	simRuleTrueCause    = "rule 6: an attempt ends only for a cause that is true"
	simRuleProgress     = "rule 7: one bad job, node or GPU never holds up the others"
	simRuleIdle         = "rule 8: an idle cluster causes no writes"
	simRuleBarrier      = "rule 9: where kube-scheduler binds an attempt's pods, no container starts until all of them have a node"
	simRuleEviction     = "rule 10: nobody is evicted for a job that then does not start"
	simRulePromise      = "rule 10: promised room is not given away"
	simRuleNoLoop       = "rule 10: a borrower is not started and reclaimed in a loop"
	simRuleHonesty      = "rule 11: a job that could start with no time limit could also start with one"
	simRuleReclaimFires = "rule 12: a job that fits its team's guarantee gets its GPUs back"
	simRuleGuarantee    = "rule 12: a job within its team's guarantee is never stopped for another team"
	simRuleLogs         = "rule 13: the logs of the last attempt, and of rank 0 and the first to fail in the three before, can be read"
	simRuleWithinQuota  = "rule 14: no namespace takes GPUs past a quota"
	simRuleNoDelay      = "rule 14: no namespace delays another by more than its share"
	simRulePanic        = "rule 14: nothing makes the controller panic"
)

// What other pages of the manual promise.
const (
	simRuleWanted     = "jobs.md: only a job that is to run is started"
	simRuleLimit      = "jobs.md: a time limit ends a job on time"
	simRuleFit        = "scheduling.md: a worker goes only where it fits and is welcome"
	simRulePreemption = "scheduling.md: preemption takes only strictly lower priority, and no more than is needed"
	simRuleBackfill   = "scheduling.md: backfill does not delay the job that holds the reservation"
	simRuleOtherPods  = "shared-nodes.md: pods that are not GPUJobs are left alone"
	simRuleNoStarving = "shared-nodes.md: other pods cannot starve a gang"
	simRuleAccounts   = "accounts.md: the accounts count all use, and none twice"
)

// afterStep checks what must hold at every moment. The rules about single writes are checked as those land.
func (s *simulation) afterStep() {
	if s.unchecked {
		s.unchecked = false
		s.checkOneClaim()
		s.checkUpToDate()
	}
	s.springAmbushes()
	if l := s.leader; l != nil {
		if l.tend(); l.begun && l.currentAt.Equal(s.now) && s.occupancyChecked.Before(s.lastChange) {
			s.occupancyChecked = s.now
			s.checkOccupancy()
		}
	}
}

func (s *simulation) checkOneClaim() {
	for i, claim := range s.claims.all {
		if claim.Status.Allocation == nil || !s.ownerOf(claim).live() {
			continue
		}
		for _, other := range s.claims.all[:i] {
			if gpu := s.sharedGPU(claim, other); gpu != "" && s.ownerOf(other).live() {
				s.fail(simRuleOneClaim, "%s is allocated to both %s and %s", gpu, other.Name, claim.Name)
			}
		}
	}
}

func (s *simulation) sharedGPU(a, b *resourcev1.ResourceClaim) string {
	if a.Status.Allocation != nil && b.Status.Allocation != nil {
		for _, gpu := range s.gpusOf(a) {
			if slices.Contains(s.gpusOf(b), gpu) {
				return gpu
			}
		}
	}
	return ""
}

func (s *simulation) checkUpToDate() {
	for _, pod := range s.pods.all {
		w := s.workerByUID[pod.UID]
		if w.job == nil || w.job.gone || !w.live() || w.abandoned || !simLaunched(pod) {
			continue
		}
		if job := w.job.object; w.spec != simSpecOf(job) && job.Status.ObservedGeneration == job.Generation && !podset.Deleting(job) &&
			meta.IsStatusConditionTrue(job.Status.Conditions, v1alpha1.ConditionUpToDate) {
			s.fail(simRuleUpToDate, "%s runs %+v, and the spec is %+v", pod.Name, w.spec, simSpecOf(job))
		}
	}
}

// checkOccupancy runs whenever the controller has seen everything. A restarted
// controller and one that has run all along are both held to the same truth.
func (s *simulation) checkOccupancy() {
	sc := s.leader.c.scheduler
	occupied, passDue, may := sc.occupancy(), sc.scheduler.Dirty(), map[string]bool{}
	for _, job := range s.everyJob {
		for _, slot := range sc.grant(cluster.IDOf(job.object)).Slots {
			for _, d := range slot.GPUs {
				may[d.UUID] = true
			}
		}
	}
	for _, job := range s.jobs.all {
		for _, w := range job.Status.Workers {
			for _, d := range w.Devices {
				may[d.UUID] = may[d.UUID] || job.Status.NodeKind != "" && s.pods.get(job.Namespace, w.Pod) != nil && w.EndTime == nil
			}
		}
	}
	mustOccupy := func(rule string, w *simWorker, gpus []string) {
		for _, gpu := range gpus {
			may[gpu] = true
			if w.live() && s.slices.get("", w.node) != nil && s.nodes.get("", w.node) != nil &&
				!slices.Contains(occupied[w.node], slices.Index(s.machine(w.node).gpus, gpu)) {
				s.fail(rule, "%s holds %s, which the controller takes for free", w.pod.Name, gpu)
			}
		}
	}
	for _, claim := range s.claims.all {
		mustOccupy(simRuleRecord, s.ownerOf(claim), s.gpusOf(claim))
	}
	for _, w := range s.workers {
		if s.keepsGPUsWithoutClaim(w, s.leader) {
			mustOccupy(simRuleLivePod, w, w.gpus)
		}
		// A leader that need not know of a live pod's GPUs is still right to hold them.
		for _, gpu := range w.gpus {
			may[gpu] = may[gpu] || w.live() && !w.abandoned
		}
	}
	for _, m := range s.machines {
		s.checkSharedOccupancy(m, occupied[m.name])
		for _, index := range occupied[m.name] {
			switch gpu := m.gpus[index]; {
			case may[gpu] || m.kind == inventory.Counted:
			case passDue:
				// The grant of a job that was just edited is hidden until the pass, so this looks again after it.
				s.occupancyChecked = time.Time{}
			default:
				s.fail(simRuleRecord, "the controller takes %s for held, and no claim, pod or grant has it", gpu)
			}
		}
	}
}

// keepsGPUsWithoutClaim reports whether the worker lives on after its claim was deleted, and this leader must know.
func (s *simulation) keepsGPUsWithoutClaim(w *simWorker, l *simLeader) bool {
	if w.gpus == nil || w.kind.Shared() || !w.live() || w.abandoned || s.claimOf(w) != nil {
		return false
	}
	// Not promised, "A claim that an admin removes": it was gone before this leader was ready, or a relist hid another leader's allocation.
	allocated := s.claims.history[simKey(w.pod)].where(func(v *simVersion) bool {
		claim := v.obj.(*resourcev1.ResourceClaim)
		return claim.Status.Allocation != nil && s.ownerOf(claim) == w
	})
	launchedByLeader := w.creator == l && slices.ContainsFunc(s.workers, func(peer *simWorker) bool {
		return peer.job == w.job && peer.number == w.number && peer.creator == l && !peer.bindSentAt.IsZero()
	})
	return !allocated.some(func(v *simVersion) bool { return v.gone && !v.storedAt.After(l.begunAt) }) &&
		(launchedByLeader || allocated.some(func(v *simVersion) bool { return !v.handled[l].IsZero() }))
}

// checkCreate runs as a pod is sent.
func (s *simulation) checkCreate(pod *corev1.Pod, by simSender) {
	job := s.jobByUID[pod.OwnerReferences[0].UID]
	if number := pod.Labels[v1alpha1.LabelAttempt]; number != "1" && number != strconv.Itoa(int(job.object.Status.Attempt)) {
		s.fail(simRuleNumber, "%s is created while the stored attempt is %d", pod.Name, job.object.Status.Attempt)
	}
	wanted := s.jobs.historyOf(job.object).believedSince(by.began).some(func(v *simVersion) bool { return !simHalted(v.obj.(*v1alpha1.GPUJob), v.gone) })
	if !wanted || job.object.Status.Phase.Finished() {
		s.fail(simRuleWanted, "%s is created for a job that is deleted, suspended, cancelled or finished", pod.Name)
	}
}

// checkPlace runs as an allocation is sent, like checkCreate.
func (s *simulation) checkPlace(claim *resourcev1.ResourceClaim, by simSender) {
	name, gpus := inventory.Claimed(claim)
	m, w := s.machine(name), s.ownerOf(claim)
	if selector := w.job.object.Spec.GPUSelector; len(gpus) != int(w.asked().gpus) || w.asked().role == 0 && selector != nil && selector.Models[0] != m.model {
		s.fail(simRuleFit, "%s is given %v, which are %s", claim.Name, gpus, m.model)
	}
	// Not promised, "A fresh view of a node": this node changed, and the sync began before that had reached it.
	if usable := s.usableGPUs(m); !s.nodeChangedSince(name, by.began) && slices.ContainsFunc(gpus, func(gpu string) bool { return !slices.Contains(usable, gpu) }) {
		s.fail(simRuleFit, "%s is given %v, and %s has long had only %v in service", claim.Name, gpus, name, usable)
	}
}

func (s *simulation) takesPods(m *simMachine) bool {
	node := s.nodes.get("", m.name)
	return simReady(node) && !node.Spec.Unschedulable && node.Annotations[v1alpha1.AnnotationDrain] == "" &&
		!slices.ContainsFunc(s.workers, func(w *simWorker) bool { return w.abandoned && w.node == m.name && w.live() })
}

// usableGPUs are those that new work may have, by what the API server shows.
func (s *simulation) usableGPUs(m *simMachine) (usable []string) {
	node, slice := s.nodes.get("", m.name), s.slices.get("", m.name)
	if !s.takesPods(m) || slice == nil && m.kind != inventory.Counted {
		return nil
	}
	if m.kind == inventory.Counted {
		return m.gpus[:inventory.AllocatableGPUs(node)]
	}
	for i, d := range slice.Spec.Devices {
		if simHealthy(d) && node.Annotations[v1alpha1.AnnotationCordonGPUs] != m.gpus[i] {
			usable = append(usable, m.gpus[i])
		}
	}
	return usable
}

func (s *simulation) checkAllocation(claim *resourcev1.ResourceClaim) {
	w := s.ownerOf(claim)
	if w.node, w.gpus = inventory.Claimed(claim); s.machine(w.node).kind.Shared() {
		s.fail(simRuleOneAllocator, "the controller allocates %s on the shared node %s", claim.Name, w.node)
	}
	s.checkOneClaim()
	if s.checkPromises(w, s.sender); !w.live() {
		return // a write that landed late, for a pod that will never run
	}
	for _, other := range s.workers {
		if other != w && slices.ContainsFunc(other.gpus, func(gpu string) bool { return slices.Contains(w.gpus, gpu) }) &&
			simLaunched(other.pod) && s.keepsGPUsWithoutClaim(other, s.sender.leader) {
			s.fail(simRuleLivePod, "%s is given %v, and %s lives on %v", claim.Name, w.gpus, other.pod.Name, other.gpus)
		}
	}
	for _, other := range s.claims.all {
		// A job may pass its own GPU on from a pod that is gone: it is not free in between.
		holder := s.ownerOf(other)
		if gpu := s.sharedGPU(claim, other); other != claim && gpu != "" && !simEnded(holder.pod) && (holder.job != w.job || !holder.gone) {
			s.fail(simRuleRecord, "%s is given %s, while %s is allocated it and its pod has not ended", claim.Name, gpu, other.Name)
		}
	}
}

// checkLaunch runs as a pod is bound or has its gate lifted.
func (s *simulation) checkLaunch(w *simWorker) {
	job := w.job
	if w.attempt == nil {
		s.checkStart(w)
		s.checkNewAttempt(w)
		s.checkAllHaveGPUs(w)
	}
	if w.kind.Shared() && s.failure == nil {
		s.checkSharedRoom(w)
	}
	for _, other := range s.workers {
		// Not promised, "One attempt at a time on a lost node". Promise 3 itself excepts a force delete.
		if other.job == job && other.attempt != nil && other.attempt != w.attempt && !other.forced && !other.abandoned &&
			(other.live() || other.stage == simRunning) {
			s.fail(simRuleGang, "%s is launched while %s has not ended", w.pod.Name, other.pod.Name)
		}
	}
}

func (s *simulation) checkNewAttempt(first *simWorker) {
	job := first.job
	a := &simAttempt{number: first.number, launchedAt: s.now, workers: make([]*simWorker, len(first.spec.pods()))}
	// On shared nodes pods that were rolled back have had a place too.
	together := func(w *simWorker) bool { return !w.kind.Shared() || w.bindSentAt.Equal(first.bindSentAt) }
	for _, w := range s.workers {
		if w.job == job && w.number == a.number && w.node != "" && together(w) && w.attempt == nil && w.spec == first.spec {
			a.workers[w.rank] = w
		}
	}
	for rank, w := range a.workers {
		if w == nil {
			s.fail(simRuleGang, "%s is launched while rank %d has no GPUs", first.pod.Name, rank)
			return
		}
		w.attempt = a
		if slices.ContainsFunc(a.workers[:rank], func(peer *simWorker) bool {
			return w.asked().gpus > 0 && peer.asked().gpus > 0 &&
				(w.kind != peer.kind || w.asked().role == peer.asked().role && s.machine(w.node).model != s.machine(peer.node).model)
		}) {
			s.fail(simRuleFit, "the workers of %s are given two models of GPU or kinds of node", job.object.Name)
		}
	}
	// Not promised, "A create that is stored late". A pod that is gone was never launched, and only a late status tells of it.
	if earlier := job.attempt(a.number); earlier != nil && !first.gone && !first.storedLate && !s.leftNoTrace(earlier, first.creator, s.pods.historyOf(first.pod)[0].storedAt) {
		s.fail(simRuleGang, "attempt %d of %s is launched twice", a.number, job.object.Name)
	}
	job.attempts, job.promise = append(job.attempts, a), nil
	s.checkWithinQuota(first)
}

// leftNoTrace reports whether a leader had, at this time, no means of knowing that the attempt was launched.
// Not promised, "At most once": its leader died or got no reply, no status told of it, and its launched pods were deleted.
func (s *simulation) leftNoTrace(a *simAttempt, l *simLeader, at time.Time) bool {
	return (a.workers[0].creator != l || a.workers[0].unanswered) && (a.recordedAt.IsZero() || a.recordedAt.After(at)) &&
		!slices.ContainsFunc(a.workers, func(w *simWorker) bool { return !w.gone && simLaunched(w.pod) })
}

// checkAllHaveGPUs allows that somebody else, or the job's deletion, may take a pod or a claim away at any moment.
func (s *simulation) checkAllHaveGPUs(first *simWorker) {
	if s.failure != nil || first.job.gone || podset.Deleting(first.job.object) {
		return
	}
	for _, w := range first.attempt.workers {
		if (s.claimOf(w) == nil && !w.kind.Shared() || !w.live()) && len(w.mishaps) == 0 {
			s.fail(simRuleGang, "%s is launched after %s has lost its GPUs", first.pod.Name, w.pod.Name)
		}
	}
}

// checkStart asks whether the job was to start at all, and now.
func (s *simulation) checkStart(first *simWorker) {
	job := first.job
	for _, name := range job.object.Spec.After {
		if !slices.ContainsFunc(s.everyJob, func(other *simJob) bool {
			o := other.object
			return o.Name == name && o.Namespace == job.object.Namespace && o.Status.Phase == v1alpha1.PhaseSucceeded
		}) {
			s.fail(simRuleWanted, "%s is launched before %s has succeeded", first.pod.Name, name)
		}
	}
	if job.object.Status.Phase.Finished() && !first.storedLate { // Not promised, "A create that is stored late".
		s.fail(simRuleWanted, "%s is launched for a finished job", first.pod.Name)
	}
	running := func(other *simJob) bool { return len(other.attempts) > 0 }
	if job.object.Spec.Array != "" && len(job.attempts) == 1 && s.countArrayPeers(job.object, running) >= simArrayLimit {
		s.fail(simRuleWanted, "%s is launched while %d other jobs of its array run", first.pod.Name, simArrayLimit)
	}
	s.checkBackoff(job)
	s.noteBackfill(job)
}

// countArrayPeers counts the other unfinished members of a job's array that pass the test.
func (s *simulation) countArrayPeers(job *v1alpha1.GPUJob, test func(*simJob) bool) (n int) {
	for _, other := range s.everyJob {
		if o := other.object; o.UID != job.UID && o.Namespace == job.Namespace && o.Spec.Array != "" &&
			!other.gone && !podset.Deleting(o) && !o.Status.Phase.Finished() && test(other) {
			n++
		}
	}
	return n
}

func (s *simulation) checkBinding(w *simWorker) {
	node := w.pod.Spec.NodeName
	if node != w.node {
		s.fail(simRuleFit, "%s is bound to %s, and its GPUs are on %q", w.pod.Name, node, w.node)
	} else if cpus := s.cpusBound(node, false); cpus > s.machine(node).cpus {
		s.fail(simRuleFit, "with %s, the workers on %s ask for %d CPUs of %d", w.pod.Name, node, cpus, s.machine(node).cpus)
	} else if other := s.clashOn(node, w.pod); other != nil {
		s.fail(simRuleFit, "%s is bound beside %s, which rules it out", w.pod.Name, other.Name)
	}
}

// checkPeersHaveNodes runs as a container starts.
func (s *simulation) checkPeersHaveNodes(w *simWorker) {
	for _, peer := range w.attempt.workers {
		if w.pod.Spec.SchedulerName == corev1.DefaultSchedulerName && peer.pod.Spec.NodeName == "" {
			s.fail(simRuleBarrier, "%s starts, and %s has no node", w.pod.Name, peer.pod.Name)
		}
	}
}

// checkAbandonment runs as the mark is sent. No cache excuses it: the node must have been lost during this very sync.
func (s *simulation) checkAbandonment(w *simWorker, by simSender) {
	if w.job == nil {
		s.fail(simRuleOtherPods, "the controller gives up %s", w.pod.Name)
	}
	versions, until := s.nodes.history[w.pod.Spec.NodeName], s.now
	for _, v := range slices.Backward(versions) {
		node := v.obj.(*corev1.Node)
		if v.gone || !simReady(node) && until.Sub(node.Status.Conditions[0].LastTransitionTime.Time) >= simNodeLostTimeout {
			return
		}
		if until = v.storedAt; until.Before(by.began) {
			break
		}
	}
	s.fail(simRuleLostNode, "%s is given up, and %s is not lost", w.pod.Name, w.pod.Spec.NodeName)
}

// checkStop runs as the controller's stop or deletion of a pod lands.
func (s *simulation) checkStop(pod *corev1.Pod) {
	w := s.workerByUID[pod.UID]
	if w.job == nil {
		if !w.forged {
			s.fail(simRuleOtherPods, "the controller stops %s", pod.Name)
		}
		return
	}
	st := &w.job.object.Status
	switch {
	case simEnded(pod) || podset.Deleting(pod):
	case w.attempt == nil:
		s.count("rollback")
		w.rolledBackBy = s.sender.leader
	case st.Stopping != nil && st.Stopping.Attempt == w.number:
	case len(st.History) > 0 && st.History[len(st.History)-1].Attempt >= w.number:
	case w.job.gone && len(pod.OwnerReferences) > 0:
	case s.leftNoTrace(w.attempt, s.sender.leader, s.sender.began):
	default:
		s.fail(simRuleCauseFirst, "%s is stopped, and the stored status is: %s", pod.Name, simDescribeJob(w.job.object))
	}
}

// checkLogKept runs as the controller's deletion of a pod lands.
func (s *simulation) checkLogKept(pod *corev1.Pod) {
	w := s.workerByUID[pod.UID]
	if w.job == nil || w.attempt == nil || podset.Deleting(pod) || w.job.gone || podset.Deleting(w.job.object) {
		return
	}
	later := w.job.object.Status.Attempt - w.number
	failedFirst := slices.ContainsFunc(w.job.object.Status.History, func(r v1alpha1.AttemptRecord) bool { return r.Pod == pod.Name })
	versions := s.pods.historyOf(pod)
	seen := func(w *simWorker, test func(*corev1.Pod) bool) bool {
		return s.pods.historyOf(w.pod).where(simPodShows(test)).some(s.sender.wasGiven)
	}
	// Not promised, "A start that is reported late": by 10 s after the stop, or with the binding itself.
	startUnseen := !seen(w, func(pod *corev1.Pod) bool { return simMainState(pod).Running != nil }) &&
		(pod.Spec.ActiveDeadlineSeconds != nil && s.now.Sub(podset.StopTime(pod)) >= 10*time.Second ||
			slices.ContainsFunc(w.attempt.workers, func(w *simWorker) bool {
				return !seen(w, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
			}))
	drained := s.nodes.history[w.node].believedSince(s.sender.began).some(simNodeShows(inventory.Drained))
	// Its node did not act on the stop in time, or the news of that was late.
	overdue := versions.some(simPodShows(func(pod *corev1.Pod) bool {
		return pod.Spec.ActiveDeadlineSeconds != nil && s.now.Sub(podset.StopTime(pod)) >= simGrace(pod)+30*time.Second
	})) &&
		!versions.where(simPodShows(simEnded)).some(s.sender.wasGiven)
	// Not promised, "At most once": a leader died before any status told of the attempt, or closed it with a late write.
	unrecorded := w.attempt.recordedAt.IsZero() || !w.attempt.closedAt.IsZero() && !versions.where(simPodShows(simEnded)).some(s.sender.wasGiven)
	counted := s.quotas.history[pod.Namespace+"/"+simQuotaName].believedSince(pod.CreationTimestamp.Time).some(func(v *simVersion) bool {
		return simAmount(v.obj.(*corev1.ResourceQuota).Spec.Hard, simCountPods) > 0
	})
	switch {
	case later > 3 || later > 0 && w.rank > 0 && !failedFirst:
		s.count("log of an earlier attempt deleted")
	case w.startedAt.IsZero() || startUnseen || drained || overdue || unrecorded || w.abandoned || w.stopRefused:
	case counted && simEnded(pod) && s.quotaRefusedAt[pod.Namespace].After(pod.CreationTimestamp.Time):
		s.count("log gave way to a quota")
	default:
		s.fail(simRuleLogs, "%s is deleted, and the stored status is: %s", pod.Name, simDescribeJob(w.job.object))
	}
}

// checkClaimRemoval runs as the controller's deletion of a claim, or of its finalizer, lands.
func (s *simulation) checkClaimRemoval(claim *resourcev1.ResourceClaim) {
	if w := s.ownerOf(claim); w.job == nil || w.live() && simLaunched(w.pod) && !w.abandoned && claim.Status.Allocation != nil {
		s.fail(simRuleRecord, "claim %s is removed from under its pod", claim.Name)
	}
}

func (s *simulation) checkExpiry(job *v1alpha1.GPUJob) {
	s.count("expired job")
	ttl, ended := job.Spec.TTLSecondsAfterFinished, job.Status.CompletionTime
	if ttl == nil || ended == nil || s.now.Sub(ended.Time) < time.Duration(*ttl)*time.Second {
		s.fail(simRuleTrueCause, "%s is deleted before its time to live has passed", job.Name)
	}
}
