package controller

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// These tests run the real controller in a simulated cluster, through faults
// that a seed decides. The simulation_*_test.go files hold the cluster's parts,
// and the rules that are checked after every step. For a long search:
//
//	go test ./pkg/controller -run TestSimulated -timeout 0 -simulation.runs=10000

const simDefaultRuns = 200

var (
	simRuns  = flag.Int("simulation.runs", simDefaultRuns, "how many runs to share among the random scenarios")
	simFirst = flag.Uint64("simulation.first", 1, "the first seed")
	simSeed  = flag.Uint64("simulation.seed", 0, "simulate this seed alone, and print its whole trace")
)

func simulate(seed uint64, scenario func(*simulation), sabotage *simSabotage, tracing bool) *simulation {
	s := newSimulation(seed, tracing)
	s.sabotage = sabotage
	s.play(scenario)
	return s
}

// simulateMany runs a scenario from many seeds, and returns how often each thing happened.
func simulateMany(t *testing.T, scenario func(*simulation), runs int) map[string]int {
	if *simSeed != 0 {
		s := simulate(*simSeed, scenario, nil, true)
		t.Log("\n" + strings.Join(s.trace, "\n"))
		if s.failure != nil {
			t.Fatalf("broken: %s\n%s", s.failure.rule, s.failure.detail)
		}
		return nil
	}
	var (
		mu       sync.Mutex
		running  sync.WaitGroup
		next     atomic.Uint64
		seen     = map[string]int{}
		failures = map[uint64]*simFailure{}
	)
	for range runtime.GOMAXPROCS(0) {
		running.Go(func() {
			for n := next.Add(1); n <= uint64(runs); n = next.Add(1) {
				seed := *simFirst + n - 1
				s := simulate(seed, scenario, nil, false)
				mu.Lock()
				for what, times := range s.seen {
					seen[what] += times
				}
				if seen["step"] += s.steps; s.failure != nil {
					failures[seed] = s.failure
				}
				mu.Unlock()
			}
		})
	}
	running.Wait()

	for i, seed := range slices.Sorted(maps.Keys(failures)) {
		t.Errorf("seed %d breaks: %s: %s", seed, failures[seed].rule, failures[seed].detail)
		if i == 0 {
			trace := slices.DeleteFunc(simulate(seed, scenario, nil, true).trace, func(line string) bool {
				return strings.Contains(line, " cache: ") || strings.Contains(line, " sync: ")
			})
			t.Logf("the end of its trace:\n%s\nFor all of it: go test ./pkg/controller -run '^%s$' -v -simulation.seed=%d",
				strings.Join(trace[max(len(trace)-60, 0):], "\n"), t.Name(), seed)
		}
	}
	var tally []string
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		tally = append(tally, fmt.Sprintf("%s: %d", what, seen[what]))
	}
	t.Logf("%d of %d runs failed. They held:\n%s", len(failures), runs, strings.Join(tally, "\n"))
	return seen
}

// simWantSeen fails a test that has passed only because too little happened in it.
func simWantSeen(t *testing.T, seen map[string]int, wanted ...string) {
	t.Helper()
	for _, what := range wanted {
		if seen != nil && *simRuns >= simDefaultRuns && seen[what] == 0 {
			t.Errorf("no run held any %q", what)
		}
	}
}

func TestSimulatedClusterKeepsTheRulesThroughFaults(t *testing.T) {
	simWantSeen(t, simulateMany(t, simMixed, *simRuns*40/100),
		"held at the barrier",
		"crash", "stall", "relist", "conflict", "lost request", "lost reply", "late write", "rollback",
		"abandoned pod", "node back behind a stalled watch", "claim torn away", "agent down", "crash through no fault of the job", "exit 0 on SIGTERM", "rescued by a nudge",
		"bound by kube-scheduler", "quota refusal", "refused pod", "promise kept", "bad job left waiting",
		"deleted job: foregroundDeletion", "deleted job: orphan", "job made again", "expired job",
		"ended: Completed", "ended: WorkerFailed", "ended: TimeLimitExceeded", "ended: Preempted",
		"ended: GPUFailed", "ended: NodeLost", "ended: PodLost", "ended: PodRejected")
}

func TestSimulatedRacesAroundOneJobKeepTheRules(t *testing.T) {
	simWantSeen(t, simulateMany(t, simRaces, *simRuns*50/100), "rollback", "ended: Edited", "ended: Suspended", "ended: Preempted")
}

func TestSimulatedPreemptionTakesNoMoreThanItNeeds(t *testing.T) {
	simWantSeen(t, simulateMany(t, simPreemption, *simRuns*7/100), "ended: Preempted", "promise kept", "crash")
}

func TestSimulatedBackfillNeverDelaysALargeJob(t *testing.T) {
	simWantSeen(t, simulateMany(t, simBackfill, *simRuns*3/100), "backfill", "waits: "+scheduler.ReasonReserved)
}

func TestSimulatedRareRacesKeepTheRules(t *testing.T) {
	for name, tc := range map[string]struct {
		scenario func(*simulation)
		seed     uint64
	}{
		"a victim's claim is seen to be free before its pod ends":               {simPodRules, 445},
		"a half-made start counts under a quota of pods":                        {simPodRules, 3199},
		"a rolled-back claim is on a reserved node":                             {simBackfill, 220},
		"a gated worker is orphaned on a tainted node":                          {simSharing(simRaces), 608},
		"a quota that refused a start leaves another kind of node open":         {simSharing(simMixed), 1036},
		"a new leader finds the claim of a worker that is gone":                 {simSharing(simMixed), 54},
		"a dead leader's record of gated pods lands after the next has started": {simSharing(simRaces), 155},
	} {
		if f := simulate(tc.seed, tc.scenario, nil, false).failure; f != nil {
			t.Errorf("%s: %s: %s", name, f.rule, f.detail)
		}
	}
}

func TestSimulatedJobsWithRulesEvictOnlyToStart(t *testing.T) {
	simWantSeen(t, simulateMany(t, simPodRules, *simRuns*15/100),
		"start after an eviction", "waits: "+scheduler.ReasonPodConflict, "waits: "+scheduler.ReasonQuotaExceeded, "held at the barrier")
}

func TestSimulatedTimeLimitNeverDelaysItsJob(t *testing.T) {
	simWantSeen(t, simulateMany(t, simTwins, *simRuns*5/100), "backfill on an estimate", "waits: "+scheduler.ReasonReserved)
}

func TestSimulationRepeatsExactlyFromItsSeed(t *testing.T) {
	for seed := uint64(1); seed <= 4; seed++ {
		first, second, untraced := simulate(seed, simMixed, nil, true), simulate(seed, simMixed, nil, true), simulate(seed, simMixed, nil, false)
		if !slices.Equal(first.trace, second.trace) || first.serial != untraced.serial {
			t.Errorf("seed %d gave runs that differ", seed)
		}
	}
}

// simSabotage takes a safeguard out of the controller, from outside.
type simSabotage struct {
	// tamper runs after every step.
	tamper func(*controller)
	// store changes a status on its way to storage, and not in the reply.
	store func(*v1alpha1.GPUJobStatus)
	// cachedNodes has a read of a node answered from the controller's own cache.
	cachedNodes bool
	// noBarrier has kubelets start a pod whose ConfigMap is missing.
	noBarrier bool
}

func TestSimulationCatchesAMissingSafeguard(t *testing.T) {
	for name, tt := range map[string]struct {
		sabotage simSabotage
		breaks   string
	}{
		"the in-memory hold": {breaks: simRuleOneClaim, sabotage: simSabotage{tamper: func(c *controller) {
			// A launched job's GPUs are then taken only once the cache shows its claims.
			for _, job := range c.cache.JobsIn("") {
				if state, ok := c.jobs.byID.Load(cluster.IDOf(job)); ok && state.(*jobState).committed != nil {
					c.scheduler.scheduler.Dequeue(cluster.IDOf(job))
				}
			}
		}}},
		"the expectations": {breaks: simRuleTrueCause, sabotage: simSabotage{tamper: func(c *controller) {
			for _, state := range c.jobs.byID.Range {
				state.(*jobState).expectations.pending = nil
			}
		}}},
		"the hold of a deleted claim": {breaks: simRuleLivePod, sabotage: simSabotage{tamper: func(c *controller) {
			for _, job := range c.cache.JobsIn("") {
				for _, w := range job.Status.Workers {
					if c.cache.Claim(job.Namespace, w.Pod) == nil {
						c.scheduler.scheduler.RemoveHold("claim/" + job.Namespace + "/" + w.Pod)
					}
				}
			}
		}}},
		"the fresh read of a lost node": {breaks: simRuleLostNode, sabotage: simSabotage{cachedNodes: true}},
		"the barrier":                   {breaks: simRuleBarrier, sabotage: simSabotage{noBarrier: true}},
		"the stop cause":                {breaks: simRuleCauseFirst, sabotage: simSabotage{store: func(status *v1alpha1.GPUJobStatus) { status.Stopping = nil }}},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := uint64(1); seed <= 300; seed++ {
				if f := simulate(seed, simMixed, &tt.sabotage, false).failure; f != nil && f.rule == tt.breaks {
					if own := simulate(seed, simMixed, nil, false).failure; own == nil {
						t.Logf("seed %d breaks: %s: %s", seed, f.rule, f.detail)
						return
					}
				}
			}
			t.Errorf("without %s, no run broke the rule that %s", name, tt.breaks)
		})
	}
}
