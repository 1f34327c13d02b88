package scheduler

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/gpujob/gpujob/pkg/gpu"
)

// The defaults of Sharing.
const (
	DefaultUsageHalfLife = 168 * time.Hour
	DefaultReclaimAfter  = 5 * time.Minute
)

// Sharing is how teams share the cluster.
type Sharing struct {
	// UsageHalfLife is the time after which past use counts half.
	UsageHalfLife time.Duration
	// ReclaimAfter is how long a borrower runs before it can be reclaimed.
	ReclaimAfter time.Duration
}

// SetSharing must come before any job is reported.
func (s *Scheduler) SetSharing(sharing Sharing) { s.sharing = sharing }

// Team is what a GPUQuota says of a namespace's GPUs.
type Team struct {
	Guaranteed []Guarantee
	// MaxGPUs and MaxGPUsPerUser are nil for no cap.
	MaxGPUs, MaxGPUsPerUser *int32
}

type Guarantee struct {
	GPUs int
	// Model is as in a gpu.Selector, or empty for any.
	Model string
}

func (g Guarantee) Covers(model string) bool {
	return g.Model == "" || gpu.Selector{Models: []string{g.Model}}.Matches(gpu.Device{Model: model})
}

// GuaranteedGPUs takes a nil Team, as Weight does.
func (t *Team) GuaranteedGPUs() (gpus int) {
	if t != nil {
		for _, g := range t.Guaranteed {
			gpus += g.GPUs
		}
	}
	return gpus
}

// Weight is what fair share divides the team's recent use by.
func (t *Team) Weight() float64 { return float64(max(t.GuaranteedGPUs(), 1)) }

// SetTeam takes nil for a namespace with no GPUQuota. While none has one, no job borrows.
func (s *Scheduler) SetTeam(namespace string, team *Team) {
	ns := s.namespace(namespace)
	defer s.removeIfUnused(ns)
	if reflect.DeepEqual(ns.team, team) {
		return
	}
	hadTeams := s.teams > 0
	if ns.team == nil {
		s.teams++
	} else if team == nil {
		s.teams--
	}
	if hadTeams != (s.teams > 0) {
		for _, j := range slices.SortedFunc(maps.Values(s.jobs), compareSerials) {
			if j.run != nil {
				s.notify(j)
			}
		}
	}
	ns.team, ns.guarantee = team, NewGuaranteeLeft(team)
	for j := range ns.jobs {
		s.updateGuaranteeEntry(j)
	}
	s.guaranteeChanged(ns)
	s.updateLimits(ns)
}

// GuaranteeLeft is the part of a team's guarantee that its jobs have not taken.
type GuaranteeLeft struct {
	// entries have those with no model last, so that a job leaves them to others.
	entries []Guarantee
	taken   []int
	// covering has the indices of the entries that cover each model seen so far.
	covering map[string][]int
}

// NewGuaranteeLeft takes a nil Team.
func NewGuaranteeLeft(team *Team) GuaranteeLeft {
	if team.GuaranteedGPUs() == 0 {
		return GuaranteeLeft{}
	}
	anyModelLast := func(a, b Guarantee) int { return falseFirst(a.Model == "", b.Model == "") }
	entries := slices.SortedStableFunc(slices.Values(team.Guaranteed), anyModelLast)
	return GuaranteeLeft{entries, make([]int, len(entries)), map[string][]int{}}
}

func (g GuaranteeLeft) exists() bool { return len(g.entries) > 0 }

// whole returns the guarantee with nothing taken.
func (g GuaranteeLeft) whole() GuaranteeLeft {
	g.taken = make([]int, len(g.entries))
	return g
}

func (g GuaranteeLeft) entriesFor(model string) []int {
	indices, known := g.covering[model]
	if !known && g.exists() {
		for i, entry := range g.entries {
			if entry.Covers(model) {
				indices = append(indices, i)
			}
		}
		g.covering[model] = indices
	}
	return indices
}

// Of returns how many more GPUs of a model are guaranteed.
func (g GuaranteeLeft) Of(model string) (gpus int) {
	for _, i := range g.entriesFor(model) {
		gpus += g.entries[i].GPUs - g.taken[i]
	}
	return gpus
}

// Take takes as many of the GPUs as are left, and reports whether that was all.
func (g GuaranteeLeft) Take(model string, gpus int) (all bool) {
	for _, i := range g.entriesFor(model) {
		part := min(gpus, g.entries[i].GPUs-g.taken[i])
		g.taken[i], gpus = g.taken[i]+part, gpus-part
	}
	return gpus == 0
}

// TakeAll is Take for GPUs of several models.
func (g GuaranteeLeft) TakeAll(gpus []ModelGPUs) (all bool) {
	all = true
	for _, m := range gpus {
		all = g.Take(m.Model, m.GPUs) && all
	}
	return all
}

// Fits reports whether a job with these GPUs would be guaranteed. One with none never is.
func (g GuaranteeLeft) Fits(gpus []ModelGPUs) bool {
	if len(gpus) == 1 {
		return gpus[0].GPUs <= g.Of(gpus[0].Model)
	}
	return len(gpus) > 0 && g.clone().TakeAll(gpus)
}

func (g GuaranteeLeft) clone() GuaranteeLeft {
	g.taken = slices.Clone(g.taken)
	return g
}
