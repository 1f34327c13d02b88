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

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// workerSelector is --rank and --role. Its zero value selects every worker.
type workerSelector struct {
	// rank runs on across roles, with or without a role.
	rank *int32
	role string
}

func (w *workerSelector) addTo(cmd *cobra.Command, s *session, rankUsage, roleUsage string) {
	rank := cmd.Flags().Int32("rank", 0, rankUsage+"; ranks run on across roles")
	addRoleFlag(cmd, s, &w.role, roleUsage)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *rank < 0 {
			return errors.New("--rank counts from 0")
		}
		if cmd.Flags().Changed("rank") {
			w.rank = rank
		}
		return nil
	}
}

func addRoleFlag(cmd *cobra.Command, s *session, role *string, usage string) {
	cmd.Flags().StringVar(role, "role", "", usage+"; the top-level workers are "+v1alpha1.RoleMain)
	completeFlag(cmd, "role", completeRoles(s))
}

// selects takes a role as a pod's label or a worker's status has it.
func (w workerSelector) selects(role string, rank int32) bool {
	return (w.rank == nil || *w.rank == rank) && (w.role == "" || w.role == podset.RoleName(role))
}

func (w workerSelector) selectsPod(pod *corev1.Pod) bool {
	return w.selects(view.PodRole(pod), view.PodRank(pod))
}

// knownRoles has the latest attempt's roles before the spec's, since they differ while an edit waits.
func knownRoles(job *v1alpha1.GPUJob) []view.Role {
	return slices.Concat(view.AttemptRoles(job), view.WantedRoles(job))
}

// check fails if no worker of the job is selected, in its spec or its latest attempt.
func (w workerSelector) check(job *v1alpha1.GPUJob) error {
	roles := knownRoles(job)
	if w.role != "" {
		if err := checkHasRole(job, roles, w.role); err != nil {
			return err
		}
		roles = slices.DeleteFunc(roles, func(r view.Role) bool { return r.Name != w.role })
	}
	switch {
	case w.rank == nil || slices.ContainsFunc(roles, func(r view.Role) bool { return r.HasRank(*w.rank) }):
		return nil
	case w.role != "":
		return fmt.Errorf("rank %d of %s is not in the role %s, which has %s: ranks run on across roles", *w.rank, job.Name, w.role, roles[0].Ranks())
	}
	count := max(podset.Count(job), int32(len(job.Status.Workers)))
	return fmt.Errorf("%s has %s, counted from 0, so no rank %d", job.Name, display.Count(count, "worker"), *w.rank)
}

func checkHasRole(job *v1alpha1.GPUJob, roles []view.Role, name string) error {
	if names := roleNames(roles); !slices.Contains(names, name) {
		return fmt.Errorf("%s has no role %q, only %s", job.Name, name, strings.Join(names, ", "))
	}
	return nil
}

func roleNames(roles []view.Role) (names []string) {
	for _, role := range roles {
		names = append(names, role.Name)
	}
	return unique(names)
}

// first narrows it to the lowest rank that it selects.
func (w workerSelector) first(job *v1alpha1.GPUJob) workerSelector {
	for _, role := range knownRoles(job) {
		if w.rank == nil && cmp.Or(w.role, role.Name) == role.Name {
			w.rank = &role.FirstRank
		}
	}
	return w
}

// label says whose line it is, where more than one worker may print.
func (w workerSelector) label(job *v1alpha1.GPUJob, role string, rank int32, severalJobs bool) string {
	var words []string
	if severalJobs {
		words = append(words, job.Name)
	}
	hasOthers := func(r view.Role) bool {
		return cmp.Or(w.role, r.Name) == r.Name && (r.Workers > 1 || r.FirstRank != rank)
	}
	if w.rank == nil && slices.ContainsFunc(knownRoles(job), hasOthers) {
		words = append(words, view.WorkerName(role, rank))
	}
	return strings.Join(words, " ")
}

func (w workerSelector) podLabel(job *v1alpha1.GPUJob, pod *corev1.Pod, severalJobs bool) string {
	return w.label(job, view.PodRole(pod), view.PodRank(pod), severalJobs)
}

// attemptPods returns the selected pods of an attempt, by rank.
func (s *session) attemptPods(ctx context.Context, job *v1alpha1.GPUJob, attempt int32, workers workerSelector) ([]*corev1.Pod, error) {
	selector := fmt.Sprintf("%s,%s=%d", podsOf(job), v1alpha1.LabelAttempt, attempt)
	if workers.rank != nil {
		selector += fmt.Sprintf(",%s=%d", v1alpha1.LabelRank, *workers.rank)
	}
	list, err := s.kube.CoreV1().Pods(job.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, err
	}
	pods := slices.DeleteFunc(pointers(list.Items), func(pod *corev1.Pod) bool { return !metav1.IsControlledBy(pod, job) || !workers.selectsPod(pod) })
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(view.PodRank(a), view.PodRank(b)) })
	return pods, nil
}

// podsOf selects the pods of one job, and none of an earlier job of its name.
func podsOf(job *v1alpha1.GPUJob) string { return v1alpha1.LabelJobUID + "=" + string(job.UID) }

// checkContainer fails unless every pod has the container.
func checkContainer(chosen string, pods ...*corev1.Pod) error {
	for _, pod := range pods {
		var names []string
		for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
			names = append(names, c.Name)
		}
		switch role := view.PodRole(pod); {
		case chosen == "" || slices.Contains(names, chosen):
		case role != "":
			return fmt.Errorf("there is no container %q in the role %s: choose one of %s, or another --role", chosen, role, strings.Join(names, ", "))
		default:
			return fmt.Errorf("there is no container %q: choose one of %s", chosen, strings.Join(names, ", "))
		}
	}
	return nil
}
