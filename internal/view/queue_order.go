package view

import (
	"cmp"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Teams is what orders the queue beside the jobs themselves, as far as one user may read it.
type Teams struct {
	cache     *cluster.Cache
	teams     map[string]*team
	recentUse []scheduler.RecentUse
	// userUse has the same by owner.
	userUse map[scheduler.Owner]float64
}

type team struct {
	quota *scheduler.Team
	// guaranteed has the GPUs, by model, of the jobs that do not borrow.
	guaranteed map[string]int32
	recentUse  float64
	gpus       int
}

// NewTeams takes a cache with jobs and GPUQuotas. If stored is zero, only those jobs count as recent use.
func NewTeams(cache *cluster.Cache, stored usage.FairShare, now time.Time) *Teams {
	t := &Teams{cache: cache, teams: map[string]*team{}, userUse: map[scheduler.Owner]float64{}}
	jobs := cache.JobsIn(metav1.NamespaceAll)
	for _, quota := range cache.AllGPUQuotas() {
		t.team(quota.Namespace)
	}
	t.recentUse = stored.RecentUseAt(now, stored.HalfLife(), jobs)
	for _, use := range t.recentUse {
		t.userUse[use.Owner] = use.GPUSeconds
		t.team(use.Namespace).recentUse += use.GPUSeconds
	}
	for _, job := range jobs {
		// As the scheduler does, this counts the greater of what a job holds and was promised.
		team := t.team(job.Namespace)
		team.gpus += max(int(usage.HeldGPUs(&job.Status)), promisedGPUs(job))
		for model, gpus := range guaranteedGPUs(job) {
			team.guaranteed[model] += gpus
		}
	}
	return t
}

func (t *Teams) team(namespace string) *team {
	if t.teams[namespace] == nil {
		t.teams[namespace] = &team{quota: cluster.TeamOf(t.cache.GPUQuota(namespace)), guaranteed: map[string]int32{}}
	}
	return t.teams[namespace]
}

func promisedGPUs(job *v1alpha1.GPUJob) (gpus int) {
	if promised := job.Status.Promised; promised != nil {
		for _, w := range promised.Workers {
			gpus += cmp.Or(len(w.Devices), int(podset.SetOf(job, w.Rank).GPUs)) // A counted node names none.
		}
	}
	return gpus
}

// guaranteedGPUs are those that the job holds without borrowing, by model.
func guaranteedGPUs(job *v1alpha1.GPUJob) map[string]int32 {
	if job.Status.Borrowed || !HasAttempt(job) {
		return nil
	}
	return usage.GPUsByModel(&job.Status, usage.ActiveWorkers(&job.Status))
}

// fitsGuarantee goes by the names of models, since the user may not be able to read the nodes.
func (t *Teams) fitsGuarantee(job *v1alpha1.GPUJob) bool {
	team := t.team(job.Namespace)
	if team.quota.GuaranteedGPUs() == 0 {
		return false
	}
	left, own := scheduler.NewGuaranteeLeft(team.quota), guaranteedGPUs(job) // Its old workers would go.
	for _, model := range slices.Sorted(maps.Keys(team.guaranteed)) {
		left.Take(model, int(team.guaranteed[model]-own[model]))
	}
	modelsOf := func(set podset.Set) []string { return ptr.Deref(set.GPUSelector, v1alpha1.GPUSelector{}).Models }
	sets := podset.Sets(job)
	// A role that takes any model must not use up the one that another role needs.
	slices.SortStableFunc(sets, func(a, b podset.Set) int { return cmp.Compare(min(len(modelsOf(b)), 1), min(len(modelsOf(a)), 1)) })
	for _, set := range sets {
		models, wanted := modelsOf(set), int(set.Workers*set.GPUs)
		if len(models) == 0 {
			for _, g := range team.quota.Guaranteed {
				models = append(models, g.Model)
			}
		}
		i := slices.IndexFunc(models, func(model string) bool { return left.Of(model) >= wanted })
		if i < 0 {
			return false
		}
		left.Take(models[i], wanted)
	}
	return true
}

// position is what decides a job's row.
type position struct {
	section section
	key     scheduler.QueueKey
}

func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.section, other.section), p.key.Compare(other.key))
}

func (t *Teams) positionOf(job *v1alpha1.GPUJob) position {
	p := position{sectionOf(job), ageKey(job)}
	if team := t.team(job.Namespace); p.section.waits() {
		p.key.Guaranteed, p.key.Priority, p.key.Turn = t.fitsGuarantee(job), queuePriorityOf(job), cluster.TurnOf(job)
		p.key.Share = scheduler.FairShare{
			TeamUse: team.recentUse / team.quota.Weight(), TeamGPUs: team.gpus,
			UserUse: t.userUse[scheduler.Owner{Namespace: job.Namespace, User: usage.UserOf(job)}],
		}
	}
	return p
}

func ageKey(job *v1alpha1.GPUJob) scheduler.QueueKey {
	return scheduler.QueueKey{Created: job.CreationTimestamp.Time, Namespace: job.Namespace, Name: job.Name}
}

// SortQueue puts first the jobs that hold GPUs, then those that wait for room, those that wait
// for something else, the suspended and the finished. Waiting jobs are in the scheduler's order, and the rest by age.
func (t *Teams) SortQueue(jobs []*v1alpha1.GPUJob) {
	positions := make(map[*v1alpha1.GPUJob]position, len(jobs))
	for _, job := range jobs {
		positions[job] = t.positionOf(job)
	}
	slices.SortFunc(jobs, func(a, b *v1alpha1.GPUJob) int { return positions[a].compare(positions[b]) })
}

// AnyWaits reports whether SortQueue has any use for teams.
func AnyWaits(jobs []*v1alpha1.GPUJob) bool {
	return slices.ContainsFunc(jobs, func(job *v1alpha1.GPUJob) bool { return sectionOf(job).waits() })
}

// SortByAge puts the oldest job first.
func SortByAge(jobs []*v1alpha1.GPUJob) {
	slices.SortFunc(jobs, func(a, b *v1alpha1.GPUJob) int { return ageKey(a).Compare(ageKey(b)) })
}

// Behind counts the jobs that are ahead of one because of its team or its user.
type Behind struct {
	// Guaranteed fit their team's guarantee, and this one does not.
	Guaranteed int `json:"guaranteed,omitempty"`
	// OtherTeams and Teammates have used less lately.
	OtherTeams int `json:"otherTeams,omitempty"`
	Teammates  int `json:"teammates,omitempty"`
}

// jobsAhead counts the waiting jobs that SortQueue puts before a waiting job.
func (t *Teams) jobsAhead(job *v1alpha1.GPUJob) (ahead int, behind Behind) {
	own := t.positionOf(job)
	for _, other := range t.cache.JobsIn(metav1.NamespaceAll) {
		p := t.positionOf(other)
		if other.UID == job.UID || !p.section.waits() || p.compare(own) > 0 {
			continue
		}
		switch ahead++; {
		case p.key.Guaranteed != own.key.Guaranteed:
			behind.Guaranteed++
		case p.key.Priority != own.key.Priority || !p.key.Turn.IsZero():
		case p.key.Share.TeamUse < own.key.Share.TeamUse:
			behind.OtherTeams++
		case other.Namespace == job.Namespace && p.key.Share.UserUse < own.key.Share.UserUse:
			behind.Teammates++
		}
	}
	return ahead, behind
}

func queuePriorityOf(job *v1alpha1.GPUJob) int32 {
	return ptr.Deref(job.Status.NextPriority, job.Status.Priority)
}
