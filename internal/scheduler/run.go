package scheduler

import "time"

// SetRun says that a job holds GPUs, or updates what is known of it.
func (s *Scheduler) SetRun(r Run) {
	j := s.job(jobKey{id: r.ID})
	old := j.run
	if old != nil && old.Priority == r.Priority && old.Stopping == r.Stopping && old.Started.Equal(r.Started) && old.Deadline.Equal(r.Deadline) {
		return
	}
	s.countRun(old, -1)
	s.countRun(&r, 1)
	j.run, j.ended = &r, false
	// A run that was stopping and no longer is must be a new attempt.
	if j.evictor != nil && (r.Priority >= j.evictor.spec.Priority || old.Stopping && !r.Stopping) {
		j.cancelEviction()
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
		s.runtimes.record(j.release.gpus, now.Sub(j.run.Started))
	}
	s.countRun(j.run, -1)
	j.run, j.ended = nil, finished || j.run.Stopping
	j.cancelEviction()
	s.runChanged(j)
}

// SetLeaving says whether the holds of a job that has no run are coming free.
func (s *Scheduler) SetLeaving(id JobID, leaving bool) {
	if j := s.jobs[jobKey{id: id}]; j != nil && j.run == nil && j.ended != leaving {
		j.ended = leaving
		s.runChanged(j)
	}
}

// runChanged follows a change in whether or when a job's holds will go.
func (s *Scheduler) runChanged(j *job) {
	s.releases.invalidate(j)
	s.updateJob(j)
	for _, on := range j.nodes {
		s.updateNode(on.node)
	}
	s.requestPass()
}

func (s *Scheduler) countRun(r *Run, delta int) {
	if r == nil {
		return
	}
	if s.runsByPriority[r.Priority] += delta; s.runsByPriority[r.Priority] == 0 {
		delete(s.runsByPriority, r.Priority)
	}
}
