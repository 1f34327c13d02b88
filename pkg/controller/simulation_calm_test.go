package controller

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// simQuiet is longer than any pause of the controller's, and any job's run.
const simQuiet = 20 * time.Minute

// calm ends a run: no new fault comes, though some nodes, GPUs and jobs stay bad for good.
func (s *simulation) calm() {
	s.stormy = false
	s.logf("the faults end")
	for _, stage := range []func(){
		s.settle, s.removeLeftovers, s.settle, s.checkProgress, s.checkTeamStatuses, s.checkNothingHeld, s.checkIdle,
		s.deleteEverything, s.settle, s.checkNothingHeld, s.checkForgotten,
	} {
		if s.failure == nil {
			stage()
		}
	}
}

func (s *simulation) settle() {
	for began := s.now; s.failure == nil; {
		// Not promised, "A claim that an admin removes": jobs are sent to such an orphan's GPUs for as long as it lives.
		for _, w := range s.workersWhere(func(w *simWorker) bool {
			return w.torn && w.live() && len(w.pod.OwnerReferences) == 0 && w.node != "" && !s.machine(w.node).away &&
				s.leader != nil && !s.keepsGPUsWithoutClaim(w, s.leader)
		}) {
			s.deletePod(w.pod, false)
		}
		if s.runFor(simQuiet - s.now.Sub(s.lastChange)); s.now.Sub(s.lastChange) >= simQuiet {
			return
		}
		if s.now.Sub(began) > 3*time.Hour {
			s.fail(simRuleIdle, "the cluster has not come to rest in three hours")
		}
	}
}

// removeLeftovers deletes the pods that users orphaned, which nobody else will bind or stop.
func (s *simulation) removeLeftovers() {
	for _, w := range s.workersWhere(func(w *simWorker) bool { return !w.gone && len(w.pod.OwnerReferences) == 0 }) {
		s.logf("a user deletes the orphan %s", w.pod.Name)
		s.deletePod(w.pod, false)
	}
}

func (s *simulation) checkProgress() {
	for _, job := range s.jobs.all {
		st := &job.Status
		switch {
		case podset.Deleting(job):
		case st.ObservedGeneration != job.Generation:
			s.fail(simRuleSaysWhy, "the status of %s never answers its spec: %s", job.Name, simDescribeJob(job))
		case st.Phase.Finished():
			if slices.ContainsFunc(s.pods.all, func(pod *corev1.Pod) bool { return s.workerByUID[pod.UID].stopped && metav1.IsControlledBy(pod, job) }) {
				s.count("log of a stopped worker kept")
			}
			if job.Spec.TTLSecondsAfterFinished != nil {
				s.fail(simRuleLeak, "%s outlives its time to live", job.Name)
			}
		case job.Spec.Cancel || job.Spec.Suspend != (st.Phase == v1alpha1.PhaseSuspended) || !job.Spec.Suspend && st.Phase != v1alpha1.PhaseQueued:
			s.fail(simRuleProgress, "%s is stuck: %s", job.Name, simDescribeJob(job))
		case !job.Spec.Suspend && s.couldRun(job):
			s.fail(simRuleProgress, "%s could run, and waits for ever: %s", job.Name, simDescribeJob(job))
		default:
			s.count("bad job left waiting")
		}
	}
}

// couldRun judges a waiting job on a cluster where no other runs.
func (s *simulation) couldRun(job *v1alpha1.GPUJob) bool {
	spec, labels := &job.Spec, s.namespaces.get("", job.Namespace).Labels
	if spec.DecodeError() != nil || !s.withinCaps(job) || spec.PriorityClassName == "missing" || spec.Template.Spec.HostIPC && labels[simLabelStrict] != "" {
		return false
	}
	for _, name := range spec.After {
		other := s.jobs.get(job.Namespace, name)
		if (other == nil || other.Status.Phase != v1alpha1.PhaseSucceeded) && job.Status.StartTime == nil && !slices.Contains(job.Status.AfterSucceeded, name) {
			return false
		}
	}
	ahead := func(other *simJob) bool {
		return other.object.Status.StartTime != nil || slices.Index(s.everyJob, other) < slices.Index(s.everyJob, s.jobByUID[job.UID])
	}
	if spec.Array != "" && job.Status.StartTime == nil && s.countArrayPeers(job, ahead) >= simArrayLimit {
		return false
	}
	kinds, workers := inventory.AllKinds, int64(len(simSpecOf(job).pods()))
	if quota := s.quotas.get(job.Namespace, simQuotaName); quota != nil {
		pods := simAmount(quota.Spec.Hard, corev1.ResourcePods)
		left := pods - simAmount(quota.Status.Used, corev1.ResourcePods)
		if pods > 0 && workers > left {
			return false
		}
		notKept := slices.DeleteFunc(slices.Clone(s.pods.all), func(pod *corev1.Pod) bool {
			return pod.Namespace != job.Namespace || simEnded(pod) && s.workerByUID[pod.UID].job != nil
		})
		if all := simAmount(quota.Spec.Hard, simCountPods); all > 0 && workers+int64(len(notKept)) > all {
			return false
		}
		for kind := range inventory.NumKinds {
			key := kind.QuotaKey()
			if hard := simAmount(quota.Spec.Hard, key); hard > 0 && simSpecOf(job).totalGPUs() > hard-simAmount(quota.Status.Used, key) {
				kinds &^= kind.Set()
			}
		}
	}
	cpus := simCPUs(&corev1.Pod{Spec: spec.Template.Spec})
	if labels[simLabelMesh] != "" {
		cpus++
	}
	return s.fitsEmptyCluster(spec, cpus, kinds)
}

func (s *simulation) fitsEmptyCluster(spec *v1alpha1.GPUJobSpec, cpus int64, kinds inventory.KindSet) bool {
	if len(spec.Roles) > 0 || spec.GPUs == 0 {
		return s.rolesFitEmptyCluster(spec, cpus, kinds)
	}
	room, most := map[string]int64{}, int64(0)
	for _, m := range s.machines {
		if pool := m.model + m.kind.String(); kinds.Has(m.kind) && (spec.GPUSelector == nil || spec.GPUSelector.Models[0] == m.model) {
			room[pool] += min(int64(len(s.usableGPUs(m)))/int64(spec.GPUs), m.cpus/cpus)
			most = max(most, room[pool])
		}
	}
	return most >= int64(spec.Workers)
}

func (s *simulation) checkNothingHeld() {
	for _, claim := range s.claims.all {
		// On a shared node that never answers again, claims are left to Kubernetes.
		if w := s.ownerOf(claim); !w.kind.Shared() || !w.live() || !s.machine(w.node).away {
			s.fail(simRuleLeak, "claim %s is left", claim.Name)
		}
	}
	for _, node := range s.nodes.all {
		if hasReservedTaint(node) {
			s.fail(simRuleLeak, "%s is still tainted", node.Name)
		}
	}
	for _, configMap := range s.configMaps.all {
		if len(s.pods.all) == 0 {
			s.fail(simRuleLeak, "configmap %s is left", configMap.Name)
		}
	}
	stranded := map[string]bool{}
	for _, w := range s.workersWhere((*simWorker).live) {
		if w.pod.Spec.NodeName == "" || !s.machine(w.node).away || !podset.Deleting(w.pod) {
			s.fail(simRuleLeak, "pod %s is left", w.pod.Name)
		}
	}
	for _, m := range s.machines {
		if m.kind.Shared() && m.away && slices.ContainsFunc(s.workersOn(m), (*simWorker).live) {
			for _, gpu := range m.gpus {
				stranded[gpu] = true
			}
		}
	}
	for _, service := range s.services.all {
		if owners := service.OwnerReferences; len(owners) > 0 && s.jobByUID[owners[0].UID].object.Status.Phase.Finished() {
			s.fail(simRuleLeak, "service %s is left", service.Name)
		}
	}
	c := s.leader.c
	_, held, _ := c.scheduler.counts()
	leaked := held > len(stranded)
	for _, m := range s.machines {
		leaked = leaked || slices.ContainsFunc(c.scheduler.occupancy()[m.name], func(index int) bool { return !stranded[m.gpus[index]] })
	}
	if leaked {
		s.fail(simRuleLeak, "the controller takes these GPUs for held: %v", c.scheduler.occupancy())
	}
	for _, job := range s.everyJob {
		if _, remembered := c.jobs.byID.Load(cluster.IDOf(job.object)); remembered && (job.gone || job.object.Status.Phase.Finished()) {
			s.fail(simRuleLeak, "the controller still remembers %s", job.object.Name)
		}
	}
}

// checkIdle has every node send a heartbeat and every job looked at again. A dry
// run, with which a refused job asks each minute whether it still is, stores nothing.
func (s *simulation) checkIdle() {
	s.logf("the cluster is idle")
	before := s.writes
	for _, m := range s.machines {
		s.changeNode(m, func(node *corev1.Node) { node.Status.Conditions[0].LastHeartbeatTime = s.stamp() })
	}
	for _, job := range s.jobs.all {
		s.leader.c.enqueueJob(cluster.IDOf(job))
	}
	if s.runFor(simQuiet); s.writes > before {
		s.fail(simRuleIdle, "the controller made %d writes", s.writes-before)
	}
}

func (s *simulation) deleteEverything() {
	s.logf("users delete all that is left")
	for _, job := range s.jobs.all {
		s.jobs.remove(job)
	}
	for _, pod := range s.pods.all {
		s.deletePod(pod, true)
	}
}

func (s *simulation) checkForgotten() {
	c := s.leader.c
	left := map[string]int{
		"claims": c.scheduler.translator.Tracked(), "jobs at the gate": len(c.scheduler.gate.waitsFor),
		"metered jobs": c.accounts.meter.Tracked(),
		"slot pools":   len(c.limiter.pools), "slots": len(c.limiter.held), "keys": len(s.leader.queue.dirty), "timers": len(s.leader.queue.due),
	}
	for range c.jobs.byID.Range {
		left["job states"]++
	}
	for range c.arrayOutcomes.Range {
		left["arrays"]++
	}
	for range c.cycles.byNamespace.Range {
		left["cycles"]++
	}
	if maps.DeleteFunc(left, func(_ string, n int) bool { return n == 0 }); len(left) > 0 {
		s.fail(simRuleLeak, "the cluster is empty, and the controller still has %v", left)
	}
}
