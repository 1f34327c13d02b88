package controller

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// schedulerCache owns the scheduler. Only this file touches it, always under the lock.
type schedulerCache struct {
	cache      *cluster.Cache
	clock      clock.PassiveClock
	passWanted chan struct{}

	mu         sync.Mutex
	scheduler  *scheduler.Scheduler
	translator *cluster.Translator
	// nextPass is when the scheduler wants a pass even if nothing changes, or zero.
	nextPass time.Time
	gate     startupGate
	// hasPassed is set once the first pass has made the reservations again.
	hasPassed bool
}

func newSchedulerCache(env *environment) *schedulerCache {
	s := scheduler.New(env.options.TopologyLabels...)
	s.SetSharing(scheduler.Sharing{UsageHalfLife: env.options.UsageHalfLife, ReclaimAfter: env.options.ReclaimAfter})
	translator := cluster.NewTranslator(env.cache, s)
	translator.OnOtherGPUManager = func(node *corev1.Node, how string) {
		env.recorder.Eventf(node, corev1.EventTypeWarning, "SecondGPUManager", "No GPUJob is placed here, because the node %s", how)
	}
	return &schedulerCache{cache: env.cache, clock: env.clock, passWanted: make(chan struct{}, 1), scheduler: s, translator: translator}
}

// lock is used as "defer sc.lock()()". A panic under the lock may have left the scheduler half
// updated, and then GPUs could be given twice. So it keeps the lock and ends the process.
func (sc *schedulerCache) lock() (unlock func()) {
	sc.mu.Lock()
	sc.scheduler.Tick(sc.clock.Now())
	return func() {
		if r := recover(); r != nil {
			panic(unrecoverable{fmt.Errorf("in the scheduler: %v", r)})
		}
		if sc.scheduler.Dirty() {
			sc.wantPass()
		}
		sc.mu.Unlock()
	}
}

func (sc *schedulerCache) wantPass() {
	select {
	case sc.passWanted <- struct{}{}:
	default:
	}
}

func (sc *schedulerCache) podChanged(seen *corev1.Pod) {
	defer sc.lock()()
	sc.translator.SyncPod(seen)
}

func (sc *schedulerCache) claimChanged(seen *resourcev1.ResourceClaim) {
	defer sc.lock()()
	sc.translator.SyncClaim(seen)
}

func (sc *schedulerCache) nodeChanged(name string) {
	defer sc.lock()()
	sc.translator.SyncNode(name)
}

func (sc *schedulerCache) quotaChanged(namespace string) {
	defer sc.lock()()
	sc.translator.SyncQuota(namespace)
}

func (sc *schedulerCache) teamChanged(namespace string) {
	defer sc.lock()()
	sc.translator.SyncTeam(namespace)
}

func (sc *schedulerCache) namespaceChanged(name string) {
	defer sc.lock()()
	sc.translator.SyncNamespace(name)
}

func (sc *schedulerCache) volumeChanged(name string) {
	defer sc.lock()()
	sc.translator.SyncVolume(name)
}

// replaceGrant swaps a grant for its run, pods and claims in one step, so that the room is never seen as free,
// or as held with no time limit. It takes the claims as they were allocated, in case one was deleted before the cache had its pod.
func (sc *schedulerCache) replaceGrant(l *committedLaunch) {
	id := l.run.ID
	defer sc.lock()()
	if sc.translator.SetWorkers(id, l.kind, l.workers); !l.kind.Shared() {
		for _, claim := range l.claims {
			if claim != nil {
				sc.translator.SyncClaim(claim)
			}
		}
	}
	sc.dequeue(id)
	sc.scheduler.SetRun(l.run)
}

// reportRun says whether the job has an attempt, and reports whether it has a grant.
func (sc *schedulerCache) reportRun(o *lifecycle.Observation) (granted bool) {
	id, status, run := cluster.IDOf(o.Job), &o.Job.Status, o.Run()
	defer sc.lock()()
	if run != nil {
		sc.translator.SetWorkers(id, o.Attempt.Kind, o.Attempt.Workers)
		sc.scheduler.SetRun(*run)
	} else {
		sc.scheduler.EndRun(id, o.Now, lifecycle.RanToItsEnd(status))
	}
	return sc.scheduler.HasGrant(id)
}

// restoreTurn gives a job the turn that an earlier leader gave it, unless it has a promise.
func (sc *schedulerCache) restoreTurn(o *lifecycle.Observation, r lifecycle.Request) {
	defer sc.lock()()
	if o.Attempt == nil && len(o.Job.Status.History) > 0 && !o.HasLeftovers() {
		// The last leader knew that any claims still allocated are coming free. Were they
		// taken to stay, they would break the promise or the reservation that waits for them.
		sc.scheduler.SetTerminating(cluster.IDOf(o.Job), true)
	}
	if r.Entry != nil && r.Promised == nil {
		sc.scheduler.Enqueue(*r.Entry)
	}
}

func (sc *schedulerCache) restorePromise(entry scheduler.Job, promised scheduler.Grant) {
	defer sc.lock()()
	sc.scheduler.Restore(entry, promised)
	// The pods of a half-made start are now known to be the job's, and no longer use its quota a second time.
	sc.translator.SyncChildren(sc.cache.ChildrenOf(entry.ID))
}

// request puts a job in the queue or takes it out, and returns where it stands.
func (sc *schedulerCache) request(id scheduler.JobID, r lifecycle.Request, now time.Time) lifecycle.QueueState {
	defer sc.lock()()
	s := sc.scheduler
	switch {
	case r.Entry != nil:
		if s.Enqueue(*r.Entry); s.Grant(id).State == scheduler.Broken {
			s.Release(id)
			sc.translator.SyncChildren(sc.cache.ChildrenOf(id))
		}
	case !r.Unchanged:
		sc.dequeue(id)
	}

	state := lifecycle.QueueState{Blocked: r.Blocked, Turn: s.Turn(id), Preemptor: sc.preemptorOf(id), BorrowStatus: s.BorrowStatus(id), TakenNodes: s.TakenNodes(id)}
	if r.Blocked != nil {
		return state // Any room that it has is for an earlier spec.
	}
	state.Grant = s.Grant(id)
	if wait, ok := s.Explain(id, now); ok {
		state.Wait = &wait
	}
	state.AwaitsPass = r.Entry != nil && state.Wait == nil && state.Grant.State == scheduler.NoGrant
	state.KeepsRoom = state.AwaitsPass && s.KeepsRoom(id)
	return state
}

// preemptorOf holds a victim back until its preemptor's status keeps the room.
// Otherwise a crash would let the victim back in, and another be evicted as well.
func (sc *schedulerCache) preemptorOf(id scheduler.JobID) *scheduler.Job {
	preemptor, ok := sc.scheduler.Preemptor(id)
	if !ok {
		return nil
	}
	job := sc.cache.Job(preemptor.ID)
	if job == nil || job.Status.Promised == nil ||
		!equality.Semantic.DeepEqual(job.Status.Promised.Workers, lifecycle.WorkersIn(sc.scheduler.Grant(preemptor.ID).Slots)) {
		return nil
	}
	return &preemptor
}

func (sc *schedulerCache) victimsOf(id scheduler.JobID) []scheduler.JobID {
	defer sc.lock()()
	return sc.scheduler.Victims(id)
}

// dequeue gives up a job's grant. The pods and claims that take its place are translated
// first, since their handlers may not have run yet, and again because the grant spoke for the pods.
func (sc *schedulerCache) dequeue(id scheduler.JobID) {
	if sc.scheduler.Queued(id) {
		children := sc.cache.ChildrenOf(id)
		sc.translator.SyncChildren(children)
		sc.scheduler.Dequeue(id)
		sc.translator.SyncChildren(children)
	}
}

// removeJob is for a job that is being deleted, or is gone and nil. Unless its pods
// are orphaned, its room is coming free, so nobody else need be evicted.
func (sc *schedulerCache) removeJob(id scheduler.JobID, job *v1alpha1.GPUJob, now time.Time) {
	defer sc.lock()()
	children := sc.cache.ChildrenOf(id)
	orphaned := job != nil && slices.Contains(job.Finalizers, metav1.FinalizerOrphanDependents) || slices.ContainsFunc(sc.cache.OrphansOf(id), podset.Live) ||
		slices.ContainsFunc(children.Claims, func(claim *resourcev1.ResourceClaim) bool {
			return slices.ContainsFunc(sc.cache.PodsOf(claim), func(pod *corev1.Pod) bool { return podset.Live(pod) && cluster.OwnerOf(pod) != id })
		})
	sc.translator.SetWorkersOfDeleted(id)
	sc.translator.SyncChildren(children)
	sc.dequeue(id)
	sc.scheduler.EndRun(id, now, false)
	sc.scheduler.SetTerminating(id, !orphaned)
}

// rolledBack says that whatever is still cached of a job's start has been deleted. Were that
// taken to stay, no time limit would give a reserved job its start, and an estimate could let others pass it.
func (sc *schedulerCache) rolledBack(id scheduler.JobID) {
	defer sc.lock()()
	sc.scheduler.SetTerminating(id, true)
}

// pin makes a job's GPUs count as staying, and keeps it from being a victim, until its next reportRun.
func (sc *schedulerCache) pin(id scheduler.JobID) {
	defer sc.lock()()
	sc.scheduler.EndRun(id, time.Time{}, false)
	sc.scheduler.SetTerminating(id, false)
}

func (sc *schedulerCache) queued(id scheduler.JobID) bool {
	defer sc.lock()()
	return sc.scheduler.Queued(id)
}

func (sc *schedulerCache) grant(id scheduler.JobID) scheduler.Grant {
	defer sc.lock()()
	return sc.scheduler.Grant(id)
}

func (sc *schedulerCache) refit(id scheduler.JobID, demand scheduler.Demand, usage scheduler.Usage) scheduler.Grant {
	defer sc.lock()()
	return sc.scheduler.Refit(id, demand, usage)
}

func (sc *schedulerCache) holdsGPUsFor(pod *corev1.Pod) bool {
	defer sc.lock()()
	return sc.translator.HoldsGPUsFor(pod)
}

func (sc *schedulerCache) occupancy() map[string][]int {
	defer sc.lock()()
	return sc.scheduler.Occupancy()
}

func (sc *schedulerCache) otherPods() map[string]inventory.OtherPods {
	defer sc.lock()()
	return sc.scheduler.OtherPods()
}

// emptiedNodes returns, by name, the Mode.Change of each changing node that the caches show as empty, and whether any other is changing.
func (sc *schedulerCache) emptiedNodes(now time.Time) (changes map[string]string, waiting bool) {
	defer sc.lock()()
	changes = map[string]string{}
	for _, node := range sc.cache.ChangingNodes() {
		change := sc.cache.ModeOf(node.Name).Change
		sc.translator.SyncNode(node.Name) // This closes it, if the slice's handler has yet to.
		if sc.gate.open(now) && !sc.scheduler.InUse(node.Name) && len(sc.cache.ClaimsOn(node.Name)) == 0 && sc.cache.OtherGPUManager(node) == "" {
			changes[node.Name] = change
		} else {
			waiting = true
		}
	}
	return changes, waiting
}

func (sc *schedulerCache) nodeKinds() inventory.KindSet {
	defer sc.lock()()
	return sc.scheduler.NodeKinds()
}

// nodesToTaint takes those that are tainted now. It reports false until the first pass.
func (sc *schedulerCache) nodesToTaint(tainted sets.Set[string]) (nodes sets.Set[string], known bool) {
	defer sc.lock()()
	nodes = sc.scheduler.NodesToTaint()
	for node := range tainted {
		if sc.scheduler.HasUnboundWorkers(node) {
			nodes.Insert(node)
		}
	}
	return nodes, sc.hasPassed
}

// scaleUps reports false until the first pass.
func (sc *schedulerCache) scaleUps(maxGPUs int, paused sets.Set[scheduler.JobID]) (scaleUps []scheduler.ScaleUp, known bool) {
	defer sc.lock()()
	return sc.scheduler.ScaleUps(maxGPUs, paused.Has), sc.hasPassed
}

func (sc *schedulerCache) whyNoScaleUp(id scheduler.JobID, maxGPUs int) string {
	defer sc.lock()()
	return sc.scheduler.WhyNoScaleUp(id, maxGPUs)
}

func (sc *schedulerCache) counts() (free, held, unhealthy int) {
	defer sc.lock()()
	return sc.scheduler.Counts()
}

func (sc *schedulerCache) gpusByModel() map[string]int {
	defer sc.lock()()
	return sc.scheduler.GPUsByModel()
}

func (sc *schedulerCache) recentUse() []scheduler.RecentUse {
	defer sc.lock()()
	return sc.scheduler.RecentUse()
}

// pastUse returns what the scheduler has learnt from past jobs.
func (sc *schedulerCache) pastUse() ([]scheduler.RecentUse, []scheduler.RunTimes) {
	defer sc.lock()()
	return sc.scheduler.RecentUse(), sc.scheduler.RunTimes()
}

func (sc *schedulerCache) restorePastUse(use []scheduler.RecentUse, runTimes []scheduler.RunTimes) {
	defer sc.lock()()
	sc.scheduler.SetRecentUse(use)
	sc.scheduler.AddRunTimes(runTimes)
}

func (sc *schedulerCache) setGate(gate startupGate) {
	defer sc.lock()()
	sc.gate = gate
	sc.wantPass()
}

// stopWaitingFor says that no late write of the last leader's can give the job GPUs any more.
func (sc *schedulerCache) stopWaitingFor(id scheduler.JobID) {
	defer sc.lock()()
	if sc.gate.waitsFor.Has(id) {
		sc.gate.waitsFor.Delete(id)
		sc.wantPass()
	}
}

// maxLockTime is how long a pass works before it lets handlers and syncs in.
const maxLockTime = 2 * time.Millisecond

// pass runs the scheduler if that could change anything. It returns when to call it again at the latest, or zero.
func (sc *schedulerCache) pass(now time.Time, notify func([]scheduler.JobID)) (next time.Time, ran bool) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if !sc.gate.open(now) {
		return sc.gate.deadline, false
	}
	if sc.hasPassed && !sc.scheduler.Dirty() && (sc.nextPass.IsZero() || now.Before(sc.nextPass)) {
		return sc.nextPass, false
	}
	lockedAt := sc.clock.Now()
	outcome := sc.scheduler.PassWithPauses(now, func() {
		if sc.clock.Since(lockedAt) < maxLockTime {
			return
		}
		notify(sc.scheduler.TakeNotifications())
		sc.mu.Unlock()
		runtime.Gosched()
		sc.mu.Lock()
		lockedAt = sc.clock.Now()
	})
	if notify(outcome.Notify); sc.scheduler.Dirty() {
		sc.wantPass()
	}
	sc.nextPass, sc.hasPassed = outcome.Next, true
	return outcome.Next, true
}
