package main

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
)

// target is a bound on a figure, or on its ratio to what it is compared with.
type target struct {
	bound          float64
	ratio, atLeast bool
}

func atMost(bound float64) *target       { return &target{bound: bound} }
func atMostTimes(bound float64) *target  { return &target{bound: bound, ratio: true} }
func atLeastTimes(bound float64) *target { return &target{bound: bound, ratio: true, atLeast: true} }

func (t *target) String() string {
	text := fmt.Sprintf("at most %.3g", t.bound)
	if t.atLeast {
		text = fmt.Sprintf("at least %.3g", t.bound)
	}
	if t.ratio {
		text += " times"
	}
	return text
}

// The columns of a figure.
const (
	ours = iota
	reference
)

// figure is one row: its values by run and column.
type figure struct {
	name   string
	target *target
	runs   map[int]map[int]float64
}

// report is a table of figures.
type report struct {
	figures []*figure
}

// table compares gpujob on each kind of node with its peer.
type table struct{ exclusive, counted report }

func (t *table) of(s system) *report {
	if s.picksDevices() {
		return &t.exclusive
	}
	return &t.counted
}

func (t *table) print(out io.Writer) {
	t.counted.print(out, "On counted nodes, against plain Job")
	t.exclusive.print(out, "On exclusive nodes, against Job + DRA")
}

// add records one value. The target may be nil.
func (r *report) add(name string, t *target, run, column int, value float64) {
	at := slices.IndexFunc(r.figures, func(f *figure) bool { return f.name == name })
	if at < 0 {
		at = len(r.figures)
		r.figures = append(r.figures, &figure{name: name, target: t, runs: map[int]map[int]float64{}})
	}
	f := r.figures[at]
	if f.runs[run] == nil {
		f.runs[run] = map[int]float64{}
	}
	f.runs[run][column] = value
}

// record adds a value of the setup's system and run, and shows it at once.
func (s setup) record(r *report, name string, goal *target, value float64) {
	progress("%s: %s: %s", s, name, number(value))
	r.add(name, goal, s.run, s.system.column(), value)
}

// compare adds gpujob's value together with what it is measured against.
func (s setup) compare(r *report, name string, goal *target, value, against float64) {
	progress("%s: %s: %s against %s", s, name, number(value), number(against))
	r.add(name, goal, s.run, ours, value)
	r.add(name, goal, s.run, reference, against)
}

func (f *figure) column(column int) (values []float64) {
	for _, run := range slices.Sorted(maps.Keys(f.runs)) {
		if value, ok := f.runs[run][column]; ok {
			values = append(values, value)
		}
	}
	return values
}

// ratios only ever divides two values of the same run.
func (f *figure) ratios() (ratios []float64) {
	for _, run := range slices.Sorted(maps.Keys(f.runs)) {
		value, measured := f.runs[run][ours]
		if against, compared := f.runs[run][reference]; measured && compared {
			ratios = append(ratios, value/against)
		}
	}
	return ratios
}

// verdict says met only if every run met the target.
func (f *figure) verdict() string {
	values := f.column(ours)
	if f.target.ratio {
		values = f.ratios()
	}
	missed := 0
	for _, value := range values {
		met := value <= f.target.bound
		if f.target.atLeast {
			met = value >= f.target.bound
		}
		if !met {
			missed++
		}
	}
	switch {
	case len(values) == 0:
		return "not judged"
	case missed == 0 && len(values) == 1:
		return "met"
	case missed == 0:
		return fmt.Sprintf("met in all %d runs", len(values))
	case len(values) == 1:
		return "MISSED"
	}
	return fmt.Sprintf("MISSED in %d of %d runs", missed, len(values))
}

func (r *report) print(out io.Writer, title string) {
	if len(r.figures) == 0 {
		return
	}
	columns := []string{"gpujob", "against"}
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(w, "%s\t%s\tratio\ttarget\t\n", title, strings.Join(columns, "\t"))
	for _, f := range r.figures {
		cells := []string{"  " + f.name}
		for column := range columns {
			cells = append(cells, numbers(f.column(column)))
		}
		cells = append(cells, numbers(f.ratios()), "", "")
		if f.target != nil {
			cells[len(cells)-2], cells[len(cells)-1] = f.target.String(), f.verdict()
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush()
	_, _ = fmt.Fprintln(out)
	for line := range strings.Lines(table.String()) {
		_, _ = fmt.Fprintln(out, strings.TrimRight(line, " \n"))
	}
}

// numbers shows the value of each run.
func numbers(values []float64) string {
	if len(values) == 0 {
		return "-"
	}
	texts := make([]string, len(values))
	for n, value := range values {
		texts[n] = number(value)
	}
	return strings.Join(texts, " / ")
}

func number(value float64) string {
	if math.Abs(value) >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// percentile is the smallest value that at least this percentage of the values do not exceed.
func percentile(values []float64, percent int) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[(len(sorted)*percent+99)/100-1]
}
