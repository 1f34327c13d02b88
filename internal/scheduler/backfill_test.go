package scheduler

import (
	"testing"
	"time"
)

func TestAnEstimateNeverDelaysAStartThatRestsOnLimits(t *testing.T) {
	for _, declared := range []time.Duration{0, 2 * time.Hour} {
		w := newWorld(t, boxes(2)...)
		w.run("sweep", 1)
		w.wait(time.Second)
		w.end("sweep")
		w.run("running", 4, limit(declared))
		w.wait(time.Hour)
		w.submit("large", 8, workers(2))
		w.submit("honest", 1, limit(3*time.Hour))
		w.submit("silent", 1)
		if declared > 0 {
			w.wantStarted()
		} else {
			w.wantStarted("honest", "silent")
		}
	}
}

func TestDeclaringALimitNeverKeepsAJobFromStarting(t *testing.T) {
	t.Parallel()
	var compared uint64
	for seed := range 2 * *propertySeeds {
		var started [2]bool
		for i := range started {
			c := newChaos(t, seed)
			for range 10 + seed%50 {
				c.change()
				c.pass()
			}
			j := c.randomJob("probe", "red")
			j.Limit = time.Duration(i) * oneOf(c, time.Minute, time.Hour, 1000*time.Hour)
			c.enqueue(j)
			c.pass()
			started[i] = c.HasGrant("probe")
		}
		if started[0] {
			if compared++; !started[1] {
				t.Errorf("seed %d: the job starts only if it has no limit", seed)
			}
		}
	}
	if compared < *propertySeeds/4 {
		t.Errorf("only %d jobs started", compared)
	}
}

func TestAJobThatOutlivesTheLimitThatLetItInIsEvictedOnlyIfInTheWay(t *testing.T) {
	w := newWorld(t, boxes(2)...)
	w.run("running", 4, on("n0000"), limit(time.Hour))
	w.submit("large", 8, on("n0000"))
	w.submit("sneak", 2, on("n0000"), limit(8*time.Second))
	w.submit("elsewhere", 2, on("n0001"), limit(8*time.Second))
	w.wantStarted("sneak", "elsewhere")
	w.extend("sneak", 720*time.Hour)
	w.extend("elsewhere", 720*time.Hour)
	w.wait(time.Minute)
	w.wantStarted()
	w.wantVictims()
	if got := w.wantWait("large", ReasonInsufficientGPUs).EstimatedStart; !got.Equal(epoch.Add(time.Hour)) {
		t.Errorf("the large job's estimate is %v", got)
	}
	if got := w.Diagnose("large", w.now).GivesWay; len(got) != 1 || got[0] != "sneak" {
		t.Errorf("%v are said to give way", got)
	}
	w.end("running")
	w.wantStarted()
	w.wantVictims("sneak")
}

func TestAnEditDoesNotShedTheLimitThatLetAJobIn(t *testing.T) {
	for name, raised := range map[string]bool{"raised with the edit": true, "raised after it": false} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, boxes(1)...)
			w.run("running", 4, limit(time.Hour))
			w.submit("large", 8)
			w.submit("sneak", 2, limit(8*time.Second))
			w.wantStarted("sneak")
			w.wait(3 * time.Second)
			left := 5 * time.Second
			if raised {
				left = 720 * time.Hour
				w.extend("sneak", left)
			}
			w.submit("sneak", 2, limit(left))
			if w.pass(); w.Grant("sneak").BackfillLimit != 5*time.Second {
				t.Errorf("the new attempt's grant is %+v", w.Grant("sneak"))
			}
		})
	}
}
