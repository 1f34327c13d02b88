package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/array"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// completeFrom offers the names that list returns. A shell must not hang on a
// cluster that is away, and has no place for an error.
func completeFrom(s *session, list func(context.Context) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if s.connect() != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, stop := context.WithTimeout(cmd.Context(), 5*time.Second)
		defer stop()
		names, err := list(ctx)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return slices.DeleteFunc(names, func(name string) bool {
			return !strings.HasPrefix(name, typed) || slices.Contains(args, name)
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

// completeJobs offers the namespace's jobs that keep accepts, or all if it is nil, and their arrays.
func completeJobs(s *session, keep func(*v1alpha1.GPUJob) bool) cobra.CompletionFunc {
	return completeFrom(s, func(ctx context.Context) (names []string, err error) {
		jobs, err := s.listJobs(ctx, s.namespace, "")
		for _, job := range jobs {
			if keep == nil || keep(job) {
				names = append(names, job.Name, array.NameOf(job))
			}
		}
		return nonEmpty(unique(names)), err
	})
}

// completeRoles offers the roles of the job or array that has been typed.
func completeRoles(s *session) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		return completeFrom(s, func(ctx context.Context) ([]string, error) {
			if len(args) == 0 {
				return nil, nil
			}
			jobs, _, err := s.findJobs(ctx, jobName(args[0]))
			if err != nil {
				return nil, err
			}
			return roleNames(knownRoles(jobs[0])), nil
		})(cmd, nil, typed)
	}
}

func completeNodes(s *session) cobra.CompletionFunc {
	return completeFrom(s, func(ctx context.Context) (names []string, err error) {
		nodes, err := s.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelEnabled + "=true"})
		if err != nil {
			return nil, err
		}
		for _, node := range nodes.Items {
			names = append(names, node.Name)
		}
		return names, nil
	})
}

func completeGlobalFlags(s *session, root *cobra.Command) {
	completeFlag(root, "namespace", completeFrom(s, func(ctx context.Context) (names []string, err error) {
		namespaces, err := s.kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for _, namespace := range namespaces.Items {
			names = append(names, namespace.Name)
		}
		return names, nil
	}))
	completeFlag(root, "context", completeFrom(s, func(context.Context) ([]string, error) {
		config, err := s.flags.ToRawKubeConfigLoader().RawConfig()
		return slices.Sorted(maps.Keys(config.Contexts)), err
	}))
}

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // the flag's name is misspelt in this package
	}
}
