package scheduler

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/inventory"
)

// charge is what something uses under each of its namespace's limits, in their order. It may end early, and nil is none.
type charge []int64

func (c charge) at(i int) int64 {
	if i < len(c) {
		return c[i]
	}
	return 0
}

// add changes c, which must be at least as long.
func (c charge) add(other charge, times int64) {
	for i, amount := range other {
		c[i] += amount * times
	}
}

type namespace struct {
	name string
	// jobs are those that are charged to it, and gpus counts what they hold or were granted.
	jobs map[*job]bool
	gpus int
	// waiting counts its jobs in sub-queues, and usages its calls of SetUsage.
	waiting, usages int

	// team is nil without a GPUQuota. guarantee is as of the last updateBorrowers.
	team      *Team
	guarantee GuaranteeLeft
	// totals and guaranteeCandidates follow from the guaranteeEntry of its jobs. A candidate borrows, and may become guaranteed.
	totals              guaranteeTotals
	guaranteeCandidates map[*job]bool

	// limits are resourceQuotas, and then the team's caps.
	limits, resourceQuotas []QuotaLimit
	// byJobs is the charge of its jobs, byOthers of all else, and wanted of what its waiting jobs need.
	byJobs, byOthers, wanted charge
	reservations             []*quotaReservation
}

func (s *Scheduler) namespace(name string) *namespace {
	if s.namespaces[name] == nil {
		s.namespaces[name] = &namespace{name: name, jobs: map[*job]bool{}, guaranteeCandidates: map[*job]bool{}}
	}
	return s.namespaces[name]
}

func (s *Scheduler) removeIfUnused(ns *namespace) {
	if len(ns.jobs) == 0 && ns.waiting == 0 && ns.usages == 0 && len(ns.limits) == 0 && ns.team == nil {
		delete(s.namespaces, ns.name)
	}
}

// SetQuota replaces the limits of a namespace's ResourceQuotas.
func (s *Scheduler) SetQuota(namespace string, limits []QuotaLimit) {
	ns := s.namespace(namespace)
	ns.resourceQuotas = limits
	s.updateLimits(ns)
	s.removeIfUnused(ns)
}

func (s *Scheduler) updateLimits(ns *namespace) {
	limits := slices.Concat(ns.resourceQuotas, ns.capLimits())
	if len(limits)+len(ns.limits) == 0 || reflect.DeepEqual(limits, ns.limits) {
		return
	}
	s.requestPass()
	countsTheSame := func(a, b QuotaLimit) bool {
		return a.Key == b.Key && a.isUserCap() == b.isUserCap() && reflect.DeepEqual(a.Scopes, b.Scopes)
	}
	if slices.EqualFunc(limits, ns.limits, countsTheSame) {
		ns.limits = limits
		return
	}

	// Every charge has one entry for each limit, so all are worked out again.
	var jobs []*job
	for _, j := range s.jobs {
		if j.namespace == ns.name {
			jobs = append(jobs, j)
		}
	}
	slices.SortFunc(jobs, compareSerials)
	ns.usages++ // This keeps it from being removed while its jobs are out of their sub-queues.
	for _, j := range jobs {
		if j.waiting() {
			s.leaveSubQueue(j)
		}
		j.inUse, j.charged = nil, nil
	}
	ns.usages--
	ns.limits, ns.reservations = limits, nil
	ns.byJobs, ns.byOthers, ns.wanted = ns.noCharge(), ns.noCharge(), ns.noCharge()
	for _, u := range s.usages {
		if u.ns == ns {
			u.count(1)
		}
	}
	ns.usages++
	for _, j := range jobs {
		if j.queued != nil {
			j.class = j.class.only(inventory.AllKinds)
			j.setNeeds(ns)
		}
		s.updateJob(j)
	}
	ns.usages--
}

func (ns *namespace) noCharge() charge { return make(charge, len(ns.limits)) }

func (ns *namespace) chargeOf(u Usage) charge {
	if len(ns.resourceQuotas) == 0 {
		return nil
	}
	c := make(charge, len(ns.resourceQuotas))
	for i, limit := range ns.resourceQuotas {
		c[i] = u.Under(limit)
	}
	return c
}

// Covers reports whether the limit counts what has this scope.
func (l QuotaLimit) Covers(scope *PodScope) bool {
	return !slices.ContainsFunc(l.Scopes, func(r corev1.ScopedResourceSelectorRequirement) bool { return scope == nil || !scope.matches(r) })
}

func (p *PodScope) matches(r corev1.ScopedResourceSelectorRequirement) bool {
	switch r.ScopeName {
	case corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating:
		return p.Stopping || p.Terminating == (r.ScopeName == corev1.ResourceQuotaScopeTerminating)
	case corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort:
		return p.BestEffort == (r.ScopeName == corev1.ResourceQuotaScopeBestEffort)
	case corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return p.CrossNamespaceAffinity
	case corev1.ResourceQuotaScopePriorityClass:
		has := p.PriorityClass != "" && (len(r.Values) == 0 || slices.Contains(r.Values, p.PriorityClass))
		return has == (r.Operator == corev1.ScopeSelectorOpIn || r.Operator == corev1.ScopeSelectorOpExists)
	default:
		return false // The rest are not for pods.
	}
}

type trackedUsage struct {
	Usage
	ns *namespace
	// job is nil for what belongs to none.
	job *job
}

// SetUsage says what quotas count of one pod or claim. owner is empty for what belongs to no GPUJob.
func (s *Scheduler) SetUsage(key, namespace string, owner JobID, usage Usage) {
	u := &trackedUsage{Usage: usage, ns: s.namespace(namespace)}
	if owner != "" {
		u.job = s.job(jobKey{id: owner})
		u.job.namespace = namespace
	}
	old := s.usages[key]
	if old != nil && old.job == u.job && old.equal(usage) {
		return
	}
	s.usages[key] = u
	s.trackUsage(u, 1)
	if old != nil {
		s.trackUsage(old, -1)
	}
}

func (s *Scheduler) RemoveUsage(key string) {
	if u := s.usages[key]; u != nil {
		delete(s.usages, key)
		s.trackUsage(u, -1)
	}
}

func (s *Scheduler) trackUsage(u *trackedUsage, sign int) {
	u.ns.usages += sign
	if changed := u.count(int64(sign)); u.job != nil {
		u.job.usages += sign
		s.updateJob(u.job)
	} else if changed {
		s.quotaUseChanged(u.ns)
	}
	s.removeIfUnused(u.ns)
}

func (u *trackedUsage) count(sign int64) (changed bool) {
	c := u.ns.chargeOf(u.Usage)
	if u.job == nil {
		u.ns.byOthers.add(c, sign)
	} else if c != nil {
		if u.job.inUse == nil {
			u.job.inUse = u.ns.noCharge()
		}
		u.job.inUse.add(c, sign)
	}
	return slices.ContainsFunc(c, func(amount int64) bool { return amount != 0 })
}

func (s *Scheduler) quotaUseChanged(ns *namespace) {
	s.dirty = s.dirty || ns.waiting > 0 || s.granted.Len() > 0
}

// charge counts the greater of what a job uses and was granted. The two are
// one attempt, or two that never run at once.
func (s *Scheduler) charge(j *job) {
	gpus := j.heldGPUs
	if j.granted() {
		gpus = max(gpus, j.class.totalGPUs())
	}
	old, oldGPUs, before := j.chargedTo, j.chargedGPUs, j.charged
	j.chargedTo, j.chargedGPUs, j.charged = nil, gpus, nil
	if old != nil {
		delete(old.jobs, j)
	}
	if gpus == 0 && j.usages == 0 && !j.granted() && (j.run == nil || j.namespace == "") {
		j.inUse = nil
	} else {
		ns := s.namespace(j.namespace)
		if ns.jobs[j] = true; ns.team != nil {
			j.inUse = ns.withGPUs(j.inUse, j.user, j.heldGPUs)
		}
		j.chargedTo, j.charged = ns, ns.noCharge()
		for i := range j.charged {
			if j.charged[i] = j.inUse.at(i); j.granted() {
				j.charged[i] = max(j.charged[i], j.need.at(i))
			}
		}
		ns.gpus += gpus
		ns.byJobs.add(j.charged, 1)
	}
	if old != nil {
		old.gpus -= oldGPUs
		if old.byJobs.add(before, -1); !slices.Equal(before, j.charged) {
			s.quotaUseChanged(old)
		}
		s.removeIfUnused(old)
	}
}

// left returns what the limits leave a job, beside all else that is charged now.
func (ns *namespace) left(j *job) charge {
	left := ns.leftWhenEmpty()
	left.add(ns.byJobs, -1)
	left.add(j.charged, 1)
	return left
}

// leftWhenEmpty returns what they would leave with no GPUJob in the namespace.
func (ns *namespace) leftWhenEmpty() charge {
	left := ns.noCharge()
	for i, limit := range ns.limits {
		left[i] = limit.Hard - limit.Used - ns.byOthers[i]
	}
	return left
}

// growth is what a grant would add under a limit. Old workers make no room under a ResourceQuota
// that is too small for the new ones alone, since the API server would never admit those.
func (j *job) growth(i int) int64 {
	if ns := j.chargedTo; j.run == nil || ns != nil && i < len(ns.resourceQuotas) && j.need.at(i) > ns.resourceQuotas[i].Hard {
		return j.need.at(i)
	}
	return j.need.at(i) - j.inUse.at(i)
}

// shortOf returns the first limit under which the job needs more than is left, or -1.
// A job that does not grow passes even a limit that was lowered under it.
func (j *job) shortOf(left charge) int {
	for i := range left {
		if j.growth(i) > 0 && j.need[i] > left[i] {
			return i
		}
	}
	return -1
}

func (j *job) fitsIn(left charge) bool { return j.shortOf(left) < 0 }
