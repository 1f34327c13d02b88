package scheduler

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// maxIdleTrackers bounds the users without a job whose recent use is remembered. The smallest go first.
const maxIdleTrackers = 512

// Owner is a user in a namespace. Jobs that name no user have the empty one.
type Owner struct {
	Namespace string `json:"namespace"`
	User      string `json:"user,omitempty"`
}

func (o Owner) Compare(other Owner) int {
	return cmp.Or(cmp.Compare(o.Namespace, other.Namespace), cmp.Compare(o.User, other.User))
}

// RecentUse is GPU time, of which each part counts less the older it is.
type RecentUse struct {
	Owner
	GPUSeconds float64 `json:"gpuSeconds"`
}

// Decay returns the part that still counts of use which was spread evenly over length, and ended age ago.
func Decay(halfLife, length, age time.Duration) float64 {
	rate := math.Ln2 / halfLife.Seconds()
	part := math.Exp(-rate * age.Seconds())
	if spread := rate * length.Seconds(); spread > 0 {
		part *= -math.Expm1(-spread) / spread
	}
	return part
}

// useTracker is the recent use of a team or a user. It outlasts their jobs.
type useTracker struct {
	// team is nil in a team's own tracker.
	team *useTracker
	// gpuSeconds is as of at, and gpus is what has been held since.
	gpuSeconds float64
	at         instant
	gpus       int
	// expected is the GPU-seconds of its grants. Without it, whoever is a little
	// behind would get all the GPUs that come free at one moment.
	expected int64
	// refs counts the sub-queues and jobs that point to a user's, or the users' that point to a team's.
	refs int
}

func (a *useTracker) use() float64 { return a.gpuSeconds + float64(a.expected) }

// Tick says when the changes that follow happen. Recent use is counted by it, and by the times of passes.
func (s *Scheduler) Tick(now time.Time) { s.clock = max(s.clock, instantOf(now)) }

// trackerOf returns a user's. The caller must count itself in its refs.
func (s *Scheduler) trackerOf(owner Owner) *useTracker {
	if s.useByUser[owner] == nil {
		if s.newTrackers++; s.newTrackers%(maxIdleTrackers/4) == 0 {
			s.dropIdleTrackers()
		}
		if s.useByTeam[owner.Namespace] == nil {
			s.useByTeam[owner.Namespace] = &useTracker{at: s.clock}
		}
		team := s.useByTeam[owner.Namespace]
		team.refs++
		s.useByUser[owner] = &useTracker{team: team, at: s.clock}
	}
	return s.useByUser[owner]
}

func (s *Scheduler) dropIdleTrackers() {
	var idle []RecentUse
	for owner, a := range s.useByUser {
		if a.refs == 0 {
			s.accrue(a)
			idle = append(idle, RecentUse{owner, a.gpuSeconds})
		}
	}
	slices.SortFunc(idle, largestFirst)
	for _, use := range idle[min(len(idle), maxIdleTrackers):] {
		team := s.useByUser[use.Owner].team
		delete(s.useByUser, use.Owner)
		if team.refs--; team.refs == 0 {
			delete(s.useByTeam, use.Namespace)
		}
	}
}

func largestFirst(a, b RecentUse) int {
	return cmp.Or(cmp.Compare(b.GPUSeconds, a.GPUSeconds), a.Compare(b.Owner))
}

// accrue brings a tracker, and its team's, up to the clock.
func (s *Scheduler) accrue(a *useTracker) {
	for ; a != nil; a = a.team {
		if halfLife := s.sharing.UsageHalfLife; a.at != already && a.at < s.clock {
			passed := s.clock.since(a.at)
			a.gpuSeconds = a.gpuSeconds*Decay(halfLife, 0, passed) + float64(a.gpus)*passed.Seconds()*Decay(halfLife, passed, 0)
		}
		a.at = s.clock
	}
}

// useEntry is what one job adds to a tracker.
type useEntry struct {
	tracker  *useTracker
	gpus     int
	expected int64
}

// updateRecentUse follows any change of a job that has been charged.
func (s *Scheduler) updateRecentUse(j *job) {
	var entry useEntry
	if j.chargedTo != nil && j.key.id != "" {
		entry = useEntry{tracker: s.trackerOf(j.owner()), gpus: j.heldGPUs}
		if j.granted() {
			entry.expected = j.grant.expectedUse
		}
	}
	if entry != j.useEntry {
		s.addEntry(j.useEntry, -1)
		s.addEntry(entry, 1)
		j.useEntry = entry
	}
}

func (s *Scheduler) addEntry(e useEntry, sign int) {
	if e.tracker == nil {
		return
	}
	s.accrue(e.tracker)
	e.tracker.refs += sign
	for a := e.tracker; a != nil; a = a.team {
		a.gpus, a.expected = a.gpus+sign*e.gpus, a.expected+int64(sign)*e.expected
	}
}

// expectedUse is the GPU-seconds that a job should use, and at least one for each GPU.
func (s *Scheduler) expectedUse(j *job) int64 {
	length, _ := s.runtimes.total(j.owner(), j.class.totalGPUs())
	return int64(j.class.totalGPUs()) * int64(max(min(length, s.sharing.UsageHalfLife).Seconds(), 1))
}

// RecentUse is as of the last Tick, and has the largest first.
func (s *Scheduler) RecentUse() (uses []RecentUse) {
	for owner, a := range s.useByUser {
		if s.accrue(a); a.gpuSeconds > 0 {
			uses = append(uses, RecentUse{owner, a.gpuSeconds})
		}
	}
	slices.SortFunc(uses, largestFirst)
	return uses
}

// SetRecentUse replaces all recent use, as of the last Tick.
func (s *Scheduler) SetRecentUse(uses []RecentUse) {
	for _, a := range s.useByUser {
		s.accrue(a)
		a.gpuSeconds, a.team.gpuSeconds = 0, 0
	}
	for _, use := range uses {
		for a := s.trackerOf(use.Owner); a != nil; a = a.team {
			a.gpuSeconds += use.GPUSeconds
		}
	}
	s.requestPass()
}
