package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpujob/gpujob/internal/cli/parse"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// editStatusTimeout is how long resize waits for an answer. The controller first waits 500 ms for more edits, and dry-runs the new pod.
const editStatusTimeout = 3 * time.Second

type resizeOptions struct {
	gpus             *int32
	workers, seconds int32
	role             string
	models           []string
}

func newResize(s *session) *cobra.Command {
	var (
		o           resizeOptions
		gpus, limit string
	)
	cmd := &cobra.Command{
		Use:   "resize (NAME... | -l SELECTOR | --all) [--gpus [MODEL:]N] [--workers N] [--role ROLE] [--time LIMIT]",
		Short: "Change the GPUs, workers or time limit of jobs",
		Long: `Change the size of jobs. A running job goes on until there is room for the new
size, and is then restarted. A new time limit restarts nothing.`,
		Example: `  kubectl gpujob resize train --gpus 8 --workers 2
  kubectl gpujob resize train --role rollout --workers 4
  kubectl gpujob resize train --time 2d`,
		ValidArgsFunction: completeJobs(s, notEnded),
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			given := cmd.Flags().Changed
			if !given("gpus") && !given("workers") && !given("time") {
				return errors.New("give --gpus, --workers or --time")
			}
			if given("role") && !given("gpus") && !given("workers") {
				return errors.New("--role goes with --gpus or --workers: the time limit is the whole job's")
			}
			if given("workers") && o.workers < 1 {
				return fmt.Errorf("--workers: a job needs at least 1, not %d; suspend frees all its GPUs", o.workers)
			}
			if given("gpus") {
				o.gpus = new(int32)
				if *o.gpus, o.models, err = parse.GPUs(gpus); err != nil {
					return fmt.Errorf("--gpus: %w", err)
				}
			}
			if given("time") {
				if o.seconds, err = parseTimeLimit(limit); err != nil {
					return fmt.Errorf("--time: %w", err)
				}
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&gpus, "gpus", "", "GPUs for each worker, as N or MODEL:N; any:N clears the model")
	cmd.Flags().Int32Var(&o.workers, "workers", 0, "Number of workers")
	addRoleFlag(cmd, s, &o.role, "The role that --gpus and --workers change")
	cmd.Flags().StringVar(&limit, "time", "", "Time limit, counting what is already used")
	c := &change{plan: o.plan, done: s.noteFixedCounts, check: func(job *v1alpha1.GPUJob) error {
		// "--time 2h" is easily meant as two hours more.
		if used := usage.HeldTime(&job.Status, s.now()); o.seconds != 0 && used >= seconds(o.seconds) {
			return fmt.Errorf("it has already used %s, so a limit of %s would end it now: --time is the total", display.Duration(used), limit)
		}
		return checkHasRole(job, view.WantedRoles(job), cmp.Or(o.role, v1alpha1.RoleMain))
	}}
	c.doneAlone = func(ctx context.Context, before, after *v1alpha1.GPUJob) {
		if s.noteCaps(ctx, after); !c.dryRun && view.Size(&before.Spec) != view.Size(&after.Spec) {
			s.warnIfStuck(ctx, after)
		}
	}
	c.addTo(cmd, s)
	return cmd
}

func (o *resizeOptions) plan(job *v1alpha1.GPUJob) (map[string]any, string) {
	patch, next := map[string]any{}, job.Spec.DeepCopy()
	path, gpus, workers, selector := "", &next.GPUs, &next.Workers, &next.GPUSelector
	if i := roleIndex(job, o.role); i >= 0 {
		role := &next.Roles[i]
		path, gpus, workers, selector = fmt.Sprintf("roles/%d/", i), &role.GPUs, &role.Workers, &role.GPUSelector
	}
	if o.gpus != nil && *o.gpus != *gpus {
		patch[path+"gpus"], *gpus = *o.gpus, *o.gpus
	}
	if o.workers != 0 && o.workers != max(*workers, 1) {
		patch[path+"workers"], *workers = o.workers, o.workers
	}
	switch {
	case o.models == nil, len(o.models) == 0 && *selector == nil:
	case *selector == nil:
		*selector = &v1alpha1.GPUSelector{Models: o.models}
		patch[path+"gpuSelector"] = *selector
	case !slices.Equal(o.models, (*selector).Models):
		patch[path+"gpuSelector/models"], (*selector).Models = o.models, o.models
	}

	outcome := "now asks for " + view.Size(next)
	revision, _ := podset.Revision(&v1alpha1.GPUJob{ObjectMeta: job.ObjectMeta, Spec: *next}) // A job that cannot be read says so itself.
	switch {
	case len(patch) == 0:
		outcome = "already asks for " + view.Size(next)
	case !view.HasAttempt(job):
	case revision == job.Status.Revision:
		outcome += ", as its workers have"
	default:
		outcome += ", and restarts if and when there is room"
	}
	if o.seconds != 0 {
		limit := "has a time limit of " + display.Duration(seconds(o.seconds))
		if len(patch) == 0 {
			outcome = limit
		} else {
			outcome += "; it " + limit
		}
		patch["timeLimitSeconds"] = o.seconds
		next.TimeLimitSeconds = &o.seconds
		outcome += backfillWarning(&v1alpha1.GPUJob{Spec: *next, Status: job.Status})
	}
	return patch, outcome
}

// warnIfStuck waits a moment for the controller's answer to an edit. It never fails, since the edit has been made.
func (s *session) warnIfStuck(ctx context.Context, edited *v1alpha1.GPUJob) {
	_ = wait.PollUntilContextTimeout(ctx, statusPollInterval, editStatusTimeout, true, func(ctx context.Context) (bool, error) {
		job, err := s.jobs(edited.Namespace).Get(ctx, edited.Name, metav1.GetOptions{})
		if err != nil || job.Status.ObservedGeneration < edited.Generation || lifecycle.IsEditPending(&job.Status) {
			return false, err
		}
		switch why := view.WhyStuck(job); {
		case why == "":
		case view.HasAttempt(job):
			s.printErr("warning: %s runs on as it was, because the edit cannot start as it stands: %s", job.Name, why)
		default:
			s.printErr("warning: %s cannot start as it stands: %s", job.Name, why)
		}
		return true, nil
	})
}

// backfillWarning takes the job as it will be.
func backfillWarning(job *v1alpha1.GPUJob) string {
	end, started := job.Status.BackfillEndTime, job.Status.AttemptStartTime
	if end == nil || started == nil || !podset.Deadline(job, started.Time).After(end.Time) {
		return ""
	}
	return fmt.Sprintf("; warning: it was let in ahead of a waiting job for %s, and after that goes back to the queue if it is in that job's way",
		display.Duration(end.Sub(started.Time)))
}
