package scheduler

import (
	"maps"
	"slices"
	"time"
)

// jobKey names an owner of room. That is a GPUJob, or else on one node: a namespace's
// other pods and claims with GPUs that run to an end, or all pods that are alike in hasGPUs and stays.
type jobKey struct {
	id              JobID
	namespace, node string
	hasGPUs, stays  bool
}

// neverEnds is true of pods that always restart. On a node that is not shared it is true of all
// that have no GPUs, because no taint would keep their successors off.
func (j *job) neverEnds() bool {
	return j.key.id == "" && (j.key.stays || !j.key.hasGPUs && (len(j.nodes) == 0 || !j.nodes[0].node.kind.Shared()))
}

// job is all that is known of one owner. It exists while it waits, runs or holds anything.
type job struct {
	key       jobKey
	serial    uint64
	namespace string
	user      string
	notified  bool

	nodes    []*jobOnNode
	heldGPUs int
	// inUse is the sum of its usages, and has heldGPUs under the caps.
	usages int
	inUse  charge
	// charged and chargedGPUs are what counts against the namespace chargedTo.
	charged     charge
	chargedGPUs int
	chargedTo   *namespace
	// useEntry is what counts for its user's recent use.
	useEntry useEntry

	// guaranteed is as of the last updateBorrowers.
	guaranteed     bool
	guaranteeEntry guaranteeEntry
	// reclaimableAt counts from the first of the attempts that followed each other with no wait, so an edit buys no time.
	reclaimableAt instant

	run *Run
	// terminating is set once the run is over and its holds are about to go.
	terminating bool
	// preemptor is the job that preempts this one.
	preemptor *job
	release   release

	// queued is nil unless the job is enqueued.
	*queued
}

func (s *Scheduler) job(key jobKey) *job {
	if s.jobs[key] == nil {
		s.jobs[key] = &job{key: key, serial: s.nextSerial(), reclaimableAt: never}
	}
	return s.jobs[key]
}

func (j *job) owner() Owner { return Owner{j.namespace, j.user} }

// updateJob recomputes what follows from a job's holds, run and grant.
func (s *Scheduler) updateJob(j *job) {
	// A job that has just been launched has only holds for a moment.
	if j.run == nil && !j.granted() && (j.terminating || len(j.nodes) == 0) {
		j.guaranteed, j.reclaimableAt = false, never
	}
	s.charge(j)
	s.updateRecentUse(j)
	s.updateGuaranteeEntry(j)
	s.releases.track(j)
	if len(j.nodes) == 0 && j.usages == 0 {
		j.terminating = false
		if j.run == nil && j.queued == nil {
			delete(s.jobs, j.key)
		}
	}
	if j.queued != nil && j.grant == nil {
		s.joinSubQueue(j)
	}
}

// leaving reports whether the job's holds will go with no further eviction.
func (j *job) leaving() bool {
	return j.terminating || j.preemptor != nil || j.run != nil && j.run.Stopping
}

// replacing reports whether the job's holds are old workers that a grant would replace.
func (j *job) replacing() bool { return j.run != nil && len(j.nodes) > 0 }

// SetRun says that a job holds GPUs, or updates what is known of it.
func (s *Scheduler) SetRun(r Run) {
	j := s.job(jobKey{id: r.ID})
	old := j.run
	if old != nil && old.equal(r) {
		return
	}
	s.uncountRun(j)
	j.run, j.user, j.terminating = &r, r.User, false
	j.reclaimableAt = min(j.reclaimableAt, instantOf(r.Started).add(s.sharing.ReclaimAfter))
	if ns := j.chargedTo; old == nil && r.Guaranteed && ns != nil && ns.guarantee.exists() {
		j.guaranteed = true
	}
	if s.runsByPriority[r.Priority]++; r.limitRaised() {
		s.limitRaised = append(s.limitRaised, j)
	}
	// A run that was stopping and no longer is must be a new attempt.
	if by := j.preemptor; by != nil && (!by.mayKeepEvicting(j) || old.Stopping && !r.Stopping) {
		s.cancelEviction(j)
	}
	s.runChanged(j)
}

// EndRun says that a job's run is over. If it finished by itself, its run time feeds
// the estimates. Holds that outlast a finished or stopping run count as coming free.
func (s *Scheduler) EndRun(id JobID, now time.Time, finished bool) {
	j := s.jobs[jobKey{id: id}]
	if j == nil || j.run == nil {
		return
	}
	if finished && !j.run.Started.IsZero() {
		s.runtimes.record(j.owner(), j.release.gpus, now.Sub(j.run.Started))
	}
	s.uncountRun(j)
	if j.run, j.terminating = nil, finished || j.run.Stopping; j.preemptor != nil {
		j.reclaimableAt = never
	}
	s.cancelEviction(j)
	s.runChanged(j)
}

func (s *Scheduler) SetTerminating(id JobID, leaving bool) {
	if j := s.jobs[jobKey{id: id}]; j != nil && j.run == nil && j.terminating != leaving {
		j.terminating = leaving
		s.runChanged(j)
	}
}

func (s *Scheduler) runChanged(j *job) {
	// Pod affinity does not rely on pods that are about to go.
	maps.DeleteFunc(s.constraints, func(_ *job, c *jobConstraints) bool { return c.hasAffinity() && c.involves(j) })
	s.releases.invalidate(j)
	s.updateJob(j)
	for _, on := range j.nodes {
		s.updateNode(on.node)
	}
	s.requestPass()
}

func (r *Run) equal(other Run) bool {
	return r.Priority == other.Priority && r.Stopping == other.Stopping && r.ViolatesPDB == other.ViolatesPDB &&
		r.User == other.User && slices.Equal(r.GPUs, other.GPUs) &&
		r.Started.Equal(other.Started) && r.Deadline.Equal(other.Deadline) && r.BackfillEnd.Equal(other.BackfillEnd)
}

func (s *Scheduler) uncountRun(j *job) {
	r := j.run
	if r == nil {
		return
	}
	s.limitRaised = without(s.limitRaised, j)
	if s.runsByPriority[r.Priority]--; s.runsByPriority[r.Priority] == 0 {
		delete(s.runsByPriority, r.Priority)
	}
}
