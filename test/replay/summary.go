package main

import (
	"math"
	"time"
)

const largeGPUs = 16

type summary struct {
	Jobs               int     `json:"jobs"`
	LargeJobs          int     `json:"largeJobs"`
	MeanWaitHours      float64 `json:"meanWaitHours"`
	MaxWaitHours       float64 `json:"maxWaitHours"`
	LargeMeanWaitHours float64 `json:"largeMeanWaitHours"`
	LargeMaxWaitHours  float64 `json:"largeMaxWaitHours"`
	// Teams is empty for a trace that names none.
	Teams map[string]teamSummary `json:"teams,omitempty"`
}

type teamSummary struct {
	MeanWaitHours float64 `json:"meanWaitHours"`
}

func summarize(trace []traceJob, waits []time.Duration) summary {
	s := summary{Jobs: len(trace), Teams: summarizeTeams(trace, waits)}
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
		*hours = rounded(*hours)
	}
	return s
}

func summarizeTeams(trace []traceJob, waits []time.Duration) map[string]teamSummary {
	hours, jobs, teams := map[string]float64{}, map[string]float64{}, map[string]teamSummary{}
	for i, job := range trace {
		if job.team != "" {
			hours[job.team] += waits[i].Hours()
			jobs[job.team]++
		}
	}
	for team := range jobs {
		teams[team] = teamSummary{rounded(hours[team] / jobs[team])}
	}
	return teams
}

func rounded(hours float64) float64 { return math.Round(hours*1e6) / 1e6 }
