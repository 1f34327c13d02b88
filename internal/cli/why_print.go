package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// mostRows keeps the advice on the screen in a large cluster; -o wide lifts it.
const mostRows = 10

func (s *session) printWhy(job *v1alpha1.GPUJob, r *view.WhyReport, wide bool) {
	now, colour := s.now(), coloured(s.Out)
	section := func(title string, rows [][]string) {
		if len(rows) == 0 {
			return
		}
		table := &display.Table{Indent: "  "}
		for i, row := range rows {
			if i > mostRows && !wide {
				s.note("%d more rows of %q show with -o wide", len(rows)-i, title)
				break
			}
			table.Add(display.Cells(row...)...)
		}
		if title != "" {
			title = display.Cell{Text: title + ":", Colour: display.Bold}.Render(colour) + "\n"
		}
		s.write(s.Out, "\n"+title+table.Flush())
	}
	if a := r.Array; a != nil {
		s.say("%s: %s", a.Name, a.Summary)
		section("Did not succeed", rowsOf(a.Failed, func(m view.FailedMember) []string { return []string{m.Name, m.Reason, m.Message} }))
		s.say("")
	}
	s.write(s.Out, display.Line(job.Name)+": "+stateCell(r.State).Render(colour)+display.Line(strings.TrimPrefix(view.Summary(job), r.State))+"\n")
	section("", factRows(job, r, now, wide))
	section("Roles", roleRows(r.Roles))
	section("Starts after", rowsOf(r.After, func(j view.Dependency) []string { return []string{j.Name, j.State} }))
	section("Not started", rowsOf(r.Workers, func(w view.WorkerProblem) []string {
		return []string{view.WorkerName(w.Role, w.Rank), w.Node, w.Problem}
	}))
	section("Nodes", nodeRows(r.Nodes, r.NodesForRole, wide))
	section("In the way", blockingRows(r.InTheWay, now))

	history := slices.DeleteFunc(slices.Clone(r.History), func(a v1alpha1.AttemptRecord) bool { return a.Reason == v1alpha1.ReasonCompleted })
	if len(history) > 1 || (len(history) == 1 && history[0].Message != r.Message) { // or the first line has said it
		section("Attempts that ended", rowsOf(history, func(a v1alpha1.AttemptRecord) []string { return attemptRow(a, now) }))
	}
	for _, a := range slices.Backward(history) {
		if strings.TrimSpace(a.Output) != "" {
			title := display.Cell{Text: fmt.Sprintf("End of the output of attempt %d:", a.Attempt), Colour: display.Bold}
			s.write(s.Out, "\n"+title.Render(colour)+"\n"+display.Indent("  | ", a.Output)+"\n")
			break
		}
	}
	line := func(text string) []string { return []string{text} }
	section("Warnings", rowsOf(r.Warnings, line))
	section("What would help", rowsOf(r.Advice, line))
}

func rowsOf[T any](items []T, row func(T) []string) (rows [][]string) {
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return rows
}

func factRows(job *v1alpha1.GPUJob, r *view.WhyReport, now time.Time, wide bool) (rows [][]string) {
	add := func(name, value string) {
		if value != "" {
			rows = append(rows, []string{name, value})
		}
	}
	add("Reason", r.Reason)
	add("Asks for", r.Wants)
	add("Runs with", r.RunsWith)
	if !strings.Contains(r.Message, r.EditWaits) {
		add("Edit waits", r.EditWaits)
	}
	row := view.RowOf(job, now)
	add("Submitted", strings.TrimSuffix(display.Duration(row.Age)+" ago by "+r.User, " by "))
	add("Team's guarantee", describeGuarantee(r, now))
	used := display.Duration(row.HeldTime)
	if row.TimeLimit > 0 {
		add("Time used", used+" of "+display.Duration(row.TimeLimit))
	} else if job.Status.Attempt > 0 {
		add("Time used", used)
	}
	if job.Status.Priority != 0 {
		add("Priority", fmt.Sprint(job.Status.Priority))
	}
	if job.Spec.BackoffLimit > 0 {
		failures := job.Status.Failures
		if last := view.AttemptRecord(job, job.Status.Attempt); last != nil && last.Reason == v1alpha1.ReasonFatalExitCode {
			failures-- // No retry follows it.
		}
		add("Retries used", fmt.Sprintf("%d of %d", min(failures, job.Spec.BackoffLimit), job.Spec.BackoffLimit))
	}
	if timeout := job.Spec.StallTimeoutSeconds; timeout != nil {
		add("Stall timeout", display.Duration(seconds(*timeout)))
	}
	if r.Ahead != nil {
		add("Place in queue", strconv.Itoa(*r.Ahead+1))
	}
	add("Behind", describeBehind(r.Behind))
	if wide {
		add("Reserved nodes", strings.Join(r.ReservedNodes, ", "))
	} else {
		add("Reserved nodes", display.Some(r.ReservedNodes, mostRows))
	}
	add("Should start", row.Start)
	return rows
}

func describeGuarantee(r *view.WhyReport, now time.Time) string {
	switch from := r.ReclaimableTime; {
	case from != nil && from.Sub(now) >= time.Second:
		return "this job borrows beyond it, and can be reclaimed in " + display.Duration(from.Sub(now))
	case from != nil:
		return "this job borrows beyond it, and can be reclaimed now"
	case r.FitsGuarantee == nil:
		return ""
	case *r.FitsGuarantee:
		return "enough is left for this job"
	}
	return "too little is left, so this job would borrow"
}

func describeBehind(b view.Behind) string {
	var parts []string
	add := func(jobs int, what string) {
		if jobs > 0 {
			parts = append(parts, display.Count(jobs, "job")+" "+what)
		}
	}
	add(b.Guaranteed, "within a guarantee")
	add(b.OtherTeams, "of teams that have used less of their share lately")
	add(b.Teammates, "of teammates who have used less lately")
	return strings.Join(parts, "; ")
}

func roleRows(roles []view.Role) [][]string {
	if len(roles) == 0 {
		return nil
	}
	return append([][]string{{"ROLE", "RANKS", "RUNNING", "GPUS EACH", "MODEL", "NODES"}}, rowsOf(roles, func(r view.Role) []string {
		running := fmt.Sprintf("%d/%d", r.Running, r.Workers)
		if r.Succeeded > 0 {
			running += fmt.Sprintf(" (%d succeeded)", r.Succeeded)
		}
		return []string{r.Name, r.Ranks(), running, fmt.Sprint(r.GPUs), cmp.Or(r.Model, "-"), cmp.Or(display.Some(r.Nodes, 3), "-")}
	})...)
}

// nodeRows puts nodes with the same lack on one row, those nearest to fitting first.
func nodeRows(nodes []view.NodeFit, role string, apart bool) [][]string {
	if len(nodes) == 0 {
		return nil
	}
	type group struct {
		view.NodeFit
		names []string
	}
	var groups []*group
	byLack := map[view.NodeFit]*group{}
	for _, n := range nodes {
		key := view.NodeFit{Workers: n.Workers, Lacks: n.Lacks}
		if apart {
			key.Name = n.Name
		}
		if byLack[key] == nil {
			byLack[key] = &group{NodeFit: key}
			groups = append(groups, byLack[key])
		}
		g := byLack[key]
		g.names, g.Free, g.Total = append(g.names, n.Name), g.Free+n.Free, g.Total+n.Total
	}
	// Free GPUs bring a node nearer only if room is all that it lacks.
	nearness := func(g *group) int {
		if !strings.HasSuffix(g.Lacks, " free") && !strings.Contains(g.Lacks, " free, ") {
			return -1
		}
		return g.Free / len(g.names)
	}
	slices.SortStableFunc(groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(b.Workers, a.Workers), cmp.Compare(nearness(b), nearness(a)))
	})
	heading := "EACH, FOR THIS JOB"
	if role != "" {
		heading = "EACH, FOR THE ROLE " + role
	}
	return append([][]string{{"NODE", "FREE", heading}}, rowsOf(groups, func(g *group) []string {
		return []string{display.Some(g.names, 3), fmt.Sprintf("%d/%d", g.Free, g.Total), cmp.Or(g.Lacks, "has room for "+display.Count(g.Workers, "worker"))}
	})...)
}

func blockingRows(jobs []view.BlockingJob, now time.Time) [][]string {
	if len(jobs) == 0 {
		return nil
	}
	return append([][]string{{"JOB", "STATE", "GPUS", "NODES", "PRIORITY", "ENDS"}}, rowsOf(jobs, func(o view.BlockingJob) []string {
		priority, ends := "-", "-"
		if o.Priority != nil {
			priority = fmt.Sprint(*o.Priority)
		}
		if o.EndsBy != nil {
			ends = "within " + display.Duration(o.EndsBy.Sub(now))
		} else if o.Priority != nil && o.Nodes != "" {
			ends = "no time limit"
		}
		return []string{o.Name, cmp.Or(o.State, "-"), strconv.Itoa(o.GPUs), cmp.Or(o.Nodes, "-"), priority, ends}
	})...)
}

func attemptRow(a v1alpha1.AttemptRecord, now time.Time) []string {
	when := ""
	if end := cmp.Or(a.EndTime, a.StopTime); end != nil {
		if when = display.Duration(now.Sub(end.Time)) + " ago"; a.StartTime != nil {
			when += ", after " + display.Duration(end.Sub(a.StartTime.Time))
		}
	}
	return []string{strconv.Itoa(int(a.Attempt)), a.Reason, when, a.Message}
}
