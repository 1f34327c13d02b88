package scheduler

import (
	"math"
	"time"

	"github.com/google/btree"
)

// reviewsPerEstimate is how often an estimate is renewed before it would run out.
const reviewsPerEstimate = 4

// release says when a job's room should come free.
type release struct {
	// tracked is set while the job has room.
	tracked bool
	// gpus is the job's size, and since is when it began.
	gpus  int
	since instant
	// at is known if a time limit gives it or the job is stopping. Otherwise it is an estimate.
	at    instant
	known bool
	// reviewAt is when at must be worked out again.
	reviewAt instant
}

// basis says which release times a forecast believes.
type basis bool

const limitsOnly, withEstimates basis = false, true

func (j *job) releasesAt(b basis) instant {
	if !j.release.tracked || !j.release.known && b == limitsOnly {
		return never
	}
	return j.release.at
}

type releaseTimes struct {
	byReview *btree.BTreeG[*job]
	// soonest has, for each basis, the jobs whose release it believes.
	soonest map[basis]*btree.BTreeG[*job]
}

func newReleaseTimes() releaseTimes {
	by := func(key func(*job) instant) *btree.BTreeG[*job] {
		return btree.NewG(btreeDegree, func(a, b *job) bool { return key(a) < key(b) || key(a) == key(b) && a.serial < b.serial })
	}
	at := func(j *job) instant { return j.release.at }
	return releaseTimes{
		byReview: by(func(j *job) instant { return j.release.reviewAt }),
		soonest:  map[basis]*btree.BTreeG[*job]{limitsOnly: by(at), withEstimates: by(at)},
	}
}

func (t *releaseTimes) track(j *job) {
	r := &j.release
	r.gpus = max(r.gpus, j.chargedGPUs)
	switch hasRoom := len(j.nodes) > 0 && !j.neverEnds(); {
	case hasRoom && !r.tracked:
		r.tracked, r.since, r.reviewAt = true, never, already
		t.byReview.ReplaceOrInsert(j)
	case !hasRoom && r.tracked:
		t.remove(j)
		r.tracked, r.known = false, false
	}
}

func (t *releaseTimes) remove(j *job) {
	t.byReview.Delete(j)
	t.soonest[limitsOnly].Delete(j)
	t.soonest[withEstimates].Delete(j)
}

// invalidate has the job's release worked out again before the next forecast.
func (t *releaseTimes) invalidate(j *job) {
	if j.chargedGPUs > 0 {
		j.release.gpus = j.chargedGPUs
	}
	if j.release.tracked {
		t.remove(j)
		j.release.reviewAt = already
		t.byReview.ReplaceOrInsert(j)
	}
}

// reviewReleases runs only before a forecast, so it costs nothing while no job is blocked.
func (s *Scheduler) reviewReleases() { s.reviewSomeReleases(math.MaxInt) }

func (s *Scheduler) reviewSomeReleases(most int) (done bool) {
	t := &s.releases
	for j, ok := t.byReview.Min(); ok && j.release.reviewAt <= s.now; j, ok = t.byReview.Min() {
		if most--; most < 0 {
			return false
		}
		t.remove(j)
		j.release = s.releaseOf(j)
		t.byReview.ReplaceOrInsert(j)
		t.soonest[withEstimates].ReplaceOrInsert(j)
		if j.release.known {
			t.soonest[limitsOnly].ReplaceOrInsert(j)
		}
	}
	return true
}

func (s *Scheduler) releaseOf(j *job) release {
	r := release{tracked: true, gpus: j.release.gpus, since: min(j.release.since, s.now), known: true, reviewAt: never}
	if j.granted() {
		r.since = s.now
	} else if j.run != nil && !j.run.Started.IsZero() {
		r.since = instantOf(j.run.Started)
	}
	switch {
	case j.granted() && j.spec.Limit > 0:
		r.at = s.now.add(j.spec.Limit)
	case !j.granted() && j.leaving():
		r.at = shortly
	case !j.granted() && j.run != nil && !j.run.Deadline.IsZero():
		r.at = instantOf(j.run.Deadline)
	default:
		left := s.runtimes.remaining(j.owner(), r.gpus, s.now.since(r.since))
		r.at, r.known, r.reviewAt = s.now.add(left), false, s.now.add(max(left/reviewsPerEstimate, time.Second))
	}
	return r
}
