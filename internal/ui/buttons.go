package ui

import (
	"fmt"
	"slices"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// action is a button. One with a Question opens a dialog first.
type action struct {
	Name, Label string
	// Question and Consequence are the dialog's heading and text.
	Question, Consequence string
	LosesWork             bool
	// verb is the right over GPUJobs that it needs.
	verb string
}

// actionsFor lists what makes sense for a job, or for the members of an array.
func actionsFor(name string, jobs []*v1alpha1.GPUJob, isArray bool) (actions []action) {
	count := func(is func(*v1alpha1.GPUJob) bool) int {
		return len(slices.DeleteFunc(slices.Clone(jobs), func(job *v1alpha1.GPUJob) bool { return podset.Deleting(job) || !is(job) }))
	}
	active := func(job *v1alpha1.GPUJob) bool { return !job.Status.Phase.Finished() && !job.Spec.Cancel }
	suspended := count(func(job *v1alpha1.GPUJob) bool { return active(job) && job.Spec.Suspend })
	running, failed := count(view.HasAttempt), count(func(job *v1alpha1.GPUJob) bool { return job.Status.Phase == v1alpha1.PhaseFailed })
	lost, workers := "", "Its workers"
	if isArray {
		workers = "The workers of " + display.Count(running, "running job")
	}
	if running > 0 {
		lost = workers + " are stopped, and work since their last checkpoint is lost. "
	}

	if count(active) > suspended {
		suspend := action{Name: "suspend", Label: "Suspend", verb: "patch"}
		if running > 0 {
			suspend.Question, suspend.Consequence, suspend.LosesWork = "Suspend "+name+"?", lost+"It waits until you resume it.", true
		}
		actions = append(actions, suspend)
	}
	if suspended > 0 {
		actions = append(actions, action{Name: "resume", Label: "Resume", verb: "patch"})
	}
	if count(active) > 0 {
		resize := action{Name: "resize", Label: "Resize", Question: "Resize " + name, Consequence: "What you leave empty stays as it is.", verb: "patch"}
		if running > 0 {
			resize.Consequence += " A new size restarts it if and when there is room, and work since its last checkpoint is lost. A new time limit restarts nothing."
		}
		cancel := action{Name: "cancel", Label: "Cancel job", Question: "Cancel " + name + "?", Consequence: lost + "This cannot be undone. Records and logs stay.", LosesWork: true, verb: "patch"}
		if isArray {
			cancel.Label, cancel.Question = "Cancel jobs", fmt.Sprintf("Cancel %s of %s?", display.Count(count(active), "job"), name)
		}
		actions = append(actions, resize, cancel)
	}
	if count(func(job *v1alpha1.GPUJob) bool { return job.Status.Phase.Finished() }) == len(jobs) {
		rerun := action{Name: "rerun", Label: "Rerun", verb: "create"}
		if isArray {
			rerun.Label, rerun.Question = "Rerun all", fmt.Sprintf("Run %s of %s again?", display.Count(len(jobs), "job"), name)
			rerun.Consequence = "They are submitted as a new array, and this one stays."
		}
		actions = append(actions, rerun)
	}
	if isArray && failed > 0 {
		actions = append(actions, action{
			Name: "rerun-failed", Label: "Rerun failed", Question: fmt.Sprintf("Run %s of %s again?", display.Count(failed, "job"), name),
			Consequence: "Those that did not succeed keep their names, so their records and logs are deleted.", LosesWork: true, verb: "create",
		})
	}
	return actions
}
