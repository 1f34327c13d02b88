// Replay plays a job trace through the scheduler package on a virtual clock and
// prints how long jobs waited. Nodes and jobs are simulated, with no start-up cost.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"
)

const usage = `Usage: replay -nodes N [-limit-factor F] [-policy P] [-guarantees TEAM=GPUS,...] TRACE.csv

Replays a trace on N nodes of 8 GPUs; a larger job is several workers. The trace
needs the columns submission_time and duration, in seconds, and num_gpu. It may
have the columns team and user.

`

func main() {
	if err := run(os.Args[1:], os.Stdout, os.Stderr); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

func run(args []string, stdout, stderr io.Writer) error {
	flags := flag.NewFlagSet("replay", flag.ContinueOnError)
	flags.SetOutput(stderr)
	nodes := flags.Int("nodes", 0, "how many nodes of 8 GPUs the cluster has")
	factor := flags.Float64("limit-factor", 0, "give each job a time limit of this many times its run time, at least 1; by default none has one")
	policy := flags.String("policy", "gpujob", "gpujob, or a textbook policy to compare it with: fifo, greedy or easy")
	teams := guarantees{}
	flags.Var(teams, "guarantees", "GPUs guaranteed to each team, as `t01=64,t02=112`; by default nothing is reclaimed")
	flags.Usage = func() {
		_, _ = io.WriteString(stderr, usage)
		flags.PrintDefaults()
	}
	var paths []string
	for ; len(args) > 0; args = flags.Args()[min(1, flags.NArg()):] {
		if err := flags.Parse(args); err != nil {
			return err
		}
		paths = append(paths, flags.Args()[:min(1, flags.NArg())]...)
	}
	switch {
	case len(paths) != 1:
		flags.Usage()
		return fmt.Errorf("want one trace, got %d", len(paths))
	case *nodes < 1 || *nodes > maxNodes:
		return fmt.Errorf("-nodes must be from 1 to %d", maxNodes)
	case *factor != 0 && (*factor < 1 || math.IsNaN(*factor) || math.IsInf(*factor, 0)):
		return fmt.Errorf("-limit-factor is %v; it must be a number of at least 1, or the limits would cut the jobs short", *factor)
	case !slices.Contains([]string{"gpujob", fifo, greedy, easy}, *policy):
		return fmt.Errorf("-policy is %q; it must be gpujob, fifo, greedy or easy", *policy)
	case *policy == easy && *factor == 0:
		return errors.New("-policy easy needs time limits; give -limit-factor")
	case *policy != "gpujob" && len(teams) > 0:
		return fmt.Errorf("-policy %s knows no guarantees; leave out one of the two", *policy)
	}
	data, err := os.ReadFile(paths[0])
	if err != nil {
		return err
	}
	trace, err := parseTrace(data)
	if err != nil {
		return fmt.Errorf("%s: %w", paths[0], err)
	}
	for _, job := range trace {
		if d := podSetOf(job); d.Workers > *nodes {
			return fmt.Errorf("%s: line %d: the job of %d GPUs needs -nodes %d or more", paths[0], job.line, job.gpus, d.Workers)
		}
	}
	if err := teams.check(trace); err != nil {
		return fmt.Errorf("%s: %w", paths[0], err)
	}
	var waits []time.Duration
	if *policy != "gpujob" {
		waits = replayTextbook(trace, *nodes, *factor, *policy)
	} else if waits, err = replay(trace, *nodes, *factor, teams); err != nil {
		return fmt.Errorf("%s: %w", paths[0], err)
	}
	out := json.NewEncoder(stdout)
	out.SetIndent("", "  ")
	return out.Encode(summarize(trace, waits))
}
