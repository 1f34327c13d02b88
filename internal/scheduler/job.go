package scheduler

// jobKey names an owner of room: a GPUJob by its ID, the claims of no job by
// their namespace and node, or otherPods.
type jobKey struct {
	id              JobID
	namespace, node string
}

// otherPods owns the requests of all pods that are not workers.
var otherPods jobKey

// job is all that is known of one owner. It exists while it waits, runs or holds anything.
type job struct {
	key       jobKey
	serial    uint64
	namespace string
	notified  bool

	nodes    []*jobOnNode
	heldGPUs int
	// charged is how many GPUs count against the namespace chargedTo.
	charged   int
	chargedTo *namespace

	run *Run
	// ended is set once the run is over and its holds are about to go.
	ended bool
	// evictor is the job that preempts this one.
	evictor *job
	release release

	// queued is nil unless the job is enqueued.
	*queued
}

func (s *Scheduler) job(key jobKey) *job {
	j := s.jobs[key]
	if j == nil {
		j = &job{key: key, serial: s.nextSerial()}
		s.jobs[key] = j
	}
	return j
}

// updateJob recomputes what follows from a job's holds, run and grant.
func (s *Scheduler) updateJob(j *job) {
	s.charge(j)
	s.releases.track(j)
	if len(j.nodes) == 0 {
		j.ended = false
		if j.run == nil && j.queued == nil {
			delete(s.jobs, j.key)
		}
	}
	if j.queued != nil && j.grant == nil {
		s.joinSubQueue(j)
	}
}

// leaving reports whether the job's holds will go with no further eviction.
func (j *job) leaving() bool { return j.ended || j.evictor != nil || j.run != nil && j.run.Stopping }

// replacing reports whether the job's holds are old workers that a grant would replace.
func (j *job) replacing() bool { return j.run != nil && len(j.nodes) > 0 }

// growth is how many GPUs a grant would add to the job's namespace.
func (j *job) growth() int {
	if j.run == nil {
		return j.class.totalGPUs()
	}
	return j.class.totalGPUs() - j.heldGPUs
}
