package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

type listOptions struct {
	selection
	output                   format
	watch, active, noHeaders bool
}

func newList(s *session) *cobra.Command {
	var o listOptions
	cmd := &cobra.Command{
		Use:     "list [NAME...]",
		Aliases: []string{"ls", "get", "queue"},
		Short:   "Show the queue in order",
		Long: `Show the jobs that hold GPUs, then those that wait for room, next first, then
those that wait for something else, then the rest. A running job whose edit
waits for room is among the waiting.

GPUS is held/wanted. TIME is time holding GPUs/limit. START is when a waiting
job should start, where the time limits of the jobs before it tell. A job marked
(borrowed) runs beyond its team's guarantee, and can be reclaimed.`,
		Example: `  kubectl gpujob list -A --active
  kubectl gpujob list -l gpujob.dev/array=sweep -w`,
		ValidArgsFunction: completeJobs(s, nil),
		RunE:              s.connected(func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), s, args) }),
	}
	o.addForReading(cmd)
	o.output.addTo(cmd, append([]string{"wide"}, objectFormats...)...)
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "Then print a row for each change")
	cmd.Flags().BoolVar(&o.active, "active", false, "Leave out jobs that have ended")
	cmd.Flags().BoolVar(&o.noHeaders, "no-headers", false, "Leave out the table's first row")
	return cmd
}

func (o *listOptions) run(ctx context.Context, s *session, args []string) error {
	jobs, err := s.readJobs(ctx, &o.selection, args)
	if err != nil {
		return err
	}
	if err := o.sort(ctx, s, jobs); err != nil {
		return err
	}
	if o.active {
		jobs = slices.DeleteFunc(jobs, func(job *v1alpha1.GPUJob) bool { return job.Status.Phase.Finished() })
	}

	show, err := o.printer(s)
	if err != nil {
		return err
	}
	if len(jobs) == 0 && !o.output.forPrograms() {
		s.tell("There are %s%s.", o.none(s), map[bool]string{true: " that have not ended"}[o.active])
	}
	if err := show(jobs, false); err != nil || !o.watch {
		return err
	}
	return o.follow(ctx, s, jobs, show)
}

func (o *listOptions) sort(ctx context.Context, s *session, jobs []*v1alpha1.GPUJob) (err error) {
	cache, everyone := cluster.NewSnapshot(), jobs
	teams := view.NewTeams(cache, usage.FairShare{}, s.now())
	if len(jobs) > 1 && view.AnyWaits(jobs) {
		if o.selector != "" { // Jobs that are left out still count for their team and user.
			if everyone, err = s.listJobs(ctx, o.scope(s), ""); err != nil {
				return err
			}
		}
		addAll(cache, everyone)
		teams, err = s.readQueueOrder(ctx, cache)
	}
	teams.SortQueue(jobs)
	return err
}

type showJobs func(jobs []*v1alpha1.GPUJob, deleted bool) error

func (o *listOptions) printer(s *session) (showJobs, error) {
	if !o.output.forPrograms() {
		table, headed := s.table(), o.noHeaders
		return func(jobs []*v1alpha1.GPUJob, deleted bool) error {
			for _, job := range jobs {
				if !headed {
					table.Add(o.header()...)
					headed = true
				}
				table.Add(o.row(job, deleted, s.now())...)
			}
			s.write(s.Out, table.Flush())
			return s.writeError()
		}, nil
	}

	printer, err := o.output.printer()
	return func(jobs []*v1alpha1.GPUJob, _ bool) error {
		if !o.watch && len(o.names) != 1 {
			list, err := asList(jobs)
			if err != nil {
				return err
			}
			return s.printObject(printer, list)
		}
		for _, job := range jobs {
			if err := s.printObject(printer, withKind(job)); err != nil {
				return err
			}
		}
		return s.writeError()
	}, err
}

// follow shows each change that a reader could see.
func (o *listOptions) follow(ctx context.Context, s *session, jobs []*v1alpha1.GPUJob, show showJobs) error {
	look := func(job *v1alpha1.GPUJob) string {
		if o.output.forPrograms() {
			return job.ResourceVersion
		}
		return fmt.Sprint(o.row(job, false, job.CreationTimestamp.Time))
	}
	shown := map[types.UID]string{}
	for _, job := range jobs {
		shown[job.UID] = look(job)
	}
	f, err := s.jobFeed(ctx, &o.selection)
	for err == nil {
		var event watch.Event
		if event, err = f.next(ctx); err != nil {
			break
		}
		job, ok := event.Object.(*v1alpha1.GPUJob)
		if !ok || (len(o.names) > 0 && !slices.Contains(o.names, job.Name)) {
			continue
		}
		last, known := shown[job.UID]
		deleted := event.Type == watch.Deleted
		if (!deleted && last == look(job)) || (!known && o.active && job.Status.Phase.Finished()) {
			continue
		}
		if shown[job.UID] = look(job); deleted {
			delete(shown, job.UID)
		}
		err = show([]*v1alpha1.GPUJob{job}, deleted)
	}
	return err
}

func (o *listOptions) header() []display.Cell {
	names := []string{"NAME", "STATE", "GPUS", "TIME", "START", "RESTARTS", "NODES/REASON"}
	if o.allNamespaces {
		names = slices.Insert(names, 0, "NAMESPACE")
	}
	if o.output.wide() {
		names = append(names, "DEVICES", "PRIORITY", "AGE", "USER", "MESSAGE")
	}
	return display.Cells(names...)
}

func (o *listOptions) row(job *v1alpha1.GPUJob, deleted bool, now time.Time) []display.Cell {
	r := view.RowOf(job, now)
	used := display.Duration(r.HeldTime)
	if r.TimeLimit > 0 {
		used += "/" + display.Duration(r.TimeLimit)
	}
	if r.Borrowed {
		r.NodesOrReason += " (borrowed)"
	}
	row := display.Cells(r.Name, "", fmt.Sprintf("%d/%d", r.HeldGPUs, r.WantedGPUs), used,
		cmp.Or(r.Start, "-"), strconv.Itoa(int(r.Restarts)), cmp.Or(r.NodesOrReason, "-"))
	if row[1] = stateCell(r.State); deleted {
		row[1] = display.Cell{Text: "Deleted", Colour: display.Faint}
	}
	if o.allNamespaces {
		row = slices.Insert(row, 0, display.Cell{Text: r.Namespace})
	}
	if o.output.wide() {
		row = append(row, display.Cells(cmp.Or(r.Devices, "-"), strconv.Itoa(int(r.Priority)), display.Duration(r.Age), cmp.Or(r.User, "-"), r.Message)...)
	}
	return row
}
