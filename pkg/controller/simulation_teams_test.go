package controller

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const simReclaimAfter = time.Minute

// simWithTeams adds quotas that come, change and go, and users.
func simWithTeams(scenario func(*simulation)) func(*simulation) {
	return func(s *simulation) {
		s.teams = true
		change := func() {
			spec := v1alpha1.GPUQuotaSpec{
				Guaranteed: []v1alpha1.Guarantee{{GPUs: simPick[int32](s, 0, 2, 4, 8), Model: simPick(s, "", "", "H100")}},
				MaxGPUs:    simPick(s, nil, nil, new(int32(6))), MaxGPUsPerUser: simPick(s, nil, nil, new(int32(4))),
			}
			if namespace := simPick(s, "a", "b"); s.chance(0.9) {
				s.setTeam(namespace, spec)
			} else if quota := s.gpuQuotas.get(namespace, v1alpha1.QuotaName); quota != nil {
				s.gpuQuotas.remove(quota)
			}
		}
		change()
		change()
		for range s.rand.IntN(3) {
			s.sometime(3*time.Minute, change)
		}
		scenario(s)
	}
}

func (s *simulation) setTeam(namespace string, spec v1alpha1.GPUQuotaSpec) {
	quota := &v1alpha1.GPUQuota{ObjectMeta: s.newMeta(metav1.ObjectMeta{Namespace: namespace, Name: v1alpha1.QuotaName})}
	if old := s.gpuQuotas.get(namespace, v1alpha1.QuotaName); old != nil {
		quota = old.DeepCopy()
	}
	quota.Spec, quota.Generation = spec, quota.Generation+1
	s.gpuQuotas.put(quota)
}

// simTeams has long jobs of three teams compete, while only the controller is upset. Some jobs are small in GPUs and large in CPUs.
func simTeams(s *simulation) {
	s.teams, s.weather.rejection, s.weather.badPrepare = true, 0, 0
	for range 2 + s.rand.IntN(2) {
		s.addMachine("H100", 4)
	}
	for _, name := range []string{"a", "b", "guest"} {
		if s.addNamespace(name, false); name != "guest" {
			s.setTeam(name, v1alpha1.GPUQuotaSpec{Guaranteed: []v1alpha1.Guarantee{{GPUs: simPick[int32](s, 2, 4, 4, 8)}}})
		}
	}
	s.begin()
	for i := range 7 + s.rand.IntN(6) {
		namespace := simPick(s, "a", "b", "guest")
		if i < 2 {
			namespace = "guest"
		}
		s.after(s.between(0, time.Duration(i)*30*time.Second), func() {
			spec := s.plainSpec(simPick[int32](s, 1, 1, 1, 2), simPick[int32](s, 1, 1, 2, 4), simPick(s, "", "", "low", "high", "polite"))
			spec.Template.Spec.Containers[0] = simContainer(simMainContainer, "v1", simPick(s, 1, 2, s.machines[0].cpus-1))
			habits := s.drawHabits(simPick(s, 40*time.Second, 5*time.Minute, 15*time.Minute))
			habits.fragile = false
			s.create(namespace, s.newName(), spec, habits)
		})
	}
	s.upsetController(200)
	s.runFor(6 * time.Minute)
	s.stormy = false
	owedSince := map[*simJob]time.Time{}
	s.runUntilEvery(10*time.Second, func() bool {
		s.checkReclaimFires(owedSince)
		return s.now.Sub(simEpoch) > 25*time.Minute
	})
	s.settle()
	s.checkReclaims()
	s.checkAccounts()
	s.calm()
}

func (s *simulation) guaranteeOf(namespace string) int32 {
	if quota := s.gpuQuotas.get(namespace, v1alpha1.QuotaName); quota != nil {
		return quota.Spec.Guaranteed[0].GPUs
	}
	return 0
}

// withinCaps judges a waiting job on a cluster where no other runs.
func (s *simulation) withinCaps(job *v1alpha1.GPUJob) bool {
	quota, gpus := s.gpuQuotas.get(job.Namespace, v1alpha1.QuotaName), int32(simSpecOf(job).totalGPUs())
	return quota == nil || gpus <= ptr.Deref(quota.Spec.MaxGPUs, gpus) && gpus <= ptr.Deref(quota.Spec.MaxGPUsPerUser, gpus)
}

// isOwedRoom reports whether a waiting job fits its guarantee, and would fit the nodes without other teams' borrowers.
func (s *simulation) isOwedRoom(job *simJob) bool {
	namespace, spec := job.object.Namespace, &job.object.Spec
	left, workers := s.guaranteeOf(namespace)-spec.GPUs*spec.Workers, int64(0)
	for _, m := range s.machines {
		gpus, cpus := int64(len(m.gpus)), m.cpus
		for _, w := range s.workersWhere(func(w *simWorker) bool { return w.live() && w.node == m.name }) {
			other := w.job.object
			if other.Namespace == namespace || !other.Status.Borrowed {
				gpus, cpus = gpus-int64(w.spec.gpus), cpus-simCPUs(w.pod)
			}
			if other.Namespace == namespace && !other.Status.Borrowed {
				left -= w.spec.gpus
			}
		}
		workers += min(gpus/int64(spec.GPUs), cpus/simCPUs(&corev1.Pod{Spec: spec.Template.Spec}))
	}
	return left >= 0 && workers >= int64(spec.Workers)
}

// checkReclaimFires allows for a borrower to become reclaimable, for the longest grace period, and for one more job's turn.
func (s *simulation) checkReclaimFires(owedSince map[*simJob]time.Time) {
	for _, job := range s.everyJob {
		// Not promised, "A guarantee ahead of a teammate": one is ahead, and holds nodes while it waits.
		behindAnother := slices.ContainsFunc(s.jobs.all, func(other *v1alpha1.GPUJob) bool {
			return other != job.object && other.Namespace == job.object.Namespace &&
				len(other.Status.ReservedNodes) > 0 && strings.Contains(other.Status.Message, "it fits its team's guarantee, but")
		})
		switch since, owed := owedSince[job]; {
		case job.object.Status.Phase != v1alpha1.PhaseQueued || !s.isOwedRoom(job) || behindAnother:
			delete(owedSince, job)
		case !owed:
			owedSince[job] = s.now
		case s.now.Sub(since) > 2*(simReclaimAfter+90*time.Second):
			s.fail(simRuleReclaimFires, "%s has been owed room for %s: %s", job.object.Name, s.now.Sub(since), simDescribeJob(job.object))
		}
	}
}

// simReclaim is one stop for another team's guarantee.
type simReclaim struct {
	victim *simJob
	at     time.Time
	// claimants had been promised room on its nodes.
	claimants []*simJob
}

// checkStopForTeam runs as a status first says that an attempt is reclaimed or preempted.
func (s *simulation) checkStopForTeam(job *simJob, a *simAttempt, cause v1alpha1.AttemptRecord) {
	namespace := job.object.Namespace
	if !s.teams || !strings.Contains(cause.Message, "a job of namespace") {
		return
	}
	born := s.pods.historyOf(a.workers[0].pod)[0].storedAt
	// An attempt that follows another with no wait has the age of the first.
	if cause.Reason == v1alpha1.ReasonReclaimed && len(job.attempts) == 1 && s.now.Sub(born) < simReclaimAfter-time.Second {
		s.fail(simRuleNoLoop, "%s is reclaimed after %s", job.object.Name, s.now.Sub(born))
	}
	quotas := s.gpuQuotas.history[namespace+"/"+v1alpha1.QuotaName].believedSince(born)
	changed := func(v *simVersion) bool { return v.gone || v.obj.GetGeneration() != quotas[0].obj.GetGeneration() }
	// A job without GPUs always borrows.
	if len(quotas) > 0 && quotas[0].seenBefore(born) && !quotas.some(changed) && a.totalGPUs() > 0 && len(quotas[0].obj.(*v1alpha1.GPUQuota).Spec.Guaranteed) > 0 {
		s.count("stop held against a guarantee")
		// Not promised, "A guarantee that has just come free": a teammate counts until its end has reached the controller.
		taken := a.totalGPUs()
		for _, other := range s.everyJob {
			if other != job && other.object.Namespace == namespace {
				taken += s.mayHaveTakenGuarantee(other)
			}
		}
		guarantee := quotas[0].obj.(*v1alpha1.GPUQuota).Spec.Guaranteed[0]
		otherModel := func(w *simWorker) bool {
			return w.asked().gpus > 0 && guarantee.Model != "" && guarantee.Model != s.machine(w.node).model
		}
		if taken <= guarantee.GPUs && !slices.ContainsFunc(a.workers, otherModel) {
			s.fail(simRuleGuarantee, "%s ends as %s, and its team has at most %d of its %d GPUs", job.object.Name, cause.Reason, taken, guarantee.GPUs)
		}
	}
	if cause.Reason == v1alpha1.ReasonReclaimed {
		s.noteReclaim(job, a)
	}
}

// mayHaveTakenGuarantee is the most that the controller can have counted of a job when it began this sync.
func (s *simulation) mayHaveTakenGuarantee(job *simJob) (gpus int32) {
	granted := s.sender.leader.c.scheduler.scheduler.HasGrant(cluster.IDOf(job.object)) // Its status may have yet to say so.
	for _, v := range s.jobs.historyOf(job.object).believedSince(s.sender.began.Add(-simStall)) {
		other := v.obj.(*v1alpha1.GPUJob)
		st, hasPods := &other.Status, slices.ContainsFunc(s.workers, func(w *simWorker) bool { return w.job == job && w.live() })
		if st.AttemptStartTime != nil && !st.Borrowed || st.Promised != nil || st.AttemptStartTime == nil && hasPods || st.Phase == v1alpha1.PhaseStarting || granted {
			gpus = max(gpus, int32(simSpecOf(other).totalGPUs()))
			if a := job.attempt(st.Attempt); a != nil && len(st.Workers) > 0 {
				gpus = max(gpus, a.totalGPUs())
			}
		}
	}
	return gpus
}

func (s *simulation) noteReclaim(victim *simJob, a *simAttempt) {
	r, sharesGPUs := simReclaim{victim: victim, at: s.now}, false
	for _, other := range s.everyJob {
		for _, v := range s.jobs.historyOf(other.object).believedSince(s.sender.began) {
			promised := v.obj.(*v1alpha1.GPUJob).Status.Promised
			if promised == nil || other.object.Namespace == victim.object.Namespace {
				continue
			}
			for _, w := range a.workers {
				if slices.ContainsFunc(promised.Workers, func(p v1alpha1.WorkerStatus) bool { return p.Node == w.node }) {
					r.claimants = append(r.claimants, other)
					sharesGPUs = sharesGPUs || slices.ContainsFunc(simPromisedGPUs(promised), func(gpu string) bool { return slices.Contains(w.gpus, gpu) })
				}
			}
		}
	}
	r.claimants = slices.Compact(r.claimants)
	if s.reclaims = append(s.reclaims, r); !sharesGPUs {
		s.count("reclaimed for CPU alone")
	}
}

// checkReclaims holds that each reclaim was for a job that then started, before the victim was reclaimed again.
// One that is launched and evicted in turn counts as started.
func (s *simulation) checkReclaims() {
	for i, r := range s.reclaims {
		startedBy := func(end time.Time) bool {
			return slices.ContainsFunc(r.claimants, func(job *simJob) bool {
				return slices.ContainsFunc(job.attempts, func(a *simAttempt) bool {
					return !a.launchedAt.After(end) && (a.closedAt.IsZero() || a.closedAt.After(r.at)) && (!a.workers[0].startedAt.IsZero() || a.endedAs == v1alpha1.ReasonPreempted)
				})
			})
		}
		if !startedBy(s.now) {
			s.fail(simRuleEviction, "%s was reclaimed for no job that then started", r.victim.object.Name)
		}
		for _, next := range s.reclaims[i+1:] {
			// Not promised, "Kept room": the start got no further for 30 s.
			stalled := slices.ContainsFunc(r.claimants, func(job *simJob) bool { return job.startStalledAt.After(r.at) })
			if next.victim == r.victim && slices.Equal(next.claimants, r.claimants) && !startedBy(next.at) && !stalled {
				s.fail(simRuleNoLoop, "%s is reclaimed again for %s, which has not started", r.victim.object.Name, r.claimants[0].object.Name)
			}
		}
		s.count("start after a reclaim")
	}
}

func (s *simulation) noteBorrowing(before, after *v1alpha1.GPUJobStatus) {
	switch {
	case after.Borrowed && !s.teams:
		s.fail(simRuleGuarantee, "a job borrows where there is no GPUQuota")
	case after.Borrowed && !before.Borrowed:
		s.count("borrows")
	case before.Borrowed && !after.Borrowed && after.AttemptStartTime != nil:
		s.count("stopped borrowing")
	}
}

// checkAccounts is for a cluster at rest in which no job was deleted.
func (s *simulation) checkAccounts() {
	stored, truth := map[string]int64{}, map[string]int64{}
	for _, month := range s.storedMonths() {
		for _, row := range month.Rows {
			for _, seconds := range row.GPUSeconds {
				stored[row.Namespace+"/"+row.User] += seconds
			}
		}
	}
	for _, job := range s.jobs.all {
		truth[job.Namespace+"/"+job.Annotations[v1alpha1.AnnotationUser]] += job.Status.GPUSeconds
	}
	// A crash may lose five minutes. A leader that dies may also have counted on while an end was on its way to it.
	var under, over int64
	if gpus := int64(len(s.machines)) * 4; s.seen["crash"] > 0 {
		under, over = gpus*300, gpus*45
		s.count("accounts checked after a crash")
	}
	for user, seconds := range truth {
		if stored[user] < seconds-under || stored[user] > seconds+over {
			s.fail(simRuleAccounts, "%s has used %d GPU-seconds, and the accounts say %d", user, seconds, stored[user])
		}
	}
}

func (s *simulation) storedMonths() []*usage.Month {
	months, _, err := usage.Load(func(name string) (*corev1.ConfigMap, error) {
		if configMap := s.systemConfigMaps.get(usage.Namespace, name); configMap != nil {
			return configMap, nil
		}
		return nil, simNotFound("configmap", name)
	})
	if err != nil {
		panic(fmt.Errorf("reading the accounts: %w", err))
	}
	return months
}

// checkTeamStatuses is for a cluster at rest, where nothing is held.
func (s *simulation) checkTeamStatuses() {
	for _, quota := range s.gpuQuotas.all {
		var waiting int32
		for _, job := range s.jobs.all {
			if job.Namespace == quota.Namespace && job.Status.Phase == v1alpha1.PhaseQueued && job.DeletionTimestamp == nil {
				waiting += int32(simSpecOf(job).totalGPUs())
			}
		}
		if st := quota.Status; st.ObservedGeneration != quota.Generation || st.Waiting != waiting {
			s.fail(simRuleSaysWhy, "the GPUQuota of %s says %+v, and %d GPUs are waited for", quota.Namespace, st, waiting)
		}
	}
}
