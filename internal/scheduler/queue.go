package scheduler

import (
	"maps"
	"slices"
	"time"

	"github.com/gpujob/gpujob/internal/inventory"
)

// queued is the part of a job that exists from Enqueue to Dequeue.
type queued struct {
	spec  Job
	class *requestClass
	// pods has a group for each set. Their labels are the job's own, because its class is shared with jobs that have others.
	pods []podGroup
	// needs is the charge of spec.Usage on each kind of node, and mostNeeded the most of any.
	// need is the most on the kinds that class allows; see restrictTo.
	needs            [inventory.NumKinds]charge
	need, mostNeeded charge
	// turn is zero unless keepTurn has fixed the job's place.
	turn time.Time

	// The job has either a grant or a sub-queue.
	grant    *grant
	subQueue *subQueue
	// passesOtherTeams is set during reclaimReservedRoom.
	passesOtherTeams bool
	// leftToNextPass is set if it joined its sub-queue while a pass was paused, and that pass is not to try it.
	leftToNextPass bool

	// announced are its terms in antiAffinityTerms. repellers is what repellersOf found at repellersVersion.
	announced        []*term
	repellers        string
	repellersVersion uint64

	// wait is empty until a pass has found no room for the job.
	wait Wait
	// blocked is nil until the job has tried to make a reservation.
	blocked *blockedState
}

// Enqueue adds a waiting job or updates it. If it has a grant and its Demand has
// changed, it gets the first try at that room.
func (s *Scheduler) Enqueue(in Job) {
	j, class := s.job(jobKey{id: in.ID}), newRequestClass(in.Namespace, in.Demand)
	if j.queued == nil {
		j.queued, j.namespace = &queued{turn: in.Turn}, in.Namespace
		if !in.Turn.IsZero() {
			s.lastTurn = max(s.lastTurn, instantOf(in.Turn))
		}
		s.setSpec(j, in, class)
		s.joinSubQueue(j)
		return
	}
	old, oldClass, samePods := j.spec, j.class, j.hasPodsOf(class)
	if samePods && old.User == in.User && old.Priority == in.Priority && old.MayPreempt == in.MayPreempt && old.SureToStart == in.SureToStart &&
		old.LostRace == in.LostRace && old.Limit == in.Limit && old.Usage.equal(in.Usage) {
		return
	}
	s.leaveSubQueue(j)
	if !samePods {
		s.revokeForRegrant(j)
	}
	if class.key != oldClass.key {
		j.wait, j.blocked = Wait{}, nil
	}
	if class.totalGPUs() > oldClass.totalGPUs() || old.Priority != in.Priority {
		// The turn was earned by a smaller job, or at another priority.
		j.turn = time.Time{}
	}
	oldNeed := j.need
	s.setSpec(j, in, class)
	if s.updateJob(j); j.grant == nil {
		return
	}
	s.checkVictims(j)
	j.grant.hasQuota = j.grant.hasQuota && slices.Equal(oldNeed, j.need)
	s.checkWholeGrant(j)
}

// setSpec is for a job that is in no sub-queue.
func (s *Scheduler) setSpec(j *job, in Job, class *requestClass) {
	s.withdrawTerms(j)
	delete(s.constraints, j)
	j.spec, j.user, j.class, j.repellersVersion = in, in.User, class, 0
	j.pods = podsOf(in, class)
	j.setNeeds(s.namespaces[in.Namespace])
	if j.grant != nil {
		s.announceTerms(j)
	}
}

// hasPodsOf takes a class that is not shared yet, and so still has its own job's labels.
func (j *job) hasPodsOf(class *requestClass) bool {
	return j.class.key == class.key && slices.EqualFunc(j.pods, class.sets, func(own podGroup, set *setClass) bool {
		return maps.Equal(own.Labels, set.Pod.Labels) && slices.Equal(own.VolumeClaims, set.Pod.VolumeClaims)
	})
}

func (s *Scheduler) Dequeue(id JobID) {
	j := s.queuedJob(id)
	if j == nil {
		return
	}
	if j.subQueue != nil {
		s.leaveSubQueue(j)
		s.requestPass()
	}
	s.revoke(j)
	s.withdrawTerms(j)
	delete(s.constraints, j)
	j.queued = nil
	s.updateJob(j)
}

// Queued reports whether the job is enqueued, with or without a grant.
func (s *Scheduler) Queued(id JobID) bool { return s.queuedJob(id) != nil }

func (s *Scheduler) queuedJob(id JobID) *job {
	if j := s.jobs[jobKey{id: id}]; j != nil && j.queued != nil {
		return j
	}
	return nil
}

func (j *job) waiting() bool { return j.queued != nil && j.subQueue != nil }

func (j *job) granted() bool { return j.queued != nil && j.grant != nil }

func (s *Scheduler) joinSubQueue(j *job) {
	key := s.subQueueKeyOf(j)
	if j.subQueue != nil && j.subQueue.key == key {
		return
	}
	s.leaveSubQueue(j)
	q := s.subQueueByKey[key]
	if q == nil {
		q = newSubQueue(key, j.class.only(inventory.AllKinds).onGuarantee(nil), s.namespace(j.namespace), s.trackerOf(key.owner))
		if q.user.refs++; q.class.hasCPUSet {
			s.cpuSubQueues++
		}
		s.subQueues, s.subQueueByKey[key] = append(s.subQueues, q), q
	}
	q.add(j)
	s.requeued, s.dirty, j.leftToNextPass = append(s.requeued, j), true, s.paused
}

func (s *Scheduler) leaveSubQueue(j *job) {
	if q := j.subQueue; q != nil {
		if s.paused && !j.leftToNextPass {
			s.changedInPause = append(s.changedInPause, j)
		}
		if q.remove(j); q.first == nil {
			s.subQueues = without(s.subQueues, q)
			delete(s.subQueueByKey, q.key)
			if q.user.refs--; q.class.hasCPUSet {
				s.cpuSubQueues--
			}
			s.removeIfUnused(q.ns)
		}
	}
}
