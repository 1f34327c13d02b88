package main

import (
	"cmp"
	"errors"
	"fmt"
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
	// lostWork is what a reclaimed job has done since its last checkpoint.
	lostWork = 10 * time.Minute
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
	// queuedAt is when each job last joined the queue, and done how much of its work it had kept then.
	queuedAt []time.Time
	done     []time.Duration
}

type runningJob struct {
	index         int
	started, ends time.Time
	slots         []scheduler.Slot
}

// replay returns how long each job of the trace waited.
func replay(trace []traceJob, nodes int, factor float64, teams guarantees) ([]time.Duration, error) {
	c := &cluster{
		scheduler: scheduler.New(), trace: trace, factor: factor, busy: map[string]bool{},
		waits: make([]time.Duration, len(trace)), queuedAt: make([]time.Time, len(trace)), done: make([]time.Duration, len(trace)),
	}
	for team, gpus := range teams {
		c.scheduler.SetTeam(team, &scheduler.Team{Guaranteed: []scheduler.Guarantee{{GPUs: gpus}}})
	}
	for i := range nodes {
		c.scheduler.SetNode(newNode(fmt.Sprintf("node-%06d", i)))
	}
	var wake time.Time
	for submitted, finished := 0, 0; finished < len(trace); {
		var events []time.Time
		if submitted < len(trace) {
			events = append(events, c.submission(submitted))
		}
		if len(c.running) > 0 {
			events = append(events, c.running[0].ends)
		}
		if len(events) == 0 {
			return nil, fmt.Errorf("the scheduler leaves %d jobs waiting on an empty cluster", len(trace)-finished)
		}
		if !wake.IsZero() {
			events = append(events, wake)
		}
		now := slices.MinFunc(events, time.Time.Compare)
		if now.Year() > 2200 {
			return nil, errors.New("the jobs would take over 200 years; times are in seconds")
		}
		c.scheduler.Tick(now)
		for ; len(c.running) > 0 && !c.running[0].ends.After(now); finished++ {
			c.end(0, now, true)
		}
		for ; submitted < len(trace) && !c.submission(submitted).After(now); submitted++ {
			c.submit(submitted, now)
		}
		for due := now.Equal(wake); due || c.scheduler.Dirty(); due = false {
			outcome := c.scheduler.Pass(now)
			if err := c.follow(outcome.Notify, now); err != nil {
				return nil, err
			}
			wake = outcome.Next
		}
	}
	return c.waits, nil
}

// follow starts the jobs that have room, and sends those that are reclaimed back to the queue.
func (c *cluster) follow(ids []scheduler.JobID, now time.Time) error {
	for _, id := range ids {
		i, err := strconv.Atoi(string(id))
		if err != nil {
			return err
		}
		if _, evicted := c.scheduler.Preemptor(id); evicted {
			at := slices.IndexFunc(c.running, func(job runningJob) bool { return job.index == i })
			c.done[i] = max(c.done[i]+now.Sub(c.running[at].started)-lostWork, 0)
			c.end(at, now, false)
			c.submit(i, now)
		} else if grant := c.scheduler.Grant(id); grant.State == scheduler.Ready {
			if err := c.start(i, grant.Slots, now); err != nil {
				return err
			}
		}
	}
	return nil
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

// rest is the job with only the work that it has left.
func (c *cluster) rest(i int) traceJob {
	job := c.trace[i]
	job.duration -= c.done[i]
	return job
}

func (job traceJob) namespace() string { return cmp.Or(job.team, "trace") }

func idOf(i int) scheduler.JobID { return scheduler.JobID(strconv.Itoa(i)) }

func (c *cluster) submit(i int, now time.Time) {
	job := c.rest(i)
	c.queuedAt[i] = now
	c.scheduler.Enqueue(scheduler.Job{
		ID: idOf(i), Namespace: job.namespace(), Name: strconv.Itoa(i), User: job.user, SureToStart: true,
		Created: c.submission(i), Limit: job.limit(c.factor), Demand: scheduler.Demand{podSetOf(job)},
	})
}

func (c *cluster) start(i int, slots []scheduler.Slot, now time.Time) error {
	id, rest := idOf(i), c.rest(i)
	for rank, slot := range slots {
		hold := scheduler.Hold{Job: id, Namespace: rest.namespace(), Node: slot.Node}
		for _, d := range slot.GPUs {
			if c.busy[d.UUID] {
				return fmt.Errorf("line %d: the scheduler gave the job %s, which is in use", c.trace[i].line, d.UUID)
			}
			c.busy[d.UUID], hold.GPUs = true, append(hold.GPUs, d.UUID)
		}
		c.scheduler.SetHold(holdKey(id, rank), hold)
	}
	run := scheduler.Run{ID: id, User: rest.user, Started: now}
	if limit := rest.limit(c.factor); limit > 0 {
		run.Deadline = now.Add(limit)
	}
	c.scheduler.Dequeue(id)
	c.scheduler.SetRun(run)
	c.waits[i] += now.Sub(c.queuedAt[i])

	job := runningJob{i, now, now.Add(rest.duration), slots}
	at, _ := slices.BinarySearchFunc(c.running, job, func(a, b runningJob) int { return a.ends.Compare(b.ends) })
	c.running = slices.Insert(c.running, at, job)
	return nil
}

// end takes the job's place in running.
func (c *cluster) end(at int, now time.Time, finished bool) {
	job := c.running[at]
	c.running = slices.Delete(c.running, at, at+1)
	c.scheduler.EndRun(idOf(job.index), now, finished)
	for rank, slot := range job.slots {
		c.scheduler.RemoveHold(holdKey(idOf(job.index), rank))
		for _, d := range slot.GPUs {
			delete(c.busy, d.UUID)
		}
	}
}

func holdKey(id scheduler.JobID, rank int) string { return fmt.Sprintf("%s/%d", id, rank) }
