package scheduler

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var shareSeeds = flag.Uint64("shares", 1, "how many times to play each case of two teams' fair share")

// userOf never changes for a job, as the admission policy sees to.
func (c *chaos) userOf(id JobID) string { return []string{"", "u1", "u2"}[id[len(id)-1]%3] }

func (c *chaos) randomTeam() *Team {
	if c.random.IntN(8) == 0 {
		return nil
	}
	team := &Team{MaxGPUs: oneOf(c, nil, nil, new(int32(16))), MaxGPUsPerUser: oneOf(c, nil, nil, new(int32(8)))}
	for _, model := range []string{"", "H100", "A100"} {
		team.Guaranteed = append(team.Guaranteed, Guarantee{oneOf(c, 0, 0, 4, 8), model})
	}
	return team
}

// checkTeams counts from the world's own record.
func (c *chaos) checkTeams(fresh []JobID) {
	for namespace, team := range c.teamOf {
		if team == nil {
			continue
		}
		guaranteed := map[string]int{}
		fits := func(more []ModelGPUs) bool {
			with := map[string]int{h100: guaranteed[h100], a100: guaranteed[a100]}
			for _, m := range more {
				with[m.Model] += m.GPUs
			}
			return max(with[h100]-team.Guaranteed[1].GPUs, 0)+max(with[a100]-team.Guaranteed[2].GPUs, 0) <= team.Guaranteed[0].GPUs
		}
		var borrowers []*job
		for _, j := range c.Scheduler.jobs {
			switch {
			case j.chargedTo != c.namespaces[namespace] || j.guaranteeEntry.state == takesNothing:
			case j.guaranteed:
				for _, m := range j.guaranteeEntry.gpus {
					guaranteed[m.Model] += m.GPUs
				}
			case j.guaranteeEntry.state == mayBecomeGuaranteed:
				borrowers = append(borrowers, j)
			}
		}
		if !fits(nil) {
			c.Fatalf("%s has %v guaranteed, of %v", namespace, guaranteed, team.Guaranteed)
		}
		for _, j := range borrowers {
			if use := j.guaranteeEntry.gpus; len(use) > 0 && use[0].Model != "" && guaranteed[""] == 0 && fits(use) {
				c.Fatalf("%s borrows %v, and fits %v beside %v", j.key.id, use, team.Guaranteed, guaranteed)
			}
		}
	}
	for _, v := range c.victims() {
		preemptor, _ := c.Preemptor(v)
		status, r := c.BorrowStatus(v), c.runs[v]
		if c.teams > 0 && preemptor.Namespace != c.namespaceOf[v] && status.ReclaimableAt.IsZero() && !r.Stopping {
			c.Fatalf("%s is within its guarantee, and is evicted for %s", v, preemptor.ID)
		}
		if status.Reclaimed && (!c.queuedJob(preemptor.ID).guaranteed || status.ReclaimableAt.After(c.now)) {
			c.Fatalf("%s, which can be reclaimed from %v, is reclaimed by %s", v, status.ReclaimableAt, preemptor.ID)
		}
	}
	for _, id := range fresh {
		c.checkCaps(c.waiting[id])
	}
}

// checkGuaranteeTotals counts again what the scheduler keeps up to date one job at a time.
func (c *chaos) checkGuaranteeTotals() {
	preemptors := map[*job]bool{}
	for _, j := range c.Scheduler.jobs {
		if want := j.currentGuaranteeEntry(); !want.equal(j.guaranteeEntry) {
			c.Fatalf("%s is counted as %+v, and is %+v", j.key.id, j.guaranteeEntry, want)
		}
		if j.preemptor != nil {
			preemptors[j.preemptor] = true
		}
	}
	if !maps.Equal(preemptors, c.preemptors) {
		c.Fatalf("%d jobs are known as preemptors, and %d have victims", len(c.preemptors), len(preemptors))
	}
	for _, ns := range c.namespaces {
		left, borrowers := guaranteeTotals{slices.Clone(ns.totals.guaranteed), slices.Clone(ns.totals.unreclaimable)}, map[*job]bool{}
		for j := range ns.jobs {
			if left.add(j.guaranteeEntry, -1); !j.guaranteed && j.guaranteeEntry.state == mayBecomeGuaranteed {
				borrowers[j] = true
			}
		}
		if slices.ContainsFunc(slices.Concat(left.guaranteed, left.unreclaimable), func(m ModelGPUs) bool { return m.GPUs != 0 }) || !maps.Equal(borrowers, ns.guaranteeCandidates) {
			c.Fatalf("%s has the totals %v, which are off by %v, and %d of %d borrowers", ns.name, ns.totals, left, len(ns.guaranteeCandidates), len(borrowers))
		}
	}
}

// checkCaps is for a new grant. With it, what is held or about to be must be within the caps.
func (c *chaos) checkCaps(j Job) {
	team := c.teamOf[j.Namespace]
	if _, running := c.runs[j.ID]; team == nil || running || gpusOf(j) == 0 || c.Grant(j.ID).State != Ready {
		return
	}
	held, own := int32(gpusOf(j)), int32(gpusOf(j))
	for _, h := range c.holds {
		if h.Namespace == j.Namespace {
			if held += int32(len(h.GPUs)); c.runs[h.Job].User == j.User {
				own += int32(len(h.GPUs))
			}
		}
	}
	if team.MaxGPUs != nil && held > *team.MaxGPUs || team.MaxGPUsPerUser != nil && own > *team.MaxGPUsPerUser {
		c.Fatalf("%s takes its team to %d and its user to %d", j.ID, held, own)
	}
}

func TestTeamsThatAlwaysHaveWorkGetTheRatioOfTheirGuarantees(t *testing.T) {
	t.Parallel()
	for _, guarantees := range [][2]int{{24, 8}, {8, 8}, {16, 4}, {48, 16}, {2, 6}, {28, 4}} {
		for _, users := range []int{1, 3} {
			for seed := range *shareSeeds {
				off := ratioOfUse(t, guarantees, users, seed)*float64(guarantees[1])/float64(guarantees[0]) - 1
				if t.Logf("guarantees %v, %d users, seed %d: off by %.1f%%", guarantees, users, seed, 100*off); math.Abs(off) > 0.05 {
					t.Fail()
				}
			}
		}
	}
}

// ratioOfUse plays two weeks in which both teams always have twelve jobs waiting.
func ratioOfUse(t *testing.T, guarantees [2]int, users int, seed uint64) float64 {
	w, random := newWorld(t, boxes(8)...), rand.New(rand.NewPCG(seed, 0))
	teams, used, jobs := []string{"red", "blue"}, map[string]float64{}, 0
	w.guarantee("red", guarantees[0])
	w.guarantee("blue", guarantees[1])
	specs, lengths := map[JobID]Job{}, map[JobID]time.Duration{}
	const step = 10 * time.Minute
	for ; w.now.Sub(epoch) < 14*24*time.Hour; w.wait(step) {
		for _, id := range sorted(w.runs) {
			if w.now.Sub(w.runs[id].Started) >= lengths[id] {
				w.end(id)
			}
		}
		for _, team := range teams {
			for w.namespaces[team].waiting < 12 {
				jobs++
				id := numbered("j", jobs)
				specs[id] = w.spec(id, 1<<random.IntN(4), in(team), by(fmt.Sprint("u", random.IntN(users))))
				lengths[id] = time.Duration(1+random.IntN(48)) * step
				w.enqueue(specs[id])
			}
		}
		for w.step(); w.Dirty() || len(w.victims()) > 0; w.step() {
			for _, id := range w.victims() {
				w.stop(id)
				w.end(id)
				w.enqueue(specs[id])
			}
		}
		for id := range w.runs {
			used[specs[id].Namespace] += float64(specs[id].Demand[0].GPUs)
		}
	}
	return used["red"] / used["blue"]
}

func TestRecentUseAndEstimatesCarryOverToANewScheduler(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.run("short", 2, by("u1"))
	w.run("long", 2, by("u2"))
	w.wait(time.Hour)
	w.end("short")
	w.wait(DefaultUsageHalfLife)
	w.end("long")

	next := newWorld(t, box("a", 8))
	next.Tick(w.now)
	next.SetRecentUse(w.RecentUse())
	next.AddRunTimes(w.RunTimes())
	uses := next.RecentUse()
	if !slices.Equal(uses, w.RecentUse()) || uses[1].User != "u1" || math.Abs(uses[1].GPUSeconds/3600-1) > 0.01 {
		t.Errorf("got %v, want u1's two GPU-hours halved", uses)
	}
	for user, want := range map[string]time.Duration{"u1": time.Hour, "u2": 169 * time.Hour, "new": 169 * time.Hour} {
		if got, _ := next.runtimes.total(Owner{"lab", user}, 2); got != want {
			t.Errorf("a job of %s should take %v, want %v", user, got, want)
		}
	}
}
