package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// guarantees is the value of -guarantees: GPUs by team.
type guarantees map[string]int

func (g guarantees) String() string { return "" }

func (g guarantees) Set(text string) error {
	for entry := range strings.SplitSeq(text, ",") {
		team, count, _ := strings.Cut(entry, "=")
		team = strings.TrimSpace(team)
		gpus, err := strconv.Atoi(strings.TrimSpace(count))
		if team == "" || err != nil || gpus < 0 || gpus > maxNodes*gpusPerNode {
			return fmt.Errorf("%q is not TEAM=GPUS, with a whole number from 0 to %d", entry, maxNodes*gpusPerNode)
		}
		if _, twice := g[team]; twice {
			return fmt.Errorf("the team %q is named twice", team)
		}
		g[team] = gpus
	}
	return nil
}

// check catches a misspelt team, whose jobs would all borrow.
func (g guarantees) check(trace []traceJob) error {
	for _, team := range slices.Sorted(maps.Keys(g)) {
		if !slices.ContainsFunc(trace, func(job traceJob) bool { return job.team == team }) {
			return fmt.Errorf("-guarantees names the team %q, but no row has that in a column team", team)
		}
	}
	return nil
}
