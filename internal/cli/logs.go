package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/cli/parse"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

type logOptions struct {
	follow, timestamps bool
	// rank is -1 for all, and attempt 0 for the latest.
	rank, attempt int32
	// tail is -1 for all lines, and since 0 for all time.
	tail      int64
	since     int32
	container string
}

func newLogs(s *session) *cobra.Command {
	var (
		o     logOptions
		sel   selection
		since string
	)
	cmd := &cobra.Command{
		Use:     "logs (NAME... | -l SELECTOR)",
		Aliases: []string{"log"},
		Short:   "Print the output of a job's workers",
		Long: `Print the output of the latest attempt, with the rank before each line if there
are several workers. With -f, wait for the job to start and follow it through
restarts until it ends. Every rank of the last attempt is kept, however it
ended, and rank 0 and the first to fail of the three before.`,
		Example: `  kubectl gpujob logs train -f --rank 0
  kubectl gpujob logs train --attempt 1
  kubectl gpujob logs sweep --state failed --tail 5`,
		ValidArgsFunction: completeJobs(s, nil),
		RunE: s.connected(func(cmd *cobra.Command, args []string) (err error) {
			if o.since, err = parse.Seconds(cmp.Or(since, "0")); err != nil {
				return fmt.Errorf("--since: %w", err)
			}
			if cmd.Flags().Changed("attempt") && o.attempt < 1 {
				return errors.New("--attempt counts from 1")
			}
			if err := checkRank(cmd, &o.rank); err != nil {
				return err
			}
			jobs, err := s.targetJobs(cmd.Context(), &sel, args)
			if err != nil {
				return err
			}
			return o.run(cmd.Context(), s, jobs)
		}),
	}
	sel.addSelector(cmd)
	flags := cmd.Flags()
	flags.BoolVarP(&o.follow, "follow", "f", false, "Keep printing until the job ends")
	flags.Int32Var(&o.rank, "rank", 0, "Only this worker")
	flags.Int32Var(&o.attempt, "attempt", 0, "Only this attempt, from 1")
	flags.Int64Var(&o.tail, "tail", -1, "Only this many of each worker's last lines")
	flags.StringVar(&since, "since", "", "Only lines newer than this, such as 10m")
	flags.BoolVar(&o.timestamps, "timestamps", false, "Put the time before each line")
	flags.StringVarP(&o.container, "container", "c", "", "A container other than the one with the GPUs")
	return cmd
}

// checkRank turns a --rank that was not given into -1.
func checkRank(cmd *cobra.Command, rank *int32) error {
	if !cmd.Flags().Changed("rank") {
		*rank = -1
	} else if *rank < 0 {
		return errors.New("--rank counts from 0")
	}
	return nil
}

func checkHasRank(job *v1alpha1.GPUJob, rank int32) error {
	if count := max(podset.Count(job), int32(len(job.Status.Workers))); rank >= count {
		return fmt.Errorf("%s has %s, counted from 0, so no rank %d", job.Name, display.Count(count, "worker"), rank)
	}
	return nil
}

func checkContainer(pod *corev1.Pod, chosen string) error {
	var names []string
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		names = append(names, c.Name)
	}
	if chosen != "" && !slices.Contains(names, chosen) {
		return fmt.Errorf("there is no container %q: choose one of %s", chosen, strings.Join(names, ", "))
	}
	return nil
}

func (o logOptions) run(ctx context.Context, s *session, jobs []*v1alpha1.GPUJob) error {
	if o.attempt == 0 { // an earlier attempt may have had more workers
		for _, job := range jobs {
			if err := checkHasRank(job, o.rank); err != nil {
				return err
			}
		}
	}
	if o.follow {
		_, err := s.followLogs(ctx, jobs, o)
		return err
	}
	several := len(jobs) > 1
	if started := jobsWhere(jobs, func(job *v1alpha1.GPUJob) bool { return job.Status.Attempt > 0 }); len(started) > 0 && len(started) < len(jobs) {
		s.note("left out %s that had not started", display.Count(len(jobs)-len(started), "job"))
		jobs = started
	}
	var result error
	for _, job := range jobs {
		if err := o.print(ctx, s, job, several); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			s.tell("error: %s", explain(err))
			result = exitFailed
		}
	}
	return result
}

// print shows one job's logs as they are now, a worker after another.
func (o logOptions) print(ctx context.Context, s *session, job *v1alpha1.GPUJob, several bool) error {
	attempt := cmp.Or(o.attempt, job.Status.Attempt)
	if o.attempt > job.Status.Attempt {
		return fmt.Errorf("%s has had %s, so no attempt %d", job.Name, display.Count(job.Status.Attempt, "attempt"), attempt)
	}
	pods, err := s.attemptPods(ctx, job, attempt, o.rank)
	if err != nil {
		return err
	}
	var failures []error
	shown := 0
	for _, pod := range pods {
		if err := checkContainer(pod, o.container); err != nil {
			return err
		}
		if !view.ContainerStarted(pod, o.container) {
			continue
		}
		shown++
		if err := s.streamLog(ctx, pod, o, o.label(job, view.PodRank(pod), several), nil); err != nil {
			failures = append(failures, fmt.Errorf("%s rank %d: %w", job.Name, view.PodRank(pod), err))
		}
	}

	switch ended := view.AttemptRecord(job, attempt); {
	case shown > 0:
		if ended != nil && o.rank < 0 && int32(shown) < podset.Count(job) {
			s.note("attempt %d of %s ended (%s), and has a log of only %s", attempt, job.Name, ended.Reason, display.Count(shown, "worker"))
		}
		// The rank that the record is about may be the one whose pod had to go.
		if ended != nil && o.rank < 0 && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return view.PodRank(pod) == lifecycle.RankOf(ended) }) {
			o.printKeptOutput(s, job, attempt, several)
		}
		return errors.Join(failures...)
	case o.printKeptOutput(s, job, attempt, several):
		return nil
	case ended != nil && (len(pods) > 0 || ended.Reason == v1alpha1.ReasonCannotStart || ended.Reason == v1alpha1.ReasonStartTimeout):
		return fmt.Errorf("attempt %d of %s ended before its program started: %s", attempt, job.Name, cmp.Or(ended.Message, ended.Reason))
	case ended != nil:
		return fmt.Errorf("attempt %d of %s ended (%s), and that log is not kept: its pod never started, or had to go", attempt, job.Name, ended.Reason)
	case attempt < job.Status.Attempt:
		return fmt.Errorf("attempt %d of %s is too old: the last five are remembered", attempt, job.Name)
	case job.Status.Phase.Finished():
		return fmt.Errorf("%s never started (%s)", job.Name, view.Summary(job))
	}
	if before := view.AttemptRecord(job, attempt-1); before != nil && before.Reason != v1alpha1.ReasonCannotStart {
		return fmt.Errorf("attempt %d of %s has not started (%s); -f waits for it, and 'kubectl gpujob logs %[2]s --attempt %[4]d' shows the one before", attempt, job.Name, view.Summary(job), attempt-1)
	}
	return fmt.Errorf("%s has not started (%s); -f waits for it", job.Name, view.Summary(job))
}

// printKeptOutput falls back on the end of the output that status keeps.
func (o logOptions) printKeptOutput(s *session, job *v1alpha1.GPUJob, attempt int32, several bool) bool {
	ended := view.AttemptRecord(job, attempt)
	if ended == nil || ended.Output == "" || o.container != "" || (o.rank >= 0 && lifecycle.RankOf(ended) != o.rank) {
		return false
	}
	s.note("the log of rank %d in attempt %d of %s is gone; this is its end, from the job's status", lifecycle.RankOf(ended), attempt, job.Name)
	label := o.label(job, lifecycle.RankOf(ended), several)
	lines := slices.Collect(strings.Lines(strings.TrimRight(display.Block(ended.Output), "\n") + "\n"))
	if o.tail >= 0 {
		lines = lines[max(int64(len(lines))-o.tail, 0):]
	}
	for _, line := range lines {
		s.writeLine(s.Out, label, line)
	}
	return true
}

// label says whose line it is, where more than one worker may print.
func (o logOptions) label(job *v1alpha1.GPUJob, rank int32, severalJobs bool) string {
	var words []string
	if severalJobs {
		words = append(words, job.Name)
	}
	if o.rank < 0 && (podset.Count(job) > 1 || len(job.Status.Workers) > 1 || rank > 0) {
		words = append(words, fmt.Sprintf("rank %d", rank))
	}
	return strings.Join(words, " ")
}

// attemptPods returns an attempt's pods by rank: all of them for a rank of -1.
func (s *session) attemptPods(ctx context.Context, job *v1alpha1.GPUJob, attempt, rank int32) ([]*corev1.Pod, error) {
	selector := fmt.Sprintf("%s,%s=%d", podsOf(job), v1alpha1.LabelAttempt, attempt)
	if rank >= 0 {
		selector += fmt.Sprintf(",%s=%d", v1alpha1.LabelRank, rank)
	}
	list, err := s.kube.CoreV1().Pods(job.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, err
	}
	pods := slices.DeleteFunc(pointers(list.Items), func(pod *corev1.Pod) bool { return !metav1.IsControlledBy(pod, job) })
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(view.PodRank(a), view.PodRank(b)) })
	return pods, nil
}

// podsOf selects the pods of one job, and none of an earlier job of its name.
func podsOf(job *v1alpha1.GPUJob) string { return v1alpha1.LabelJobUID + "=" + string(job.UID) }
