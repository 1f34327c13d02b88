package main

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// The textbook policies that the scheduler is compared with. All place by best fit.
const (
	// fifo starts nothing behind a blocked job.
	fifo = "fifo"
	// greedy starts whatever fits.
	greedy = "greedy"
	// easy holds nodes for the first blocked job, and lets others use them if their limits end in time.
	easy = "easy"
)

type textbook struct {
	trace  []traceJob
	factor float64
	policy string
	// free counts each node's free GPUs.
	free    []int
	running []textbookRun
	queue   []int
	waits   []time.Duration
}

type textbookRun struct {
	ends, deadline time.Duration
	nodes          []int
	gpus           int
}

func replayTextbook(trace []traceJob, nodes int, factor float64, policy string) []time.Duration {
	t := textbook{trace: trace, factor: factor, policy: policy, free: slices.Repeat([]int{gpusPerNode}, nodes), waits: make([]time.Duration, len(trace))}
	for submitted := 0; submitted < len(trace) || len(t.queue) > 0; {
		now := time.Duration(math.MaxInt64)
		if submitted < len(trace) {
			now = trace[submitted].submitted
		}
		for _, r := range t.running {
			now = min(now, r.ends)
		}
		t.running = slices.DeleteFunc(t.running, func(r textbookRun) bool {
			if r.ends <= now {
				r.add(t.free, r.gpus)
			}
			return r.ends <= now
		})
		for ; submitted < len(trace) && trace[submitted].submitted <= now; submitted++ {
			t.queue = append(t.queue, submitted)
		}
		t.pass(now)
	}
	return t.waits
}

func (r textbookRun) add(free []int, gpus int) {
	for _, node := range r.nodes {
		free[node] += gpus
	}
}

func (t *textbook) pass(now time.Duration) {
	var held []int
	var until time.Duration
	blocked := false
	t.queue = slices.DeleteFunc(t.queue, func(i int) bool {
		if blocked && (t.policy == fifo || slices.Max(t.free) == 0) {
			return false
		}
		job, barred := t.trace[i], held
		r := textbookRun{ends: now + job.duration, deadline: now + job.limit(t.factor), gpus: podSetOf(job).GPUs}
		if r.deadline <= until {
			barred = nil
		}
		if r.nodes = bestFit(t.free, job, barred); r.nodes != nil {
			r.add(t.free, -r.gpus)
			t.running, t.waits[i] = append(t.running, r), now-job.submitted
			return true
		}
		if !blocked && t.policy == easy {
			held, until = t.soonest(job)
		}
		blocked = true
		return false
	})
}

// soonest returns the nodes that the limits will free first for the job, and when.
func (t *textbook) soonest(job traceJob) ([]int, time.Duration) {
	free := slices.Clone(t.free)
	slices.SortStableFunc(t.running, func(a, b textbookRun) int { return cmp.Compare(a.deadline, b.deadline) })
	for _, r := range t.running {
		r.add(free, r.gpus)
		if nodes := bestFit(free, job, nil); nodes != nil {
			return nodes, r.deadline
		}
	}
	return nil, 0
}

func bestFit(free []int, job traceJob, barred []int) (nodes []int) {
	d := podSetOf(job)
	for gpus := d.GPUs; gpus <= gpusPerNode; gpus++ {
		for node := range free {
			if free[node] != gpus || slices.Contains(barred, node) {
				continue
			}
			if nodes = append(nodes, node); len(nodes) == d.Workers {
				return nodes
			}
		}
	}
	return nil
}
