package view

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/cluster"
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
	quota     *scheduler.Team
	guarantee scheduler.GuaranteeLeft
	recentUse float64
	gpus      int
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
		team, held := t.team(job.Namespace), int(usage.HeldGPUs(&job.Status))
		if team.gpus += max(held, promisedGPUs(job)); !job.Status.Borrowed {
			team.guarantee.Take(job.Status.Model, held)
		}
	}
	return t
}

func (t *Teams) team(namespace string) *team {
	if t.teams[namespace] == nil {
		quota := cluster.TeamOf(t.cache.GPUQuota(namespace))
		t.teams[namespace] = &team{quota: quota, guarantee: scheduler.NewGuaranteeLeft(quota)}
	}
	return t.teams[namespace]
}

func promisedGPUs(job *v1alpha1.GPUJob) (gpus int) {
	if promised := job.Status.Promised; promised != nil {
		for _, w := range promised.Workers {
			gpus += cmp.Or(len(w.Devices), int(job.Spec.GPUs)) // A counted node names none.
		}
	}
	return gpus
}

// fitsGuarantee goes by the names of models, since the user may not be able to read the nodes.
func (t *Teams) fitsGuarantee(job *v1alpha1.GPUJob) bool {
	team, wanted := t.team(job.Namespace), int(wantedGPUs(job))
	if team.quota.GuaranteedGPUs() == 0 {
		return false
	}
	if !job.Status.Borrowed {
		wanted -= int(usage.HeldGPUs(&job.Status)) // Its old workers would go.
	}
	models := ptr.Deref(job.Spec.GPUSelector, v1alpha1.GPUSelector{}).Models
	if len(models) == 0 {
		for _, g := range team.quota.Guaranteed {
			models = append(models, g.Model)
		}
	}
	return slices.ContainsFunc(models, func(model string) bool { return team.guarantee.Of(model) >= wanted })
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
