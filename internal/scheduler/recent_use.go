package scheduler

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// maxIdleAccounts bounds the users without a job whose recent use is remembered. The smallest go first.
const maxIdleAccounts = 512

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

// account is the recent use of a team or a user. It outlasts their jobs.
type account struct {
	// team is nil in a team's own account.
	team *account
	// gpuSeconds is as of at, and gpus is what has been held since.
	gpuSeconds float64
	at         instant
	gpus       int
	// expected is the GPU-seconds of its grants. Without it, whoever is a little
	// behind would get all the GPUs that come free at one moment.
	expected int64
	// users counts the sub-queues, jobs and users' accounts that point to it.
	users int
}

func (a *account) use() float64 { return a.gpuSeconds + float64(a.expected) }

// Tick says when the changes that follow happen. Recent use is counted by it, and by the times of passes.
func (s *Scheduler) Tick(now time.Time) { s.clock = max(s.clock, instantOf(now)) }

// account returns a user's. The caller must count itself among its users.
func (s *Scheduler) account(owner Owner) *account {
	if s.userAccounts[owner] == nil {
		if s.newAccounts++; s.newAccounts%(maxIdleAccounts/4) == 0 {
			s.dropIdleAccounts()
		}
		if s.teamAccounts[owner.Namespace] == nil {
			s.teamAccounts[owner.Namespace] = &account{at: s.clock}
		}
		team := s.teamAccounts[owner.Namespace]
		team.users++
		s.userAccounts[owner] = &account{team: team, at: s.clock}
	}
	return s.userAccounts[owner]
}

func (s *Scheduler) dropIdleAccounts() {
	var idle []RecentUse
	for owner, a := range s.userAccounts {
		if a.users == 0 {
			s.accrue(a)
			idle = append(idle, RecentUse{owner, a.gpuSeconds})
		}
	}
	slices.SortFunc(idle, largestFirst)
	for _, use := range idle[min(len(idle), maxIdleAccounts):] {
		team := s.userAccounts[use.Owner].team
		delete(s.userAccounts, use.Owner)
		if team.users--; team.users == 0 {
			delete(s.teamAccounts, use.Namespace)
		}
	}
}

func largestFirst(a, b RecentUse) int {
	return cmp.Or(cmp.Compare(b.GPUSeconds, a.GPUSeconds), a.Compare(b.Owner))
}

// accrue brings an account, and its team's, up to the clock.
func (s *Scheduler) accrue(a *account) {
	for ; a != nil; a = a.team {
		if halfLife := s.sharing.UsageHalfLife; a.at != already && a.at < s.clock {
			passed := s.clock.since(a.at)
			a.gpuSeconds = a.gpuSeconds*Decay(halfLife, 0, passed) + float64(a.gpus)*passed.Seconds()*Decay(halfLife, passed, 0)
		}
		a.at = s.clock
	}
}

// accountEntry is what one job adds to an account.
type accountEntry struct {
	account  *account
	gpus     int
	expected int64
}

// updateAccount follows any change of a job that has been charged.
func (s *Scheduler) updateAccount(j *job) {
	var entry accountEntry
	if j.chargedTo != nil && j.key.id != "" {
		entry = accountEntry{account: s.account(j.owner()), gpus: j.heldGPUs}
		if j.granted() {
			entry.expected = j.grant.expectedUse
		}
	}
	if entry != j.accountEntry {
		s.post(j.accountEntry, -1)
		s.post(entry, 1)
		j.accountEntry = entry
	}
}

func (s *Scheduler) post(e accountEntry, sign int) {
	if e.account == nil {
		return
	}
	s.accrue(e.account)
	e.account.users += sign
	for a := e.account; a != nil; a = a.team {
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
	for owner, a := range s.userAccounts {
		if s.accrue(a); a.gpuSeconds > 0 {
			uses = append(uses, RecentUse{owner, a.gpuSeconds})
		}
	}
	slices.SortFunc(uses, largestFirst)
	return uses
}

// SetRecentUse replaces all recent use, as of the last Tick.
func (s *Scheduler) SetRecentUse(uses []RecentUse) {
	for _, a := range s.userAccounts {
		s.accrue(a)
		a.gpuSeconds, a.team.gpuSeconds = 0, 0
	}
	for _, use := range uses {
		for a := s.account(use.Owner); a != nil; a = a.team {
			a.gpuSeconds += use.GPUSeconds
		}
	}
	s.requestPass()
}
