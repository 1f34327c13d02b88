package main

import (
	"strings"
	"testing"

	"github.com/gpujob/gpujob/test/localcluster"
)

func TestTargetIsMetOnlyIfEveryRunMeetsIt(t *testing.T) {
	for _, c := range []struct {
		name          string
		target        *target
		ours, against []float64
		want          string
	}{
		{"on the bound", atMost(11), []float64{11}, nil, "met"},
		{"just over", atMost(11), []float64{11.001}, nil, "MISSED"},
		{"a ratio pairs values of one run", atLeastTimes(1.5), []float64{30, 90}, []float64{20, 60}, "met in all 2 runs"},
		{"one bad run", atLeastTimes(1.5), []float64{90, 29, 90}, []float64{20, 20, 20}, "MISSED in 1 of 3 runs"},
		{"no peer", atMostTimes(0.5), []float64{1}, nil, "not judged"},
		{"nothing over nothing", atMostTimes(0.5), []float64{0}, []float64{0}, "MISSED"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := &report{}
			for column, values := range map[int][]float64{ours: c.ours, reference: c.against} {
				for run, value := range values {
					r.add("figure", c.target, run, column, value)
				}
			}
			var out strings.Builder
			if r.print(&out, "title"); !strings.HasSuffix(out.String(), "  "+c.want+"\n") {
				t.Errorf("want %q in:%s", c.want, out.String())
			}
		})
	}
}

func TestPercentileIsTheNearestRank(t *testing.T) {
	for _, c := range []struct {
		count, percent int
		want           float64
	}{{1, 99, 1}, {10, 99, 10}, {100, 99, 99}, {480, 99, 476}, {480, 100, 480}} {
		var descending []float64
		for n := c.count; n > 0; n-- {
			descending = append(descending, float64(n))
		}
		if got := percentile(descending, c.percent); got != c.want {
			t.Errorf("percentile %d of 1 to %d is %v, want %v", c.percent, c.count, got, c.want)
		}
	}
}

func TestWritesCountForEveryoneButTheSubmitterAndTheKubelet(t *testing.T) {
	const controller = "system:serviceaccount:gpujob-system:gpujob-controller"
	for _, c := range []struct {
		user, namespace, resource string
		code, want                int
	}{
		{controller, namespace, "events", 201, 1},
		{controller, namespace, "gpujobs", 409, 1},
		{"system:kube-controller-manager", namespace, "resourceclaims", 200, 1},
		{"system:kube-scheduler", namespace, "pods", 201, 1},
		{controller, localcluster.SystemNamespace, "configmaps", 200, 1},
		{"system:kube-controller-manager", "default", "events", 201, 0},
		{controller, localcluster.SystemNamespace, "leases", 200, 0},
		{"admin", namespace, "jobs", 201, 0},
		{localcluster.KubeletUser, namespace, "pods", 200, 0},
	} {
		var w localcluster.Write
		w.User.Username, w.ObjectRef.Namespace, w.ObjectRef.Resource, w.ResponseStatus.Code = c.user, c.namespace, c.resource, c.code
		if all := tallyWrites([]localcluster.Write{w}); all.counted() != c.want || len(all) != 1 {
			t.Errorf("%+v was tallied as %v", c, all)
		}
	}
}
