package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const fieldManager = "kubectl-gpujob"

// change is an edit to the spec of each selected job.
type change struct {
	selection
	dryRun bool
	// endedIsFine is set where a job that has ended is what the user wanted.
	endedIsFine bool
	// meetsCaps is set if a GPUQuota can have a say in the change.
	meetsCaps bool
	// check, if set, may refuse a job.
	check func(*v1alpha1.GPUJob) error
	// plan returns the fields to set, or none, and the words for the outcome.
	plan func(*v1alpha1.GPUJob) (spec map[string]any, outcome string)
	// done, if set, is told of each change that the server took.
	done func(before, after *v1alpha1.GPUJob)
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
			s.tell("error: %s: %s", c.title(job), explain(err))
			result = exitFailed
		default:
			if s.say("%s %s", c.title(job), outcome); c.meetsCaps && changed != nil && len(jobs) == 1 {
				s.noteCaps(ctx, changed)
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

// patchSpec sets fields, named by their paths under spec, and touches no others: an update would drop whatever
// this build cannot decode. So would a merge patch of spec.roles, which replaces the whole list.
func (s *session) patchSpec(ctx context.Context, job *v1alpha1.GPUJob, spec map[string]any, dryRun bool) (*v1alpha1.GPUJob, error) {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	// The server refuses another UID, which keeps it off a new job of the same name.
	patch := []operation{{"replace", "/metadata/uid", job.UID}}
	for path, value := range spec {
		for i, role := range job.Spec.Roles {
			if at := fmt.Sprintf("roles/%d/", i); strings.HasPrefix(path, at) { // The role may have moved since it was read.
				patch = append(patch, operation{"test", "/spec/" + at + "name", role.Name})
			}
		}
		patch = append(patch, operation{"add", "/spec/" + path, value})
	}
	return s.patchJob(ctx, job, types.JSONPatchType, patch, dryRun)
}

func (s *session) patchJob(ctx context.Context, job *v1alpha1.GPUJob, kind types.PatchType, body any, dryRun bool) (*v1alpha1.GPUJob, error) {
	patch, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	options := metav1.PatchOptions{FieldManager: fieldManager}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	changed, err := s.jobs(job.Namespace).Patch(ctx, job.Name, kind, patch, options)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("it was deleted meanwhile: %w", err)
	}
	return changed, err
}

func notEnded(job *v1alpha1.GPUJob) bool { return !job.Status.Phase.Finished() }
