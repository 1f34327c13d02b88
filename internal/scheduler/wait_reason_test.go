package scheduler

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestAJobThatNoNodeSuitsIsToldWhy(t *testing.T) {
	a := func(changes ...func(*Node)) []Node { return []Node{box("a", 8, changes...)} }
	both := []Node{box("a", 8), box("b", 8, ofA100)}
	const cluster = "; the cluster has NVIDIA A100-SXM4-40GB, NVIDIA H100 80GB HBM3"
	for _, c := range []struct {
		nodes           []Node
		options         []option
		reason, message string
	}{
		{nil, nil, ReasonNodesUnavailable, "needs 8 GPUs on one node; no node offers GPUs to gpujob"},
		{both, []option{models("A10")}, ReasonNoMatchingNode, "needs 8 A10 on one node; no GPU node matches its gpuSelector (models A10)" + cluster},
		{both, []option{on("c")}, ReasonNoMatchingNode, "no GPU node matches its nodeSelector (kubernetes.io/hostname=c)" + cluster},
		{both, []option{requiring("net", "fast")}, ReasonNoMatchingNode, "no GPU node matches its node affinity (net In [fast])" + cluster},
		{both, []option{on("b"), models("H100")}, ReasonNoMatchingNode, "none of the nodes that it may use matches its gpuSelector (models H100)"},
		{a(ofA100), []option{func(j *Job) { j.Demand[0].Selector.MinMemory = 80 << 30 }}, ReasonNoMatchingNode, "(minMemory 80Gi); the cluster has NVIDIA A100-SXM4-40GB (40Gi)"},
		{a(bridged), []option{nvlink}, ReasonNoMatchingNode, "no node that it may use has 8 that NVLink joins"},
		{a(tainted(corev1.TaintEffectNoSchedule)), nil, ReasonNoMatchingNode, "a has the taint team=x:NoSchedule, which the job does not tolerate"},
		{a(cordoned, tainted(corev1.TaintEffectNoSchedule)), nil, ReasonNodesUnavailable, "needs 8 GPUs on one node; a is cordoned"},
		{a(func(n *Node) { n.Closed = "also offers nvidia.com/gpu" }), nil, ReasonNodesUnavailable, "a also offers nvidia.com/gpu"},
		{[]Node{box("a", 8), box("b", 8, cordoned)}, []option{workers(2)}, ReasonNodesUnavailable, "needs 2 workers of 8 GPUs; b is cordoned"},
		{a(faulty(3)), nil, ReasonNodesUnavailable, "GPU 3 on a is out (XID 79)"},
		{a(), []option{requesting("memory", "1Ti")}, ReasonTooLarge, "requests 1Ti memory, more than any node with those GPUs has for it: the most is 512Gi, on a"},
	} {
		t.Run(c.message, func(t *testing.T) {
			w := newWorld(t, c.nodes...)
			w.submit("job", 8, c.options...)
			if _, ok := w.Explain("job", w.now); ok {
				t.Error("the job is explained before any pass")
			}
			w.wantStarted()
			w.wantWait("job", c.reason, c.message)
		})
	}
}

func TestAJobThatWaitsForRoomIsToldWhatIsShort(t *testing.T) {
	for _, c := range []struct {
		gpus            int
		options         []option
		reason, message string
	}{
		{8, []option{models("H100")}, ReasonFragmented, "needs 8 H100 on one node; enough are free in total, but on no single node: the most free is 5, on b"},
		{8, []option{on("b")}, ReasonInsufficientGPUs, "needs 8 GPUs on one node; the most free is 5, on b"},
		{8, []option{workers(2)}, ReasonInsufficientGPUs, "there is room for 0 of the 2, and only 8 of 16 GPUs are free"},
		{4, []option{workers(2)}, ReasonFragmented, "there is room for 1 of the 2, and enough GPUs are free in total"},
		{4, []option{cpus(32)}, ReasonInsufficientResources, "b has the GPUs free but only 4 of the 32 cpu that a worker requests"},
		{6, nil, ReasonFragmented, "on b; c is cordoned"},
	} {
		t.Run(c.message, func(t *testing.T) {
			w := newWorld(t, box("a", 8), box("b", 8), box("c", 8, cordoned))
			w.run("one", 5, on("a"))
			w.run("two", 3, on("b"), cpus(60))
			w.submit("job", c.gpus, c.options...)
			w.wantStarted()
			w.wantWait("job", c.reason, c.message)
		})
	}
}

func TestAJobWithAReservationIsNamedOnlyInItsOwnNamespace(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.run("running", 4)
	w.submit("secret", 8)
	w.wantStarted()
	w.submit("colleague", 1)
	w.submit("stranger", 1, in("elsewhere"))
	w.wantStarted()
	w.wantWait("colleague", ReasonReserved, "held for job secret")
	if wait := w.wantWait("stranger", ReasonReserved, "a job of another namespace"); strings.Contains(wait.Message, "secret") {
		t.Error(wait.Message)
	}
}

func TestDeclaredLimitsGiveEstimates(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8))
	w.run("endless", 8)
	w.run("running", 8, limit(4*time.Hour))
	w.submit("first", 8, limit(time.Hour))
	w.submit("second", 8)
	w.submit("third", 8)
	w.wantStarted()
	check := func(id JobID, want time.Time) {
		t.Helper()
		if wait, _ := w.Explain(id, w.now); !wait.EstimatedStart.Equal(want) {
			t.Errorf("%s is to start at %v, want %v", id, wait.EstimatedStart, want)
		}
	}
	check("first", epoch.Add(4*time.Hour))
	check("second", epoch.Add(5*time.Hour))
	check("third", time.Time{})

	moveDeadline := func(by time.Duration) []JobID {
		r := w.runs["running"]
		r.Deadline = r.Deadline.Add(by)
		w.setRun(r)
		return w.pass()
	}
	if notified := moveDeadline(time.Minute); len(notified) > 0 {
		t.Errorf("a minute in four hours notifies %v", notified)
	}
	moveDeadline(time.Hour)
	check("first", epoch.Add(5*time.Hour+time.Minute))
}

func TestAddingANodeUnderAThousandJobsNotifiesAHandful(t *testing.T) {
	for name, options := range map[string]func(i int) []option{
		"alike": func(int) []option { return nil },
		"all different": func(i int) []option {
			return []option{requesting("memory", fmt.Sprint(i+1, "Mi")), in(fmt.Sprint("team", i%50))}
		},
		"too large":     func(int) []option { return []option{workers(100)} },
		"no such model": func(int) []option { return []option{models("B200")} },
		"over quota":    func(int) []option { return []option{in("poor")} },
		"with limits":   func(int) []option { return []option{limit(time.Hour)} },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, boxes(2)...)
			w.setQuota("poor", gpuLimit(8))
			for i := range 1000 {
				w.submit(numbered("j", i), 8, options(i)...)
			}
			w.step()
			w.step()
			before := map[JobID]Wait{}
			for id := range w.waiting {
				before[id], _ = w.Explain(id, w.now)
			}
			w.setNode(box("new", 8, cordoned))
			notified := len(w.pass())
			w.setNode(box("new", 8))
			notified += len(w.pass())
			changed := 0
			for id := range w.waiting {
				if wait, _ := w.Explain(id, w.now); !wait.equal(before[id]) {
					changed++
				}
			}
			if notified > 20 || changed > 10 {
				t.Errorf("%d jobs were notified and %d have a new message", notified, changed)
			}
		})
	}
}

func TestAChangeForAWholeQueueReachesEveryJob(t *testing.T) {
	w := newWorld(t)
	for i := range 1000 {
		w.submit(numbered("j", i), 8)
	}
	w.pass()
	w.setNode(box("first", 8))
	if told := len(w.pass()); told != 1000 {
		t.Errorf("%d jobs were told that a node has come", told)
	}
	w.wantWait("j999", ReasonInQueue, "needs 8 GPUs on one node; waiting behind other jobs")
}

func TestANamespaceThatDipsUnderItsQuotaNotifiesOnlyTheFront(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.setQuota("lab", gpuLimit(8))
	for i := range 100 {
		w.submit(numbered("j", i), 8)
	}
	w.wantStarted("j0")
	before := w.wantWait("j99", ReasonQuotaExceeded, "quota of 8")
	w.submit("other", 8, in("elsewhere"), priority(1))
	w.end("j0")
	w.wantStarted("other")
	w.wantWait("j1", ReasonInsufficientGPUs)
	if !w.wantWait("j99", ReasonQuotaExceeded).equal(before) || len(w.last.Notify) > 1+maxDetailed {
		t.Errorf("%d jobs were notified", len(w.last.Notify))
	}
}

func TestALimitThatRunsDownNotifiesNobody(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.run("job", 4)
	w.run("other", 4)
	w.submit("job", 8, limit(time.Hour))
	w.pass()
	w.submit("job", 8, limit(time.Hour-time.Second))
	w.wantWait("job", ReasonInsufficientGPUs)
	if notified := w.pass(); len(notified) > 0 {
		t.Errorf("%v were notified", notified)
	}
}

func TestDiagnoseSaysWhatEachNodeLacksAndWhatWouldHelp(t *testing.T) {
	w := newWorld(t, box("a", 8), box("b", 8, ofA100), box("c", 8, cordoned), box("d", 8))
	w.run("soon", 3, on("a"), limit(time.Hour))
	w.run("late", 2, on("d"), cpus(60), limit(9*time.Hour))
	w.submit("job", 6, models("H100"), cpus(8))
	w.submit("small", 1)
	before := dump(w.Scheduler, w.waiting)
	got := w.Diagnose("job", w.now)
	want := Diagnosis{
		Wait: Wait{Reason: ReasonInsufficientResources, Message: "needs 6 H100 on one node; d has the GPUs free but only 4 of the 8 cpu that a worker requests; c is cordoned"},
		Nodes: []NodeDiagnosis{
			{Name: "a", Free: 5, Total: 8, Lacks: "has 5 of the 6 GPUs free", Jobs: []JobID{"soon"}},
			{Name: "b", Free: 8, Total: 8, Lacks: "does not match its gpuSelector (models H100)"},
			{Name: "c", Free: 8, Total: 8, Lacks: "is cordoned"},
			{Name: "d", Free: 6, Total: 8, Lacks: "has 4 of the 8 cpu free", Jobs: []JobID{"late"}},
		},
		InTheWay: []JobID{"soon"},
		Advice: []string{
			"Accept other GPU models: it would then fit now.",
			"Lower the CPU, memory or other requests: it would then fit now.",
			"Ask for 5 GPUs per worker: it would then fit now.",
		},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if !w.Diagnose("small", w.now).Fits {
		t.Error("a job with room does not fit")
	}
	if dump(w.Scheduler, w.waiting) != before || len(w.toNotify) > 0 {
		t.Error("Diagnose changed the scheduler's state")
	}
}

func TestDiagnoseShowsTheReservationInAJobsWay(t *testing.T) {
	w := newWorld(t, box("a", 8))
	w.run("running", 4, limit(time.Hour))
	w.submit("big", 8)
	w.submit("job", 1)
	w.wantStarted()
	d := w.Diagnose("job", w.now)
	if d.Fits || d.ReservedFor != "big" || !slices.ContainsFunc(d.Advice, func(a string) bool { return strings.Contains(a, "at most 60 minutes") }) {
		t.Errorf("got %+v", d)
	}
}
