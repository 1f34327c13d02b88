package cli

import (
	"github.com/spf13/cobra"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func newCancel(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel (NAME... | -l SELECTOR | --all)",
		Short: "End jobs for good and keep their logs",
		Long: `End jobs for good. They stay in list, why, logs and usage until you remove them
with 'kubectl gpujob delete NAME'.`,
		Example:           `  kubectl gpujob cancel sweep --state queued`,
		ValidArgsFunction: completeJobs(s, notEnded),
	}
	c := &change{endedIsFine: true, plan: func(job *v1alpha1.GPUJob) (map[string]any, string) {
		if job.Spec.Cancel {
			return nil, "was already cancelled"
		}
		return map[string]any{"cancel": true}, "cancelled"
	}}
	c.addTo(cmd, s)
	return cmd
}
