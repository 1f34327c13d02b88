package cli

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/view"
)

func newUsage(s *session) *cobra.Command {
	var (
		sel    selection
		output format
	)
	cmd := &cobra.Command{
		Use:   "usage [NAME...]",
		Short: "Show GPU-hours by job and namespace",
		Long: `Show the GPU-hours of jobs, running attempts included, largest first. A job
that has been deleted no longer counts; the controller's metric
gpujob_gpu_seconds_total is the lasting record.`,
		ValidArgsFunction: completeJobs(s, nil),
		RunE: s.connected(func(cmd *cobra.Command, args []string) error {
			jobs, err := s.readJobs(cmd.Context(), &sel, args)
			switch {
			case err != nil:
				return err
			case output.forPrograms():
				return s.printReport(output, view.Usage(jobs, s.now()))
			case len(jobs) == 0:
				s.tell("There are %s.", sel.none(s))
			default:
				s.printUsage(view.Usage(jobs, s.now()))
			}
			return nil
		}),
	}
	sel.addForReading(cmd)
	output.addTo(cmd, "json", "yaml", "wide")
	return cmd
}

func (s *session) printUsage(report view.UsageReport) {
	hours := func(h float64) string {
		if h > 0 && math.Round(h*100) == 0 {
			return "<0.01"
		}
		return fmt.Sprintf("%.2f", h)
	}
	jobs, namespaces := s.table(), s.table()
	jobs.Add(display.Cells("NAMESPACE", "NAME", "STATE", "GPUS", "TIME", "GPU-HOURS")...)
	for _, job := range report.Jobs {
		jobs.Add(display.Cells(job.Namespace, job.Name, job.State, fmt.Sprint(job.GPUs),
			display.Duration(time.Duration(job.HeldSeconds)*time.Second), hours(job.GPUHours))...)
	}
	namespaces.Add(display.Cells("NAMESPACE", "JOBS", "GPUS HELD", "GPU-HOURS")...)
	var held int32
	for _, sum := range report.Namespaces {
		held += sum.GPUsHeld
		namespaces.Add(display.Cells(sum.Namespace, strconv.Itoa(sum.Jobs), fmt.Sprint(sum.GPUsHeld), hours(sum.GPUHours))...)
	}
	if len(report.Namespaces) > 1 {
		namespaces.Add(display.Cells("(all)", strconv.Itoa(len(report.Jobs)), fmt.Sprint(held), hours(report.GPUHours))...)
	}
	s.write(s.Out, jobs.Flush()+"\n"+namespaces.Flush())
}
