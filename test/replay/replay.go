package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/gpu"
)

const (
	gpusPerNode = 8
	maxNodes    = 100_000
	largeGPUs   = 16
	namespace   = "trace"
)

// cluster stands in for the controller and the nodes. The scheduler hears of a
// job's run time only through its limit, and when it has ended.
type cluster struct {
	scheduler *scheduler.Scheduler
	trace     []traceJob
	factor    float64
	// running is by time of ending.
	running []runningJob
	// busy checks the scheduler: it has every GPU that is in use.
	busy  map[string]bool
	waits []time.Duration
}

type runningJob struct {
	id    scheduler.JobID
	ends  time.Time
	slots []scheduler.Slot
}

// replay returns how long each job of the trace waited.
func replay(trace []traceJob, nodes int, factor float64) ([]time.Duration, error) {
	c := &cluster{scheduler: scheduler.New(), trace: trace, factor: factor, busy: map[string]bool{}, waits: make([]time.Duration, len(trace))}
	for i := range nodes {
		c.scheduler.SetNode(newNode(fmt.Sprintf("node-%06d", i)))
	}
	var wake time.Time
	for submitted, started := 0, 0; started < len(trace); {
		var events []time.Time
		if submitted < len(trace) {
			events = append(events, c.submission(submitted))
		}
		if len(c.running) > 0 {
			events = append(events, c.running[0].ends)
		}
		if len(events) == 0 {
			return nil, fmt.Errorf("the scheduler leaves %d jobs waiting on an empty cluster", len(trace)-started)
		}
		if !wake.IsZero() {
			events = append(events, wake)
		}
		now := slices.MinFunc(events, time.Time.Compare)
		if now.Year() > 2200 {
			return nil, errors.New("the jobs would take over 200 years; times are in seconds")
		}
		for len(c.running) > 0 && !c.running[0].ends.After(now) {
			c.finish(c.running[0])
			c.running = c.running[1:]
		}
		for ; submitted < len(trace) && !c.submission(submitted).After(now); submitted++ {
			c.submit(submitted)
		}
		if !c.scheduler.Dirty() && !now.Equal(wake) {
			continue
		}
		outcome := c.scheduler.Pass(now)
		wake = outcome.Next
		for _, id := range outcome.Notify {
			if grant := c.scheduler.Grant(id); grant.State == scheduler.Ready {
				if err := c.start(id, grant.Slots, now); err != nil {
					return nil, err
				}
				started++
			}
		}
	}
	return c.waits, nil
}

func newNode(name string) scheduler.Node {
	node := scheduler.Node{Object: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}}
	for i := range gpusPerNode {
		node.GPUs = append(node.GPUs, gpu.Device{UUID: fmt.Sprintf("gpu-%s-%d", name, i), Index: i, Model: "Simulated"})
	}
	return node
}

// podSetOf rounds a job of more than one node up to whole nodes.
func podSetOf(job traceJob) scheduler.PodSet {
	return scheduler.PodSet{Workers: (job.gpus + gpusPerNode - 1) / gpusPerNode, GPUs: min(job.gpus, gpusPerNode)}
}

func (c *cluster) submission(i int) time.Time {
	return time.Unix(0, 0).Add(c.trace[i].submitted - c.trace[0].submitted)
}

// limit is the time limit that the job declares, or 0.
func (job traceJob) limit(factor float64) time.Duration {
	if factor == 0 {
		return 0
	}
	return max(seconds(min(job.duration.Seconds()*factor, maxSeconds)), job.duration, 1)
}

func (c *cluster) submit(i int) {
	name := strconv.Itoa(i)
	c.scheduler.Enqueue(scheduler.Job{
		ID: scheduler.JobID(name), Namespace: namespace, Name: name,
		Created: c.submission(i), Limit: c.trace[i].limit(c.factor), Demand: scheduler.Demand{podSetOf(c.trace[i])},
	})
}

func (c *cluster) start(id scheduler.JobID, slots []scheduler.Slot, now time.Time) error {
	i, err := strconv.Atoi(string(id))
	if err != nil {
		return err
	}
	for rank, slot := range slots {
		hold := scheduler.Hold{Job: id, Namespace: namespace, Node: slot.Node}
		for _, d := range slot.GPUs {
			if c.busy[d.UUID] {
				return fmt.Errorf("line %d: the scheduler gave the job %s, which is in use", c.trace[i].line, d.UUID)
			}
			c.busy[d.UUID], hold.GPUs = true, append(hold.GPUs, d.UUID)
		}
		c.scheduler.SetHold(holdKey(id, rank), hold)
	}
	run := scheduler.Run{ID: id, Started: now}
	if limit := c.trace[i].limit(c.factor); limit > 0 {
		run.Deadline = now.Add(limit)
	}
	c.scheduler.Dequeue(id)
	c.scheduler.SetRun(run)
	c.waits[i] = now.Sub(c.submission(i))

	job := runningJob{id, now.Add(c.trace[i].duration), slots}
	at, _ := slices.BinarySearchFunc(c.running, job, func(a, b runningJob) int { return a.ends.Compare(b.ends) })
	c.running = slices.Insert(c.running, at, job)
	return nil
}

func (c *cluster) finish(job runningJob) {
	c.scheduler.EndRun(job.id, job.ends, true)
	for rank, slot := range job.slots {
		c.scheduler.RemoveHold(holdKey(job.id, rank))
		for _, d := range slot.GPUs {
			delete(c.busy, d.UUID)
		}
	}
}

func holdKey(id scheduler.JobID, rank int) string { return fmt.Sprintf("%s/%d", id, rank) }

type summary struct {
	Jobs               int     `json:"jobs"`
	LargeJobs          int     `json:"largeJobs"`
	MeanWaitHours      float64 `json:"meanWaitHours"`
	MaxWaitHours       float64 `json:"maxWaitHours"`
	LargeMeanWaitHours float64 `json:"largeMeanWaitHours"`
	LargeMaxWaitHours  float64 `json:"largeMaxWaitHours"`
}

func summarize(trace []traceJob, waits []time.Duration) summary {
	s := summary{Jobs: len(trace)}
	for i, wait := range waits {
		s.MeanWaitHours += wait.Hours()
		s.MaxWaitHours = max(s.MaxWaitHours, wait.Hours())
		if trace[i].gpus >= largeGPUs {
			s.LargeJobs++
			s.LargeMeanWaitHours += wait.Hours()
			s.LargeMaxWaitHours = max(s.LargeMaxWaitHours, wait.Hours())
		}
	}
	s.MeanWaitHours /= float64(s.Jobs)
	s.LargeMeanWaitHours /= float64(max(s.LargeJobs, 1))
	for _, hours := range []*float64{&s.MeanWaitHours, &s.MaxWaitHours, &s.LargeMeanWaitHours, &s.LargeMaxWaitHours} {
		*hours = math.Round(*hours*1e6) / 1e6
	}
	return s
}
