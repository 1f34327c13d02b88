package scheduler

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/pkg/gpu"
)

var propertySeeds = flag.Uint64("seeds", 150, "how many random histories each property test plays")

// chaos makes random changes, as a controller and its cluster would.
type chaos struct {
	*world
	random *rand.Rand
	jobs   int
	// withTeams gives jobs users, and namespaces guarantees and caps.
	withTeams bool
	// withRoles gives jobs roles, and sets without GPUs.
	withRoles bool
	log       []string
}

func TestRandomHistoriesKeepTheRules(t *testing.T) {
	t.Parallel()
	for seed := range *propertySeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := newChaos(t, seed)
			for range 150 {
				c.change()
				c.checkedPass()
			}
			c.drain()
		})
	}
}

// In this history a preemptor is near its own kind, and needs only one such pod to stay.
func TestAVictimIsSparedOnceAPodThatStaysMeetsTheAffinity(t *testing.T) {
	c := newChaos(t, 653)
	for range 150 {
		c.change()
		c.checkedPass()
	}
}

func TestRandomHistoriesWithRolesKeepTheRules(t *testing.T) {
	t.Parallel()
	for seed := uint64(0); seed < *propertySeeds; seed += 2 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := newChaos(t, seed)
			c.withRoles = true
			c.setNode(box("n4", 0, labelled(corev1.LabelTopologyZone, "east")))
			for range 100 {
				c.change()
				c.checkedPass()
			}
			c.drain()
		})
	}
}

func TestChangesDuringAPassKeepTheRules(t *testing.T) {
	t.Parallel()
	for seed := uint64(0); seed < *propertySeeds; seed += 2 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := newChaos(t, seed)
			for range 60 {
				c.change()
				left := 20 // Changes make jobs, which make pauses, which would make ever more changes.
				c.PassWithPauses(c.now, func() {
					if left > 0 && c.random.IntN(8) == 0 {
						left--
						c.change()
					}
				})
				c.checkRoom(nil)
				c.checkedPass()
			}
			c.drain()
		})
	}
}

func TestTheSameCallsGiveTheSameAnswers(t *testing.T) {
	t.Parallel()
	for seed := uint64(0); seed < 150; seed += 15 {
		var logs [2][]string
		for i := range logs {
			c := newChaos(t, seed)
			for range 200 {
				c.change()
				for _, id := range c.pass() {
					wait, _ := c.Explain(id, c.now)
					c.log = append(c.log, fmt.Sprint(id, c.Grant(id), wait, c.victims(), c.last.Next))
				}
			}
			logs[i] = c.log
		}
		if len(logs[0]) == 0 || !slices.Equal(logs[0], logs[1]) {
			t.Errorf("seed %d: two runs differ", seed)
		}
	}
}

// A pass tries only the first of the jobs that look alike to it. That must not change what it decides.
func TestGroupingChangesNoDecision(t *testing.T) {
	t.Parallel()
	for seed := range *propertySeeds {
		grouped, ungrouped := newChaos(t, seed), newChaos(t, seed)
		ungrouped.ungrouped, grouped.withRoles, ungrouped.withRoles = true, seed%5 == 0, seed%5 == 0
		for step := range 100 {
			var decided [2]string
			for i, c := range []*chaos{grouped, ungrouped} {
				c.change()
				c.copyAJob()
				c.pass()
				for _, id := range sorted(c.waiting) {
					decided[i] += fmt.Sprintln(id, workersAt(c.Grant(id).Slots), c.reservedNodes(c.queuedJob(id)))
				}
				decided[i] += fmt.Sprintln(c.victims())
			}
			if decided[0] != decided[1] {
				t.Fatalf("seed %d, step %d: grouped\n%sand ungrouped\n%s", seed, step, decided[0], decided[1])
			}
		}
	}
}

// copyAJob submits a job like one that waits, perhaps with one difference.
func (c *chaos) copyAJob() {
	if model := oneOf(c, sorted(c.waiting)...); model != "" && len(c.waiting) < 15 {
		c.jobs++
		j, other := c.waiting[model], c.randomJob(numbered("j", c.jobs), oneOf(c, "red", "blue"))
		j.ID, j.Name, j.Created, j.User = other.ID, other.Name, other.Created, other.User
		oneOf(c, func() {}, func() { j.Limit = other.Limit }, func() { j.Limit = other.Limit }, func() { j.Namespace = other.Namespace },
			func() { j.Priority = other.Priority }, func() { j.MayPreempt = other.MayPreempt }, func() { j.Demand, j.Usage = other.Demand, other.Usage },
			func() { j.Demand = slices.Clone(j.Demand); app("c")(&j) })()
		c.enqueue(j)
	}
}

func newChaos(t *testing.T, seed uint64) *chaos {
	c := &chaos{world: newWorld(t), random: rand.New(rand.NewPCG(seed, 0)), withTeams: seed%150 >= 100}
	for i := range 4 {
		c.setNode(c.randomNode(fmt.Sprint("n", i)))
	}
	return c
}

func oneOf[T any](c *chaos, items ...T) (item T) {
	if len(items) > 0 {
		item = items[c.random.IntN(len(items))]
	}
	return item
}

func (c *chaos) randomNode(name string) Node {
	plain := func(*Node) {}
	reversed := func(n *Node) {
		for i := range 4 {
			n.GPUs[i].UUID, n.GPUs[7-i].UUID = n.GPUs[7-i].UUID, n.GPUs[i].UUID
		}
	}
	if c.withRoles && c.random.IntN(5) == 0 {
		return box(name, 0, labelled(corev1.LabelTopologyZone, oneOf(c, "east", "west")), oneOf(c, plain, plain, cordoned))
	}
	return box(name, 8, labelled(corev1.LabelTopologyZone, oneOf(c, "east", "west")),
		oneOf(c, plain, plain, plain, ofA100, bridged),
		oneOf(c, plain, plain, plain, plain, plain, reversed, cordoned, faulty(2), tainted(corev1.TaintEffectNoSchedule)))
}

func (c *chaos) randomJob(id JobID, namespace string) Job {
	j := c.randomJobOfOneSet(id, namespace)
	if !c.withRoles {
		return j
	}
	for i := range oneOf(c, 0, 0, 1, 1, 2) {
		set := c.randomJobOfOneSet(id, namespace).Demand[0]
		set.Role, set.Within = fmt.Sprint("r", i), j.Demand[0].Within
		j.Demand = append(j.Demand, set)
		j.Demand[0].Role = "main"
	}
	for i := range j.Demand {
		j.Demand[i].GPUs = oneOf(c, 0, j.Demand[i].GPUs, j.Demand[i].GPUs, 1)
	}
	return c.spec(id, 0, func(counted *Job) { *counted = j })
}

func (c *chaos) randomJobOfOneSet(id JobID, namespace string) Job {
	j := c.spec(id, oneOf(c, 1, 1, 2, 3, 4, 8), in(namespace), workers(oneOf(c, 1, 1, 1, 2, 3)), cpus(oneOf[int64](c, 0, 4, 16, 40)),
		limit(oneOf(c, 0, 0, time.Minute, time.Hour)), oneOf(c, priority(0), priority(0), priority(1), urgent(1), urgent(2)))
	j.Demand[0].Selector = oneOf(c, gpu.Selector{}, gpu.Selector{}, gpu.Selector{}, gpu.Selector{Models: []string{"H100"}}, gpu.Selector{NVLink: true})
	app(oneOf(c, "a", "b", "c"))(&j)
	if other, key := oneOf(c, "a", "b"), oneOf(c, corev1.LabelHostname, corev1.LabelTopologyZone); c.random.IntN(3) == 0 {
		oneOf(c, hostPort(80), hostPort(80), awayFrom(other, key), near(other, key), spreadOver(other, key), within("zone"))(&j)
	}
	if c.withTeams {
		j.User = c.userOf(id)
	}
	return j
}

func (c *chaos) change() {
	c.wait(time.Duration(c.random.IntN(60)) * time.Second)
	waiting, running := oneOf(c, sorted(c.waiting)...), oneOf(c, sorted(c.runs)...)
	node, namespace := fmt.Sprint("n", c.random.IntN(5)), oneOf(c, "red", "blue")
	if c.withTeams && c.random.IntN(12) == 0 {
		c.setTeam(namespace, c.randomTeam())
	}
	switch roll := c.random.IntN(100); {
	case roll < 36:
		c.jobs++
		c.enqueue(c.randomJob(numbered("j", c.jobs), namespace))
	case roll < 56 && running != "":
		c.end(running)
	case roll < 61 && running != "":
		c.stop(running)
	case roll < 66 && running != "":
		c.enqueue(c.randomJob(running, c.namespaceOf[running]))
	case roll < 68 && running != "":
		c.extend(running, 24*time.Hour)
	case roll < 71 && waiting != "":
		c.enqueue(c.randomJob(waiting, c.waiting[waiting].Namespace))
	case roll < 78 && waiting != "":
		c.dequeue(waiting)
	case roll < 81:
		c.Release(waiting)
	case roll < 87:
		c.setNode(c.randomNode(node))
	case roll < 88:
		delete(c.nodes, node)
		c.RemoveNode(node)
	case roll < 91:
		c.setHold("other/"+node, Hold{Node: node, Requests: Resources{"cpu": oneOf[int64](c, 100, 30000)}})
	case roll < 94:
		c.removeHold("other/" + node)
	case roll < 97:
		c.setQuota(namespace, []QuotaLimit{gpuLimit(4 + c.random.IntN(20)), cpuLimit(40 + c.random.IntN(100))}[:1+c.random.IntN(2)]...)
	default:
		c.setQuota(namespace)
	}
	for _, id := range c.victims() {
		if c.random.IntN(3) == 0 {
			c.stop(id)
		}
	}
	for _, id := range sorted(c.waiting) {
		_, running := c.runs[id]
		switch g := c.Grant(id); {
		case c.random.IntN(3) == 0:
		case g.State == Broken:
			c.Release(id)
		case g.State == NoGrant || g.Others:
		case running && c.runs[id].Stopping:
			c.end(id)
		case running:
			c.stop(id)
		case g.State == Ready:
			c.launch(id)
		}
	}
}

// checkedPass runs a pass, and checks it against the rules and against a scheduler that has no past.
func (c *chaos) checkedPass() {
	before, waits, dirty := map[JobID]Grant{}, map[JobID]Wait{}, c.Dirty()
	serials, wasReady := map[JobID]uint64{}, map[JobID]bool{}
	for id := range c.waiting {
		if before[id] = c.Grant(id); before[id].State != NoGrant {
			serials[id], wasReady[id] = c.queuedJob(id).grant.serial, c.queuedJob(id).grant.settled
		}
		waits[id], _ = c.Explain(id, c.now)
	}
	oldVictims, reserved := c.victims(), len(c.reservations)+len(c.reservingNamespaces) > 0
	notified := c.pass()
	var fresh []JobID
	for _, id := range sorted(c.waiting) {
		g := c.Grant(id)
		wait, explained := c.Explain(id, c.now)
		switch {
		case before[id].State != NoGrant && !reflect.DeepEqual(before[id].Slots, g.Slots) && (c.queuedJob(id).grant.serial == serials[id] || wasReady[id] || g.Others):
			c.Fatalf("the pass moved the grant of %s from %s to %s", id, workersAt(before[id].Slots), workersAt(g.Slots))
		case explained == (g.State != NoGrant) || explained && (wait.Reason == "" || !strings.HasPrefix(wait.Message, "needs ")):
			c.Fatalf("%s has the grant %+v and the explanation %+v", id, g, wait)
		case strings.Contains(wait.Message, "about to be tried") && !c.Dirty():
			c.Fatalf("%s was left waiting with room: %+v", id, wait)
		case (g.State != before[id].State || wait.Message != waits[id].Message) && !slices.Contains(notified, id):
			c.Fatalf("%s went from %+v to %+v %+v unnotified", id, waits[id], wait, g)
		case g.State != NoGrant && c.queuedJob(id).grant.serial != serials[id]:
			fresh = append(fresh, id)
			c.checkNewGrant(id, g)
		}
	}
	if len(fresh) > 0 && !dirty && !reserved {
		c.Fatalf("granted %v though not dirty", fresh)
	}
	c.checkRoom(fresh)
	c.checkVictims(oldVictims)
	c.checkTeams(fresh)
	c.checkGuaranteeTotals()
	c.checkAgainstRebuild()
}

func (c *chaos) checkNewGrant(id JobID, g Grant) {
	j := c.waiting[id]
	_, running := c.runs[id]
	// Workers that had only each other to be near must follow a matching job that the same pass went on to place.
	sets := setsByRank(j)
	follows := strings.Contains(g.Detail, "pod affinity") &&
		slices.ContainsFunc(c.constraintsOf(c.queuedJob(id)).sets, func(set *constraints) bool { return set.peers.attracts })
	if g.State == Broken && !follows || g.State == Pending && !running && !j.MayPreempt && len(c.limitRaised) == 0 && c.teamOf[j.Namespace].GuaranteedGPUs() == 0 || len(g.Slots) != len(sets) {
		c.Fatalf("%s was given %s in state %d: %s", id, workersAt(g.Slots), g.State, g.Detail)
	}
	portTaken, zones := map[string]bool{}, map[string]bool{}
	for rank, slot := range g.Slots {
		n, set := c.nodes[slot.Node], sets[rank]
		if len(slot.GPUs) != set.GPUs || n.Closed != "" || len(n.Object.Spec.Taints) > 0 || len(set.Pod.HostPorts) > 0 && portTaken[slot.Node] {
			c.Fatalf("%s was given %+v", id, slot)
		}
		portTaken[slot.Node] = portTaken[slot.Node] || len(set.Pod.HostPorts) > 0
		for _, d := range slot.GPUs {
			zones[n.Object.Labels[corev1.LabelTopologyZone]] = true
			joined := !set.Selector.NVLink || d.Index == slot.GPUs[0].Index || d.LinkTo(slot.GPUs[0].Index).NVLinks() > 0
			if d.Fault != "" || d.Model != g.Slots[slices.Index(sets, set)].GPUs[0].Model || !set.Selector.Matches(d) || !joined || set.Within != "" && len(zones) > 1 {
				c.Fatalf("%s was given %+v", id, d)
			}
		}
	}
	used := map[JobID]int{}
	for _, h := range c.holds {
		// A grant that waits for others may count on their quota.
		if goes := c.runs[h.Job].Stopping || c.jobsEvicted(h.Job); h.Namespace == j.Namespace && (!g.Others || !goes || h.Job == id) {
			used[h.Job] += len(h.GPUs)
		}
	}
	grows, total := gpusOf(j) > used[id], 0
	for other, o := range c.waiting {
		if o.Namespace == j.Namespace && (g.Others || c.queuedJob(other).granted() && c.queuedJob(other).grant.hasQuota) {
			used[other] = max(used[other], min(len(c.Grant(other).Slots), 1)*gpusOf(o))
		}
	}
	for _, gpus := range used {
		total += gpus
	}
	if quota := c.quotas[j.Namespace]; len(quota) > 0 && grows && g.State != Broken && int64(total) > quota[0].Hard {
		c.Fatalf("%s takes its namespace to %d of %d, with %v", id, total, quota[0].Hard, used)
	}
}

// clashes reports whether the grant's room is short once the holds of some jobs are gone.
func (c *chaos) clashes(id JobID, gone func(JobID) bool) bool {
	for rank, slot := range c.Grant(id).Slots {
		cpu := map[JobID]int64{}
		for _, h := range c.holds {
			if h.Node != slot.Node || h.Job == id || gone(h.Job) {
				continue
			}
			cpu[h.Job] += h.Requests["cpu"]
			if slices.ContainsFunc(slot.GPUs, func(d gpu.Device) bool { return slices.Contains(h.GPUs, strings.ToLower(d.UUID)) }) {
				return true
			}
		}
		for other, j := range c.waiting {
			var granted int64
			for i, s := range c.Grant(other).Slots {
				if s.Node == slot.Node {
					granted += setsByRank(j)[i].Requests["cpu"]
				}
			}
			cpu[other] = max(cpu[other], granted)
		}
		var total int64
		for _, amount := range cpu {
			total += amount
		}
		if total > 64000 && setsByRank(c.waiting[id])[rank].Requests["cpu"] > 0 {
			return true
		}
	}
	return false
}

func (c *chaos) checkRoom(fresh []JobID) {
	owners := map[string]JobID{}
	for id := range c.waiting {
		for _, slot := range c.Grant(id).Slots {
			for _, d := range slot.GPUs {
				if other, taken := owners[d.UUID]; taken {
					c.Fatalf("%s is granted to both %s and %s", d.UUID, id, other)
				}
				owners[d.UUID] = id
			}
		}
	}
	victims := c.victims()
	for _, id := range fresh {
		if c.clashes(id, func(other JobID) bool { return c.runs[other].Stopping || c.jobsEvicted(other) }) {
			c.Fatalf("%s was given room that will not be free; the victims are %v", id, victims)
		}
	}
	// What the Ready grants and all holds need must be there at once.
	for name := range c.nodes {
		cpu, wanted := map[JobID]int64{}, false
		for _, h := range c.holds {
			if h.Node != name {
				continue
			}
			cpu[h.Job] += h.Requests["cpu"]
			for _, g := range h.GPUs {
				if id, granted := owners["GPU"+g[3:]]; granted && c.Grant(id).State == Ready {
					c.Fatalf("%s is Ready, but %s holds %s", id, h.Job, g)
				}
			}
		}
		for id, j := range c.waiting {
			var granted int64
			for rank, slot := range c.Grant(id).Slots {
				if slot.Node == name && c.Grant(id).State == Ready {
					granted += setsByRank(j)[rank].Requests["cpu"]
				}
			}
			cpu[id], wanted = max(cpu[id], granted), wanted || granted > 0
		}
		var total int64
		for _, amount := range cpu {
			total += amount
		}
		if wanted && total > 64000 {
			c.Fatalf("%s is overcommitted: %v", name, cpu)
		}
	}
}

// jobsEvicted also counts the victims of a grant that is broken, which Preemptor hides.
func (c *chaos) jobsEvicted(id JobID) bool {
	j := c.Scheduler.jobs[jobKey{id: id}]
	return j != nil && j.preemptor != nil
}

func (c *chaos) checkVictims(old []JobID) {
	for _, v := range c.victims() {
		by, _ := c.Preemptor(v)
		r := c.runs[v]
		overstays := r.limitRaised() && !r.BackfillEnd.After(c.now) && by.Priority >= r.Priority
		if (!by.MayPreempt || by.Priority <= r.Priority) && !overstays && !c.BorrowStatus(v).Reclaimed || c.Grant(by.ID).State == NoGrant {
			c.Fatalf("%s is evicted for %+v", v, by)
		}
		othersGo := func(other JobID) bool { return other != v && (c.runs[other].Stopping || c.jobsEvicted(other)) }
		obstacle := c.obstacleTo(c.queuedJob(by.ID), func(other *job) bool { return othersGo(other.key.id) }, true)
		if !slices.Contains(old, v) && !c.clashes(by.ID, othersGo) && obstacle == "" && len(c.reservations) == 0 && c.freshVictimsAllFor(by.ID, old) {
			c.Fatalf("%s is evicted, though %s does not need its room", v, by.ID)
		}
	}
}

// freshVictimsAllFor is false where a later preemptor of the same pass has freed more room.
func (c *chaos) freshVictimsAllFor(id JobID, old []JobID) bool {
	return !slices.ContainsFunc(c.victims(), func(v JobID) bool {
		by, _ := c.Preemptor(v)
		return by.ID != id && !slices.Contains(old, v)
	})
}

func (c *chaos) checkAgainstRebuild() {
	s := New()
	for _, n := range c.nodes {
		s.SetNode(n)
	}
	for key, h := range c.holds {
		c.report(s, key, h)
	}
	for _, r := range c.runs {
		r.Stopping = r.Stopping || c.jobsEvicted(r.ID)
		s.SetRun(r)
	}
	for namespace, limits := range c.quotas {
		s.SetQuota(namespace, limits)
	}
	for namespace, team := range c.teamOf {
		s.SetTeam(namespace, team)
	}
	waiting := slices.Collect(maps.Keys(c.waiting))
	age := func(id JobID) uint64 {
		if j := c.queuedJob(id); j.grant != nil {
			return j.grant.serial
		}
		return 0
	}
	slices.SortFunc(waiting, func(a, b JobID) int { return int(age(a)) - int(age(b)) })
	for _, id := range waiting {
		j := c.waiting[id]
		if g := c.Grant(id); g.State != NoGrant {
			j.MayPreempt, j.SureToStart = false, false
			s.Restore(j, g)
			restored, original := s.queuedJob(id).grant, c.queuedJob(id).grant
			restored.hasQuota, restored.hasSpread = original.hasQuota, original.hasSpread
		} else {
			s.Enqueue(j)
		}
	}
	s.findVictimsOfRestored()
	(&pass{Scheduler: s, callerPause: func() {}}).checkGrants()
	if got, want := dump(c.Scheduler, c.waiting), dump(s, c.waiting); got != want {
		c.Fatalf("the state is\n%s\nbut a rebuild has\n%s", got, want)
	}
	// With no reservation in the way, a scheduler with no past must find no more. Who borrows depends on the past.
	if len(c.reservations)+len(c.reservingNamespaces)+c.teams == 0 {
		for _, id := range s.Pass(c.now).Notify {
			if s.Grant(id).State != NoGrant && c.Grant(id).State == NoGrant && !c.Dirty() {
				c.Fatalf("a rebuild finds room for %s", id)
			}
		}
	}
}

func dump(s *Scheduler, waiting map[JobID]Job) string {
	var text strings.Builder
	free, held, unhealthy := s.Counts()
	fmt.Fprintln(&text, free, held, unhealthy, s.Occupancy(), sorted(s.nodes), len(s.jobs), s.runsByPriority)
	for _, name := range sorted(s.namespaces) {
		ns, charges := s.namespaces[name], map[string][3]int64{}
		for i, limit := range ns.limits {
			if amounts := [3]int64{ns.byJobs[i], ns.byOthers[i], ns.wanted[i]}; amounts != [3]int64{} {
				charges[limit.Quota+limit.User] = amounts
			}
		}
		fmt.Fprintln(&text, name, ns.gpus, charges)
	}
	for _, id := range sorted(waiting) {
		if j := s.queuedJob(id); j.waiting() {
			s.refreshFit(j.subQueue)
			fmt.Fprintln(&text, s.stateOf(j.subQueue), j.subQueue.fitError)
		}
		fmt.Fprintln(&text, id, s.Grant(id).State, s.Grant(id).Others, s.checkFit(s.queuedJob(id)))
	}
	for n := range s.byName.Ascend {
		fmt.Fprintln(&text, n.name, *n.domains[0])
	}
	for e := range s.byFree.Ascend {
		fmt.Fprintln(&text, e.name, e.count, e.node.free)
	}
	return text.String()
}

// drain ends every run until nothing that could start is left, and then checks that nothing is remembered.
func (c *chaos) drain() {
	for busy := true; busy; {
		busy = len(c.runs) > 0
		for _, id := range sorted(c.runs) {
			c.end(id)
		}
		c.wait(time.Minute)
		c.pass()
		for _, id := range sorted(c.waiting) {
			if state := c.Grant(id).State; state == Ready {
				c.launch(id)
				busy = true
			} else if state != NoGrant {
				c.Release(id)
				busy = true
			}
		}
	}
	for _, id := range sorted(c.waiting) {
		if c.stateOf(c.queuedJob(id).subQueue) <= waitsForQuota {
			c.Fatalf("%s waits on an empty cluster", id)
		}
		c.dequeue(id)
	}
	for _, key := range sorted(c.holds) {
		c.removeHold(key)
	}
	for name := range c.nodes {
		c.RemoveNode(name)
	}
	for namespace := range c.quotas {
		c.setQuota(namespace)
	}
	for namespace := range c.teamOf {
		c.setTeam(namespace, nil)
	}
	c.pass()
	s := c.Scheduler
	left := []int{
		len(s.nodes), len(s.holds), len(s.jobs), len(s.namespaces), len(s.subQueueByKey), len(s.subQueues),
		len(s.runsByPriority), s.byName.Len(), s.byFree.Len(), s.closed.Len(), len(s.detailed), len(s.requeued),
		len(s.usages), len(s.domains), len(s.constraints), len(s.antiAffinity.byKey), len(s.limitRaised), s.granted.Len(), s.toRecheck.Len(),
		s.teams, len(s.gpusOfModel), len(s.changedGuarantees), s.allNodes.Len(), s.forCPUSets.Len(), s.cpuSubQueues,
		s.releases.byReview.Len(), s.releases.soonest[limitsOnly].Len(), s.releases.soonest[withEstimates].Len(),
	}
	for _, a := range s.useByUser {
		left = append(left, a.refs, a.gpus, int(a.expected), a.team.gpus)
	}
	if slices.ContainsFunc(left, func(n int) bool { return n != 0 }) {
		c.Fatalf("an empty scheduler still has %v", left)
	}
}
