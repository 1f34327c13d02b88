package scheduler

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/google/btree"
)

// busyCluster is a full cluster with a long queue of mixed jobs.
type busyCluster struct {
	*world
	random  *rand.Rand
	running *btree.BTreeG[finish]
	jobs    int
	teams   int
	vary    option
}

type finish struct {
	id JobID
	at time.Time
}

func (a finish) Compare(b finish) int { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.id, b.id)) }

func newBusyCluster(tb testing.TB, nodes, waiting, teams int, vary option) *busyCluster {
	c := &busyCluster{world: newWorld(tb, boxes(nodes)...), random: rand.New(rand.NewPCG(1, 0)), teams: teams, vary: vary, running: newOrdered[finish]()}
	for len(c.waiting) < waiting {
		for range waiting - len(c.waiting) {
			c.submitOne()
		}
		c.startReady()
	}
	return c
}

// submitOne draws from five sizes. Half of the jobs have a limit.
func (c *busyCluster) submitOne() {
	c.jobs++
	size := []int{1, 1, 1, 1, 1, 2, 2, 4, 4, 8, 32}[c.random.IntN(11)]
	gpus := min(size, 8)
	c.submit(numbered("j", c.jobs), gpus, workers(size/gpus), cpus(int64(4*gpus)), c.vary, in(fmt.Sprint("team", c.random.IntN(c.teams))),
		limit(time.Duration(c.random.IntN(2)*(7200+c.random.IntN(7200)))*time.Second))
}

func (c *busyCluster) startReady() {
	for _, id := range c.step() {
		c.running.ReplaceOrInsert(finish{id, c.now.Add(time.Minute + time.Duration(c.random.Int64N(int64(119*time.Minute))))})
	}
}

// finishOne ends the next job, runs the pass, starts what that grants, and tops up the queue.
func (c *busyCluster) finishOne() {
	next, _ := c.running.DeleteMin()
	c.now = next.at
	c.end(next.id)
	c.submitOne()
	c.startReady()
}

// BenchmarkFinishedJob should cost at most 3 times as much at ten times the size.
func BenchmarkFinishedJob(b *testing.B) {
	for _, size := range []struct{ teams, nodes int }{{1, 500}, {1, 5000}, {20, 500}, {20, 5000}} {
		b.Run(fmt.Sprintf("namespaces=%d/nodes=%d/waiting=%d", size.teams, size.nodes, 20*size.nodes), func(b *testing.B) {
			c := newBusyCluster(b, size.nodes, 20*size.nodes, size.teams, func(*Job) {})
			// The jobs that all began at once give way to a steady mix.
			for range 4 * size.nodes {
				c.finishOne()
			}
			defer reportCPU(b)()
			for b.Loop() {
				c.finishOne()
			}
		})
	}
}

// BenchmarkFinishedJobAmong shows what the sub-queues and the kept fit errors save, on 500 nodes with 10,000 waiting.
func BenchmarkFinishedJobAmong(b *testing.B) {
	serial := 0
	distinct := func(j *Job) { serial++; j.Demand[0].Requests["memory"] = int64(serial % 200) }
	for name, vary := range map[string]option{
		"selectors": models("H100"),
		"distinct":  distinct,
		"unfit": func(j *Job) {
			if distinct(j); serial%200 < 20 {
				j.Demand[0].Requests["cpu"] = 1e6
			} else {
				delete(j.Demand[0].Requests, "memory")
			}
		},
		"launchers": role("launcher", 0, cpus(1)),
		"ungrouped": func(*Job) {},
	} {
		b.Run(name, func(b *testing.B) {
			c := newBusyCluster(b, 500, 10_000, 1, vary)
			for range 500 {
				c.finishOne()
			}
			c.ungrouped = name == "ungrouped"
			for _, id := range sorted(c.waiting) {
				c.updateJob(c.queuedJob(id))
			}
			defer reportCPU(b)()
			for b.Loop() {
				c.finishOne()
			}
		})
	}
}

// reportCPU adds the process's CPU time, which other work on the machine disturbs less than wall time.
func reportCPU(b *testing.B) (done func()) {
	used := func() int64 {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			b.Fatal(err)
		}
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	runtime.GC()
	b.ReportAllocs()
	start := used()
	return func() { b.ReportMetric(float64(used()-start)/float64(b.N), "cpu-ns/op") }
}

// BenchmarkArrivingJob gives each job a pass of its own on a cluster that is half free.
func BenchmarkArrivingJob(b *testing.B) {
	for _, nodes := range []int{125, 1250} {
		b.Run(fmt.Sprint(nodes, " nodes"), func(b *testing.B) {
			w := newWorld(b, boxes(nodes)...)
			defer reportCPU(b)()
			for i := 0; b.Loop(); i++ {
				w.submit(numbered("j", i), 1, cpus(1))
				w.step()
				if i >= 4*nodes {
					w.end(numbered("j", i-4*nodes))
				}
			}
		})
	}
}

func BenchmarkLargestJob(b *testing.B) {
	for _, evicting := range []bool{false, true} {
		b.Run(fmt.Sprint("evicting ", evicting), func(b *testing.B) {
			w := newWorld(b, boxes(1250)...)
			for i := 0; evicting && i < 8*1250; i++ {
				w.submit(numbered("j", i), 1, cpus(1))
			}
			w.step()
			defer reportCPU(b)()
			for b.Loop() {
				w.submit("job", 8, workers(512), cpus(32), urgent(1))
				if w.pass(); w.Grant("job").State == NoGrant {
					b.Fatal("the job has no grant")
				}
				w.dequeue("job")
			}
		})
	}
}

// BenchmarkRoles gives one job a pass on 1,250 nodes, of which some are full of jobs that it may evict.
func BenchmarkRoles(b *testing.B) {
	var nine []option
	for i := range 8 {
		nine = append(nine, role(fmt.Sprint("r", i), 8, workers(56)))
	}
	for name, tc := range map[string]struct {
		full, free int
		roles      []option
		granted    bool
	}{
		"a launcher":                    {0, 1250, []option{role("launcher", 0)}, true},
		"evicting for two roles":        {1250, 0, []option{urgent(1), role("rollout", 1, workers(64))}, true},
		"nine that only fit one by one": {1250 - 480, 480, nine, false},
	} {
		b.Run(name, func(b *testing.B) {
			w := newWorld(b, boxes(tc.full+tc.free)...)
			for i := range 8 * tc.full {
				w.submit(numbered("j", i), 1, cpus(1), limit(time.Duration(i+1)*time.Minute))
			}
			w.step()
			defer reportCPU(b)()
			for b.Loop() {
				w.submit("job", 8, append(tc.roles, workers(56))...)
				if w.pass(); w.HasGrant("job") != tc.granted {
					b.Fatalf("the job has the grant %+v", w.Grant("job"))
				}
				w.dequeue("job")
			}
		})
	}
}

// longestHold runs a pass, and returns the longest time for which it let no other call in.
func (w *world) longestHold(since time.Time) (longest time.Duration) {
	pause := func() { longest, since = max(longest, time.Since(since)), time.Now() }
	w.PassWithPauses(w.now, pause)
	pause()
	return longest
}

// BenchmarkLongestHold has 5,000 different jobs wait on 500 full nodes. No case should hold up other work for 20 ms.
func BenchmarkLongestHold(b *testing.B) {
	const jobs = 5000
	fullCluster := func(b *testing.B) *world {
		w := newWorld(b, boxes(500)...)
		for i := range 8 * 500 {
			w.submit(numbered("low", i), 1, cpus(1))
		}
		w.step()
		return w
	}
	b.Run("a pod ends, and no node matches the jobs", func(b *testing.B) {
		w, longest := fullCluster(b), time.Duration(0)
		for i := range jobs {
			w.submit(numbered("j", i), 1, on(fmt.Sprint("nowhere-", i)))
		}
		w.pass()
		for b.Loop() {
			w.SetHold("web", Hold{Node: "n0000", Requests: Resources{"cpu": 1000}})
			began := time.Now()
			w.RemoveHold("web")
			longest = max(longest, w.longestHold(began))
		}
		b.ReportMetric(longest.Seconds()*1000, "longest-ms")
	})
	for name, quota := range map[string][]QuotaLimit{"all are preemptors": nil, "all preempt for quota too": {gpuLimit(8 * 500)}} {
		b.Run(name, func(b *testing.B) {
			var longest time.Duration
			for b.Loop() {
				b.StopTimer()
				w := fullCluster(b)
				w.setQuota(w.spec("", 1).Namespace, quota...)
				for i := range jobs {
					w.submit(numbered("j", i), 1, requesting("memory", fmt.Sprint(i+1)), urgent(1))
				}
				b.StartTimer()
				if longest = max(longest, w.longestHold(time.Now())); len(w.victims()) != 8*500 {
					b.Fatalf("%d jobs are evicted", len(w.victims()))
				}
			}
			b.ReportMetric(longest.Seconds()*1000, "longest-ms")
		})
	}
}

func TestMemoryIsFlatAsJobsComeAndGo(t *testing.T) {
	w := newWorld(t, boxes(2)...)
	heapAfter := func(from, to int) int64 {
		for i := from; i < to; i++ {
			// No two jobs share a namespace, a priority or a demand.
			w.submit(numbered("j", i), 1+i%8, in(fmt.Sprint("team", i)), priority(int32(-i)), requesting("memory", fmt.Sprint(i)),
				func(j *Job) { j.Demand[0].Avoid = []string{j.Name} })
			w.wait(time.Second)
			w.step()
			if i >= 8 {
				w.dequeue(numbered("j", i-8))
				w.end(numbered("j", i-8))
			}
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heapAfter(0, 500)
	if grown := heapAfter(500, 5500) - before; grown > 5000*16 {
		t.Errorf("5,000 jobs left %d bytes behind", grown)
	}
	runtime.KeepAlive(w)
}
