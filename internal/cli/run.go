package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

type runOptions struct {
	jobFlags
	dryRun string
	output format
	follow bool
}

func newRun(s *session) *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:     "run NAME --image IMAGE [--gpus [MODEL:]N] [flags] -- [COMMAND...]",
		Aliases: []string{"submit"},
		Short:   "Submit a job",
		Long: `Submit a job. Everything after -- reaches the program exactly as typed: nothing
expands $VAR or $(VAR) unless the command is a shell. Without a command the
image's own runs, or a shell with -it.`,
		Example: `  # Two nodes of eight H100s, for at most a day and a half
  kubectl gpujob run llama --image my/train --gpus H100:8 --workers 2 --time 1-12:00:00 \
      --memory 512G --volume data:/data --secret wandb -- torchrun train.py

  # Show the output, and exit as the job does
  kubectl gpujob run test --image my/train --follow -- pytest tests/gpu

  # A shell on a GPU
  kubectl gpujob run debug --image my/train --time 2h -it

  # Sixteen jobs, sweep-0 to sweep-15
  kubectl gpujob run sweep --image my/train --array 0-15 -- sh -c 'python train.py --seed $GPUJOB_INDEX'`,
		Args:              oneJob,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), s, args[0], args[1:]) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	o.addTo(flags)
	flags.BoolVarP(&o.follow, "follow", "f", false, "Show progress and logs, and exit as the job does")
	flags.StringVar(&o.dryRun, "dry-run", "none", "Submit nothing: client only builds the job, server also checks it")
	flags.Lookup("dry-run").NoOptDefVal = "client"
	o.output.addTo(cmd, objectFormats...)
	completeFlag(cmd, "after", completeJobs(s, nil))
	return cmd
}

func (o *runOptions) check(s *session) error {
	_, onTerminal := terminal(s.In)
	switch {
	case o.dryRun != "none" && o.dryRun != "client" && o.dryRun != "server":
		return fmt.Errorf("--dry-run is client, server or none, not %q", o.dryRun)
	case o.tty && !o.stdin:
		return errors.New("-t needs -i")
	case o.stdin && (o.array != "" || o.workers > 1):
		return errors.New("-i is for one job of one worker; reach others with 'kubectl gpujob exec'")
	case o.dryRun == "none" && o.output.forPrograms() && (o.follow || o.stdin):
		return errors.New("-o would mix with the job's own output: leave out one of them")
	case o.dryRun == "none" && o.tty && !onTerminal:
		s.note("standard input is not a terminal, so -t is ignored")
		o.tty = false
	}
	return nil
}

func (o *runOptions) run(ctx context.Context, s *session, name string, command []string) error {
	if err := o.check(s); err != nil {
		return err
	}
	jobs, err := o.build(name, command, os.LookupEnv)
	if err != nil {
		return err
	}
	if o.dryRun == "client" {
		for _, job := range jobs {
			job.Namespace = *s.flags.Namespace
		}
		return o.report(s, name, jobs)
	}

	if err := s.connect(); err != nil {
		return err
	}
	user, err := s.whoAmI(ctx)
	if err != nil {
		return err
	}
	if o.dryRun == "none" { // Anyone may apply what a dry run prints.
		setUser(user, jobs...)
	}
	if jobs, err = o.submit(ctx, s, name, jobs); err != nil {
		return err
	}
	submitted := jobs[0].DeepCopy()
	setUser(user, submitted)
	err = o.report(s, name, jobs)
	if s.noteCaps(ctx, submitted); err != nil || o.dryRun != "none" {
		return err
	}
	switch {
	case o.stdin:
		return s.interact(ctx, jobs[0], o.tty)
	case o.follow:
		return s.followToEnd(ctx, jobs)
	}
	return nil
}

func (o *runOptions) submit(ctx context.Context, s *session, name string, jobs []*v1alpha1.GPUJob) ([]*v1alpha1.GPUJob, error) {
	after, err := s.resolveAfter(ctx, jobs[0].Spec.After)
	if err != nil {
		return nil, err
	}
	if len(jobs) > 1 {
		if err := s.checkNamesFree(ctx, name, jobs); err != nil {
			return nil, err
		}
	}
	options := metav1.CreateOptions{FieldManager: fieldManager, FieldValidation: metav1.FieldValidationStrict}
	if o.dryRun == "server" {
		options.DryRun = []string{metav1.DryRunAll}
	}
	var created []*v1alpha1.GPUJob
	for _, job := range jobs {
		job.Spec.After = after
		stored, err := s.jobs(s.namespace).Create(ctx, job, options)
		if apierrors.IsAlreadyExists(err) {
			err = fmt.Errorf("there is already a job %s in the namespace %s: choose another name, or remove it with 'kubectl delete gpujob %[1]s -n %[2]s'", job.Name, s.namespace)
		}
		if err != nil {
			if len(created) > 0 && o.dryRun == "none" {
				s.tell("%d of %d jobs were submitted, up to %s, and stay: see 'kubectl gpujob list -l %s'.",
					len(created), len(jobs), created[len(created)-1].Name, arraySelector(name))
			}
			return nil, err
		}
		created = append(created, stored)
	}
	return created, nil
}

func (s *session) whoAmI(ctx context.Context) (string, error) {
	review, err := s.kube.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if apierrors.IsForbidden(err) {
		s.note("the cluster will not say who you are, so the job names no user")
		return "", nil
	} else if err != nil {
		return "", err
	}
	return review.Status.UserInfo.Username, nil
}

func setUser(user string, jobs ...*v1alpha1.GPUJob) {
	for _, job := range jobs {
		if user != "" {
			metav1.SetMetaDataAnnotation(&job.ObjectMeta, v1alpha1.AnnotationUser, user)
		}
	}
}

// resolveAfter lets the name of an array stand for its jobs.
func (s *session) resolveAfter(ctx context.Context, names []string) ([]string, error) {
	var resolved []string
	for _, name := range names {
		_, err := s.jobs(s.namespace).Get(ctx, name, metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			resolved = append(resolved, name)
			continue
		}
		members, err := s.listJobs(ctx, s.namespace, arraySelector(name))
		if err != nil {
			return nil, err
		}
		if len(members) == 0 {
			s.note("there is no job %s yet; this one waits until there is and it has succeeded", name)
			resolved = append(resolved, name)
		}
		for _, member := range members {
			resolved = append(resolved, member.Name)
		}
	}
	return unique(resolved), nil
}

// checkNamesFree keeps a clash from leaving half an array.
func (s *session) checkNamesFree(ctx context.Context, array string, jobs []*v1alpha1.GPUJob) error {
	existing, err := s.listJobs(ctx, s.namespace, "")
	if err != nil {
		return err
	}
	exists := map[string]bool{}
	for _, job := range existing {
		exists[job.Name] = true
	}
	var taken []string
	for _, job := range jobs {
		if exists[job.Name] {
			taken = append(taken, job.Name)
		}
	}
	if len(taken) > 0 {
		return fmt.Errorf("nothing was submitted, as these names are taken: %s. Choose another name, or remove an earlier array with 'kubectl delete gpujob -l %s -n %s'",
			display.Some(taken, 3), arraySelector(array), s.namespace)
	}
	return nil
}

func (o *runOptions) report(s *session, name string, jobs []*v1alpha1.GPUJob) error {
	if o.output.forPrograms() {
		printer, err := o.output.printer()
		if err != nil {
			return err
		}
		var object runtime.Object = withKind(jobs[0])
		if o.array != "" {
			if object, err = asList(jobs); err != nil {
				return err
			}
		}
		return s.printObject(printer, object)
	}

	say, each := s.say, view.Size(&jobs[0].Spec)
	if o.dryRun == "none" && (o.follow || o.stdin) {
		say = s.tell // standard output is the job's own
	}
	if o.dryRun != "none" {
		each += " (dry run)"
	}
	if o.array == "" {
		say("%s submitted: %s", name, each)
	} else {
		say("%s submitted, labelled %s: each %s", display.Count(len(jobs), "job"), arraySelector(name), each)
	}
	return nil
}

// followToEnd shows new jobs to their end, and exits as the first that failed did.
func (s *session) followToEnd(ctx context.Context, jobs []*v1alpha1.GPUJob) error {
	ended, err := s.followLogs(ctx, jobs, logOptions{follow: true, tail: -1, rank: -1})
	if ctx.Err() != nil {
		which := jobs[0].Name
		if len(jobs) > 1 {
			which = "-l " + labelArray + "=" + jobs[0].Labels[labelArray]
		}
		s.tell("Stopped following, and the work goes on. See it with 'kubectl gpujob logs -f %s', or end it with 'kubectl gpujob cancel %[1]s'.", which)
	}
	for _, job := range ended {
		if err == nil {
			err = exitAs(job.GPUJob)
		}
	}
	return err
}

// exitAs gives the failed worker's own exit code where that is why the job ended.
func exitAs(job *v1alpha1.GPUJob) error {
	if job.Status.Phase == v1alpha1.PhaseSucceeded {
		return nil
	}
	last := view.AttemptRecord(job, job.Status.Attempt)
	crashed := last != nil && (last.Reason == v1alpha1.ReasonWorkerFailed || last.Reason == v1alpha1.ReasonOOMKilled)
	if crashed && job.Status.Phase == v1alpha1.PhaseFailed && !job.Spec.Cancel && last.ExitCode != nil && *last.ExitCode&0xff != 0 {
		return exitStatus(*last.ExitCode & 0xff)
	}
	return exitFailed
}
