package view

import (
	"fmt"
	"time"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// CapNotes say what its GPUQuota will do to a job that has just been submitted or changed. The
// cache must have that quota, and should have the job's PriorityClass and its namespace's jobs.
func CapNotes(job *v1alpha1.GPUJob, cache *cluster.Cache, now time.Time) []string {
	quota := cache.GPUQuota(job.Namespace)
	revision, _ := podset.Revision(job) // A job that cannot be read says so itself.
	_, caps := lifecycle.ApplyCaps(job, revision, quota, now)
	notes := caps.Warnings
	say := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	switch {
	case caps.TooLong != nil:
		say("it will not start, because %s; lower it with 'kubectl gpujob resize %s --time LIMIT'", caps.TooLong.Message, job.Name)
	case caps.TimeLimit != nil && job.Spec.TimeLimitSeconds == nil:
		say("it has no time limit, so it gets the GPUQuota's %s", display.Duration(time.Duration(*caps.TimeLimit)*time.Second))
	}
	if most := quota.Spec.MaxPriority; most != nil && podset.PriorityClassName(job) != "" {
		if priority, err := cache.PriorityOf(job); err != nil {
			say("its priority counts as at most %d, the GPUQuota's maxPriority", *most)
		} else if warning := caps.PriorityWarning(priority.Value); warning != "" {
			say("%s", warning)
		}
	}

	var byTeam, byUser int32
	for _, other := range cache.JobsIn(job.Namespace) {
		if held := usage.HeldGPUs(&other.Status); other.Name != job.Name {
			if byTeam += held; usage.UserOf(other) == usage.UserOf(job) {
				byUser += held
			}
		}
	}
	for _, c := range []struct {
		field, holder string
		most          *int32
		held          int32
	}{{"maxGPUs", "team's", quota.Spec.MaxGPUs, byTeam}, {"maxGPUsPerUser", "user's", quota.Spec.MaxGPUsPerUser, byUser}} {
		switch wanted := podset.TotalGPUs(job); {
		case c.most == nil || wanted <= usage.HeldGPUs(&job.Status):
		case wanted > *c.most:
			say("it will not get %s, because the GPUQuota's %s is %d", display.Count(wanted, "GPU"), c.field, *c.most)
		case wanted+c.held > *c.most:
			say("its %s other jobs hold %s and the GPUQuota's %s is %d, so it waits unless it can preempt them", c.holder, display.Count(c.held, "GPU"), c.field, *c.most)
		}
	}
	return notes
}

// withLimitInForce returns the job as the controller runs it, if its GPUQuota has a say in its time limit.
func withLimitInForce(job *v1alpha1.GPUJob) *v1alpha1.GPUJob {
	if job.Status.TimeLimitSeconds == nil {
		return job
	}
	capped := *job
	capped.Spec.TimeLimitSeconds = job.Status.TimeLimitSeconds
	return &capped
}
