package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// change is an edit to the spec of each selected job.
type change struct {
	selection
	dryRun bool
	// endedIsFine is set where a job that has ended is what the user wanted.
	endedIsFine bool
	// check, if set, may refuse a job.
	check func(*v1alpha1.GPUJob) error
	// plan returns the fields to set, or none, and the words for the outcome.
	plan func(*v1alpha1.GPUJob) (spec map[string]any, outcome string)
	// done, if set, is told of each change that the server took.
	done func(before, after *v1alpha1.GPUJob)
	// doneAlone is like done, for what takes requests of its own. It is called only if one job was selected.
	doneAlone func(ctx context.Context, before, after *v1alpha1.GPUJob)
}

func (c *change) addTo(cmd *cobra.Command, s *session) {
	c.addForActing(cmd)
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "Have the server check the change, and do not make it")
	cmd.RunE = s.connected(func(cmd *cobra.Command, args []string) error { return c.apply(cmd.Context(), s, args) })
}

// apply goes on past a job that cannot be changed, and then fails.
func (c *change) apply(ctx context.Context, s *session, args []string) error {
	jobs, err := s.targetJobs(ctx, &c.selection, args)
	if err != nil {
		return err
	}
	var result error
	ended := 0
	for _, job := range jobs {
		var (
			changed *v1alpha1.GPUJob
			err     error
		)
		spec, outcome := c.plan(job)
		switch finished := job.Status.Phase.Finished(); {
		case finished && !slices.Contains(c.names, job.Name):
			ended++
			continue
		case finished && c.endedIsFine:
			outcome = fmt.Sprintf("had already ended (%s)", view.State(job))
		case finished:
			err = fmt.Errorf("it has ended (%s); submit it as a new job with 'kubectl gpujob rerun %s'", view.State(job), job.Name)
		case c.check != nil && c.check(job) != nil:
			err = c.check(job)
		case len(spec) > 0:
			if changed, err = s.patchSpec(ctx, job, spec, c.dryRun); c.dryRun {
				outcome += " (dry run)"
			}
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			s.printErr("error: %s: %s", c.title(job), explainError(err))
			result = exitFailed
		default:
			if s.printOut("%s %s", c.title(job), outcome); c.doneAlone != nil && changed != nil && len(jobs) == 1 {
				c.doneAlone(ctx, job, changed)
			}
			if c.done != nil && changed != nil {
				c.done(job, changed)
			}
		}
	}
	if ended > 0 {
		s.note("left out %s that had ended", display.Count(ended, "job"))
	}
	return result
}
