package view

import (
	"fmt"
	"testing"
	"time"

	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestAccountsSumStoredDaysAndRunningJobs(t *testing.T) {
	january := noon.Truncate(24 * time.Hour)
	december := january.AddDate(0, -1, 0)
	stored := []*usage.Month{
		{Start: december, Through: january, Rows: []usage.Row{
			{Key: usage.Key{Namespace: "a", User: "u", Model: "A100 SXM4"}, GPUSeconds: []int64{1, 2, 4}},
			{Key: usage.Key{Namespace: "gone", Model: "A100-SXM4"}, GPUSeconds: []int64{0, 8}},
		}},
		{Start: january, Through: noon.Add(-time.Minute), Rows: []usage.Row{{Key: usage.Key{Namespace: "a", Model: "H100"}, GPUSeconds: []int64{1000}}}},
	}
	running := newJob("a/running", runningOn("n"))
	running.Status.StartTime, running.Status.Model = running.Status.AttemptStartTime, "H100"
	for want, q := range map[string]AccountsQuery{
		"{ a  }=1487 { gone  }=8 ":          {By: []string{ByNamespace}},
		"{   H100}=1480 {   A100-SXM4}=15 ": {By: []string{ByModel}},
		"{2029-12-02   }=10 ":               {By: []string{ByDay}, Since: december.AddDate(0, 0, 1), Until: december.AddDate(0, 0, 2)},
		"{  u }=7 ":                         {By: []string{ByUser}, Namespace: "a", Until: january},
	} {
		got := ""
		for _, row := range Accounts(stored, []*v1alpha1.GPUJob{running}, q, noon).Rows {
			got += fmt.Sprint(row.AccountsGroup, "=", row.GPUSeconds, " ")
		}
		if got != want {
			t.Errorf("%+v: got %q, want %q", q, got, want)
		}
	}
}
