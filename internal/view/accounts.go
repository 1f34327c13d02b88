package view

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// What the accounts can be summed by.
const (
	ByNamespace = "namespace"
	ByUser      = "user"
	ByModel     = "model"
	ByDay       = "day"
)

// AccountsQuery selects whole days in UTC, from Since up to but not including Until. Either may be zero.
type AccountsQuery struct {
	Since, Until time.Time
	// Namespace is empty for all.
	Namespace string
	By        []string
}

// AccountsReport is in order of days, if it is by them, and has the largest use first.
type AccountsReport struct {
	Since    string        `json:"since,omitempty"`
	Until    string        `json:"until,omitempty"`
	By       []string      `json:"by"`
	Rows     []AccountsRow `json:"rows"`
	GPUHours float64       `json:"gpuHours"`
	// StoredThrough is zero if nothing is stored yet. Later use of a job that has been deleted shows after the next write.
	StoredThrough time.Time `json:"storedThrough,omitzero"`
}

// AccountsRow has only the names that the report is by. User and Model are also empty where they are not known.
type AccountsRow struct {
	AccountsGroup
	GPUHours   float64 `json:"gpuHours"`
	GPUSeconds int64   `json:"gpuSeconds"`
}

type AccountsGroup struct {
	Day       string `json:"day,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	User      string `json:"user,omitempty"`
	Model     string `json:"model,omitempty"`
}

// Field returns the name of one of the kinds that a report can be by.
func (g *AccountsGroup) Field(by string) *string {
	switch by {
	case ByDay:
		return &g.Day
	case ByNamespace:
		return &g.Namespace
	case ByUser:
		return &g.User
	case ByModel:
		return &g.Model
	}
	return nil
}

// Accounts sums the stored months, and what the jobs have used since. The jobs must have been read after the months.
func Accounts(stored []*usage.Month, jobs []*v1alpha1.GPUJob, q AccountsQuery, now time.Time) AccountsReport {
	meter := usage.NewMeter(stored)
	for _, job := range jobs {
		if !podset.Deleting(job) {
			meter.Observe(job, now)
		}
	}
	months := map[time.Time]*usage.Month{}
	for _, month := range slices.Concat(stored, meter.Months(now)) {
		months[month.Start] = month
	}
	sums, spellings := map[AccountsGroup]int64{}, spellingsOf(months)
	for _, month := range months {
		for _, row := range month.Rows {
			row.Model = spellings[withoutHyphens(row.Model)]
			q.add(sums, month.Start, row)
		}
	}

	report := AccountsReport{Since: dayOf(q.Since), Until: dayOf(q.Until), By: q.By, Rows: []AccountsRow{}}
	if len(stored) > 0 {
		report.StoredThrough = stored[len(stored)-1].Through
	}
	var total int64
	for _, group := range slices.SortedFunc(maps.Keys(sums), func(a, b AccountsGroup) int {
		return cmp.Or(cmp.Compare(a.Day, b.Day), cmp.Compare(sums[b], sums[a]), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.User, b.User), cmp.Compare(a.Model, b.Model))
	}) {
		if seconds := sums[group]; seconds > 0 {
			report.Rows, total = append(report.Rows, AccountsRow{group, float64(seconds) / time.Hour.Seconds(), seconds}), total+seconds
		}
	}
	report.GPUHours = float64(total) / time.Hour.Seconds()
	return report
}

// spellingsOf picks one name for each model. A counted node's label cannot tell a hyphen from a space, and the agent can.
func spellingsOf(months map[time.Time]*usage.Month) map[string]string {
	spellings := map[string]string{}
	for _, month := range months {
		for _, row := range month.Rows {
			spellings[withoutHyphens(row.Model)] = max(spellings[withoutHyphens(row.Model)], row.Model) // A hyphen sorts after a space.
		}
	}
	return spellings
}

func withoutHyphens(model string) string { return strings.ReplaceAll(model, "-", " ") }

func (q AccountsQuery) add(sums map[AccountsGroup]int64, month time.Time, row usage.Row) {
	if q.Namespace != "" && row.Namespace != q.Namespace {
		return
	}
	for i, seconds := range row.GPUSeconds {
		day := month.AddDate(0, 0, i)
		if seconds == 0 || day.Before(q.Since) || !q.Until.IsZero() && !day.Before(q.Until) {
			continue
		}
		all, group := AccountsGroup{dayOf(day), row.Namespace, row.User, row.Model}, AccountsGroup{}
		for _, by := range q.By {
			*group.Field(by) = *all.Field(by)
		}
		sums[group] += seconds
	}
}

func dayOf(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.DateOnly)
}
