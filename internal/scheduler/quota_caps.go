package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// A team's caps on GPUs are limits like those of its ResourceQuotas, so jobs reserve, backfill and preempt under them
// in the same way. Each user who has a job has a limit of their own, and those come last.

// The names of the caps, as their limits' Quota.
const (
	teamCap = "maxGPUs"
	userCap = "maxGPUsPerUser"
)

// capKey is the Key of both. No ResourceQuota can have it.
const capKey corev1.ResourceName = "gpus"

func (l QuotaLimit) isUserCap() bool { return l.Key == capKey && l.Quota == userCap }

func (l QuotaLimit) caps(user string) bool {
	return l.Key == capKey && (l.Quota == teamCap || l.User == user)
}

// capLimits keeps the users in their places.
func (ns *namespace) capLimits() (limits []QuotaLimit) {
	if ns.team == nil {
		return nil
	}
	if most := ns.team.MaxGPUs; most != nil {
		limits = append(limits, QuotaLimit{Quota: teamCap, Key: capKey, Hard: int64(*most)})
	}
	for _, limit := range ns.limits {
		if limit.isUserCap() && ns.capsUsers() {
			limit.Hard = int64(*ns.team.MaxGPUsPerUser)
			limits = append(limits, limit)
		}
	}
	if ns.capsUsers() && !slices.ContainsFunc(limits, QuotaLimit.isUserCap) {
		limits = append(limits, ns.capOf("")) // With a limit more or less, updateLimits works out every job's charge again.
	}
	return limits
}

func (ns *namespace) capsUsers() bool { return ns.team != nil && ns.team.MaxGPUsPerUser != nil }

func (ns *namespace) capOf(user string) QuotaLimit {
	return QuotaLimit{Quota: userCap, Key: capKey, Hard: int64(*ns.team.MaxGPUsPerUser), User: user}
}

// addUser gives a user a limit if that is needed, in the place of one who has no job any more if it can.
func (ns *namespace) addUser(user string) {
	if !ns.capsUsers() || slices.ContainsFunc(ns.limits, func(l QuotaLimit) bool { return l.isUserCap() && l.User == user }) {
		return
	}
	for i, limit := range ns.limits {
		if limit.isUserCap() && ns.byJobs[i] == 0 && ns.wanted[i] == 0 {
			ns.limits[i].User = user
			return
		}
	}
	ns.limits = append(ns.limits, ns.capOf(user))
	ns.byJobs, ns.byOthers, ns.wanted = append(ns.byJobs, 0), append(ns.byOthers, 0), append(ns.wanted, 0)
	for _, r := range ns.reservations {
		r.spare = append(r.spare, unbounded)
	}
}

// withGPUs returns a charge that has so many GPUs under the user's caps. It ends at the last limit that can be the user's.
func (ns *namespace) withGPUs(c charge, user string, gpus int) charge {
	if gpus > 0 {
		ns.addUser(user)
	}
	with := make(charge, 0, len(ns.limits))
	end := 0
	for i, limit := range ns.limits {
		switch {
		case limit.Key != capKey:
			with, end = append(with, c.at(i)), i+1
		case limit.caps(user):
			with, end = append(with, int64(gpus)), i+1
		default:
			with = append(with, 0)
		}
	}
	return with[:end]
}

// shortOfUserCap reports whether the job's own user is in its way.
func (j *job) shortOfUserCap() bool {
	ns := j.subQueue.ns
	for i, left := range ns.left(j) {
		if ns.limits[i].isUserCap() && j.growth(i) > 0 && j.need[i] > left {
			return true
		}
	}
	return false
}
