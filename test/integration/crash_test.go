package integration

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// A story is something done to a job, and the status that must follow even if the controller dies on the way.
type story struct {
	name string
	kind inventory.Kind
	// before is the job's spec if it runs already.
	before []change
	do     func(*world, *job) *job
	ended  func(status) bool
	// held, workers and inRoles are what it has in the end, and kept the pods that are there for their logs.
	held, workers, inRoles, kept int
}

func submits(changes ...change) func(*world, *job) *job {
	return func(w *world, _ *job) *job { return w.submit("job", 1, changes...) }
}

func edits(changes ...change) func(*world, *job) *job {
	return func(_ *world, j *job) *job { j.edit(changes...); return j }
}

func drains(w *world, j *job) *job {
	w.annotate(j.node(0), v1alpha1.AnnotationDrain, "true")
	return j
}

func wasDrained(s status) bool {
	return s.Phase == v1alpha1.PhaseQueued && len(s.History) == 1 && s.History[0].Output != ""
}

func inPhase(phase v1alpha1.Phase) func(status) bool {
	return func(s status) bool { return s.Phase == phase }
}

// savesAndExitsZero would pass for a success if the cause of a stop were lost.
var savesAndExitsZero = behaves(behaviour{StopsCleanly: true})

var stories = []story{
	{name: "start", do: submits(), ended: isCurrent, held: 1, workers: 1},
	{name: "start of two", do: submits(workers(2)), ended: isCurrent, held: 2, workers: 2},
	{name: "start through kube-scheduler", do: submits(podSpec(hostPort)), ended: isCurrent, held: 1, workers: 1},
	{name: "start with a CPU role", do: submits(gpus(2), withRole("data", 1, 0)), ended: isCurrent, held: 2, workers: 1, inRoles: 1},
	{name: "edit", before: []change{savesAndExitsZero}, do: edits(gpus(2)), ended: isCurrent, held: 2, workers: 1, kept: 1},
	{name: "drain", before: []change{savesAndExitsZero}, do: drains, ended: wasDrained},
	{name: "stop", before: []change{savesAndExitsZero, workers(2)}, do: edits(suspended(true)), ended: inPhase(v1alpha1.PhaseSuspended), kept: 2},
}

var sharedStories = []story{
	{name: "counted start", kind: inventory.Counted, do: submits(), ended: func(s status) bool { return isCurrent(s) && s.Attempt == 1 }, held: 1, workers: 1},
	{name: "counted start of two", kind: inventory.Counted, do: submits(workers(2)), ended: isCurrent, held: 2, workers: 2},
	{name: "counted edit", kind: inventory.Counted, before: []change{savesAndExitsZero}, do: edits(gpus(2)), ended: isCurrent, held: 2, workers: 1, kept: 1},
	{name: "counted drain", kind: inventory.Counted, before: []change{savesAndExitsZero}, do: drains, ended: wasDrained},
	{name: "shared DRA start of two", kind: inventory.SharedAgent, do: submits(workers(2)), ended: isCurrent, held: 2, workers: 2},
	{name: "NVIDIA DRA start", kind: inventory.SharedNVIDIA, do: submits(), ended: isCurrent, held: 1, workers: 1},
}

// A fate is what becomes of the write that the controller dies in.
type fate string

const (
	lost   fate = "before"
	stored fate = "after"
	// delayed lands once the next controller has finished the story.
	delayed fate = "during"
)

// A crashPoint plays one story in a namespace of its own, and stops its writes at one of them.
type crashPoint struct {
	story
	w   *world
	job *job
	// The point is the nth request of one kind, since the number of other writes before it varies.
	request string
	nth     int
	fate    fate

	mu sync.Mutex
	// count is of all writes, and ofKind of those like request. write is 0 until the point is reached, and then its count.
	count, ofKind, write int
}

// hook lets the writes before the point through, and holds all others until the controller is dead.
func (p *crashPoint) hook(dead, recovered <-chan struct{}) localcluster.Hook {
	return localcluster.Hook{
		Before: func(r localcluster.Request) localcluster.Verdict {
			p.mu.Lock()
			p.count++
			if r.Kind() == p.request {
				if p.ofKind++; p.ofKind == p.nth {
					p.write = p.count
				}
			}
			before, at := p.write == 0, p.write == p.count
			p.mu.Unlock()
			switch {
			case before, at && p.fate == stored:
				return localcluster.Pass
			case at && p.fate == delayed:
				<-recovered
				return localcluster.Pass
			}
			<-dead
			return localcluster.Drop
		},
		After: func(localcluster.Request) localcluster.Verdict {
			if p.isReached() {
				<-dead
			}
			return localcluster.Pass
		},
	}
}

func (p *crashPoint) isReached() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.write > 0
}

func setUpCrashPoints(t *testing.T, points []*crashPoint) {
	for _, p := range points {
		p.w = newWorld(t)
		// There is no spare GPU, so one that leaks stops the story.
		p.w.node("a", "dgx-h100:2", ofKind(p.kind))
		if p.before != nil {
			p.job = p.w.submit("job", 1, p.before...)
		}
	}
	for _, p := range points {
		if p.job != nil {
			p.job.awaitCurrent()
		}
	}
}

func TestTheNextControllerFinishesWhateverWriteTheLastDiedIn(t *testing.T) {
	crashInEachWrite(t, stories, "create services", "create pods", "create resourceclaims", "update resourceclaims/status", "create pods/binding",
		"patch pods", "delete pods", "update gpujobs/status")
}

func TestTheNextControllerFinishesWhateverWriteTheLastDiedInOnSharedNodes(t *testing.T) {
	crashInEachWrite(t, sharedStories, "create services", "create pods", "create resourceclaims", "patch pods", "create configmaps",
		"delete pods", "update gpujobs/status")
}

// crashInEachWrite gives every write of every story jobs of its own that wait at it, so that one kill
// is a crash at all of them. The stories must have these kinds of write.
func crashInEachWrite(t *testing.T, stories []story, kindsOfWrite ...string) {
	w := withoutController(t)
	network := w.newProxy()
	options := localcluster.ControllerOptions{Proxy: network, Flags: []string{"--workers=256"}}
	doomed := w.startController(options)

	var rehearsals, points []*crashPoint
	for _, s := range stories {
		rehearsals = append(rehearsals, &crashPoint{story: s})
	}
	setUpCrashPoints(t, rehearsals)
	for _, p := range rehearsals {
		already := len(network.Requests(p.w.writes))
		p.do(p.w, p.job).await("has ended its story", p.ended)
		writes := network.Requests(p.w.writes)[already:]
		t.Logf("a %s takes %v", p.name, writes)
		seen := map[string]int{}
		for _, write := range writes {
			seen[write.Kind()]++
			for _, fate := range []fate{lost, stored, delayed} {
				points = append(points, &crashPoint{story: p.story, request: write.Kind(), nth: seen[write.Kind()], fate: fate})
			}
		}
	}

	setUpCrashPoints(t, points)
	dead, recovered := make(chan struct{}), make(chan struct{})
	die, land := sync.OnceFunc(func() { doomed.Kill(); close(dead) }), sync.OnceFunc(func() { close(recovered) })
	defer land()
	defer die()
	for _, p := range points {
		network.Intercept(p.w.writes, p.hook(dead, recovered))
		p.job = p.do(p.w, p.job)
	}
	for _, p := range points {
		// A story may skip a status that it wrote in the rehearsal.
		p.w.eventually(fmt.Sprintf("the %s is at %s %d", p.name, p.request, p.nth), func() bool { return p.isReached() || p.ended(p.job.status()) })
	}
	die()
	next := w.startController(localcluster.ControllerOptions{})

	crashedIn := map[string]bool{}
	for _, p := range points {
		p.mu.Lock()
		p.name = fmt.Sprintf("%s, killed %s %s %d", p.name, p.fate, p.request, p.nth)
		if p.write > 0 {
			crashedIn[p.request+" "+string(p.fate)] = true
		}
		p.mu.Unlock()
		p.w.controller = next
		p.job.await("has ended its "+p.name, p.ended)
	}
	land()
	w.eventually("the delayed writes have landed", func() bool {
		return !slices.ContainsFunc(points, func(p *crashPoint) bool {
			return p.fate == delayed && p.isReached() && len(network.Requests(func(r localcluster.Request) bool { return p.w.writes(r) && r.Status != 0 })) < p.write
		})
	})
	w.awaitChangesSeen()

	for _, p := range points {
		var s status
		p.w.eventually("nothing is left over from the "+p.name, func() bool {
			s = p.job.status()
			return p.ended(s) && recorded.held(p.w.ns) == p.held && len(p.job.pods()) == p.workers+p.inRoles+p.kept
		})
		p.w.expect(s.Failures == 0, "the %s spent a retry", p.name)
		if p.workers > 0 {
			s.Workers = s.Workers[:len(s.Workers)-p.inRoles]
			p.job.expectExactGPUs(s, p.held/p.workers, p.workers)
		}
	}
	for _, kind := range kindsOfWrite {
		for _, fate := range []fate{lost, stored, delayed} {
			w.expect(crashedIn[kind+" "+string(fate)], "no crash came %s %s", fate, kind)
		}
	}
}
