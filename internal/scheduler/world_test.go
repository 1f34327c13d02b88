package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/gpu"
)

const (
	h100 = "NVIDIA H100 80GB HBM3"
	a100 = "NVIDIA A100-SXM4-40GB"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// world plays the controller's part, and keeps its own record of what it has told the scheduler.
type world struct {
	testing.TB
	*Scheduler
	now         time.Time
	nodes       map[string]Node
	holds       map[string]Hold
	runs        map[JobID]Run
	waiting     map[JobID]Job
	quotas      map[string][]QuotaLimit
	teamOf      map[string]*Team
	scopes      map[JobID]*PodScope
	namespaceOf map[JobID]string
	// slots are those of the running jobs.
	slots     map[JobID][]Slot
	last      Outcome
	submitted time.Duration
}

func newWorld(tb testing.TB, nodes ...Node) *world {
	w := &world{
		TB: tb, Scheduler: New(), now: epoch, nodes: map[string]Node{}, holds: map[string]Hold{},
		runs: map[JobID]Run{}, waiting: map[JobID]Job{}, quotas: map[string][]QuotaLimit{}, scopes: map[JobID]*PodScope{},
		namespaceOf: map[JobID]string{}, teamOf: map[string]*Team{}, slots: map[JobID][]Slot{},
	}
	for _, n := range nodes {
		w.setNode(n)
	}
	return w
}

// box is a ready node with 64 CPUs and H100s behind an NVSwitch.
func box(name string, gpus int, changes ...func(*Node)) Node {
	n := Node{Object: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Status: corev1.NodeStatus{
			Allocatable: corev1.ResourceList{"cpu": resource.MustParse("64"), "memory": resource.MustParse("512Gi"), "pods": resource.MustParse("110")},
		},
	}}
	links := slices.Repeat([]gpu.Link{gpu.NVLink(18)}, gpus)
	for i := range gpus {
		n.GPUs = append(n.GPUs, gpu.Device{UUID: fmt.Sprintf("GPU-%s-%d", name, i), Index: i, Model: h100, Memory: 81559 << 20, Links: links})
	}
	for _, change := range changes {
		change(&n)
	}
	return n
}

func boxes(n int) (nodes []Node) {
	for i := range n {
		nodes = append(nodes, box(fmt.Sprintf("n%04d", i), 8))
	}
	return nodes
}

func labelled(key, value string) func(*Node) {
	return func(n *Node) { n.Object.Labels[key] = value }
}

func tainted(effect corev1.TaintEffect) func(*Node) {
	return func(n *Node) { n.Object.Spec.Taints = []corev1.Taint{{Key: "team", Value: "x", Effect: effect}} }
}

func faulty(i int) func(*Node) { return func(n *Node) { n.GPUs[i].Fault = "XID 79" } }

func cordoned(n *Node) { n.Closed, n.Unavailable = "is cordoned", "is cordoned" }

func ofA100(n *Node) {
	for i := range n.GPUs {
		n.GPUs[i].Model, n.GPUs[i].Memory = a100, 40<<30
	}
}

// bridged joins only the pairs 0-1, 2-3 and so on by NVLink.
func bridged(n *Node) {
	for i := range n.GPUs {
		n.GPUs[i].Links = slices.Repeat([]gpu.Link{gpu.LinkPHB}, len(n.GPUs))
		n.GPUs[i].Links[i^1] = gpu.NVLink(4)
	}
}

type option func(*Job)

func in(namespace string) option   { return func(j *Job) { j.Namespace = namespace } }
func by(user string) option        { return func(j *Job) { j.User = user } }
func workers(n int) option         { return func(j *Job) { j.Demand[0].Workers = n } }
func limit(d time.Duration) option { return func(j *Job) { j.Limit = d } }
func priority(p int32) option      { return func(j *Job) { j.Priority = p } }
func urgent(p int32) option        { return func(j *Job) { j.Priority, j.MayPreempt = p, true } }
func models(m ...string) option    { return func(j *Job) { j.Demand[0].Selector.Models = m } }
func cpus(n int64) option          { return func(j *Job) { j.Demand[0].Requests = Resources{"cpu": n * 1000} } }

func hostPort(port int32) option {
	return func(j *Job) {
		j.Demand[0].Pod.HostPorts = []corev1.ContainerPort{{HostPort: port, Protocol: corev1.ProtocolTCP}}
	}
}

func app(name string) option {
	return func(j *Job) { j.Demand[0].Pod.Labels = map[string]string{"app": name} }
}
func within(level string) option { return func(j *Job) { j.Demand[0].Within = level } }

func appIs(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
}

func termsFor(app, key string) []corev1.PodAffinityTerm {
	return []corev1.PodAffinityTerm{{LabelSelector: appIs(app), TopologyKey: key}}
}

func awayFrom(app, key string) option {
	return func(j *Job) { j.Demand[0].Pod.AntiAffinity = termsFor(app, key) }
}
func near(app, key string) option {
	return func(j *Job) { j.Demand[0].PodAffinity = termsFor(app, key) }
}

func spreadOver(app, key string) option {
	return func(j *Job) {
		j.Demand[0].Spread = []corev1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: key, LabelSelector: appIs(app)}}
	}
}

func on(node string) option {
	return func(j *Job) { j.Demand[0].NodeSelector = map[string]string{corev1.LabelHostname: node} }
}

func (w *world) spec(id JobID, gpus int, options ...option) Job {
	// Each job is a little younger than the last.
	w.submitted++
	j := Job{ID: id, Namespace: "lab", Name: string(id), Created: w.now.Add(w.submitted), SureToStart: true, Demand: Demand{{Workers: 1, GPUs: gpus}}}
	if old, again := w.waiting[id]; again {
		j.Created = old.Created
	}
	for _, o := range options {
		o(&j)
	}
	j.Usage.Amounts = Resources{inventory.QuotaKey: int64(gpusOf(j))}
	for _, set := range setsByRank(j) {
		j.Usage.Amounts["requests.cpu"] += set.Requests["cpu"]
	}
	return j
}

// role adds a set, to which the options apply.
func role(name string, gpus int, options ...option) option {
	return func(j *Job) {
		own := Job{Demand: Demand{{Role: name, Workers: 1, GPUs: gpus, Within: j.Demand[0].Within}}}
		for _, o := range options {
			o(&own)
		}
		j.Demand = append(j.Demand, own.Demand[0])
		j.Demand[0].Role = "main"
	}
}

func setsByRank(j Job) (sets []*PodSet) {
	for i := range j.Demand {
		sets = append(sets, slices.Repeat([]*PodSet{&j.Demand[i]}, j.Demand[i].Workers)...)
	}
	return sets
}

func gpusOf(j Job) (gpus int) {
	for _, set := range j.Demand {
		gpus += set.Workers * set.GPUs
	}
	return gpus
}

func (w *world) setNode(n Node) {
	w.nodes[n.Object.Name] = n
	w.SetNode(n)
}

func (w *world) setHold(key string, h Hold) {
	w.holds[key] = h
	w.report(w.Scheduler, key, h)
}

// report gives usage only where there is a quota, as the controller does.
func (w *world) report(s *Scheduler, key string, h Hold) {
	s.SetHold(key, h)
	if len(w.quotas[h.Namespace]) > 0 {
		s.SetUsage(key, h.Namespace, h.Job, Usage{Scope: w.scopes[h.Job], Amounts: Resources{inventory.QuotaKey: int64(len(h.GPUs)), "requests.cpu": h.Requests["cpu"]}})
	} else {
		s.RemoveUsage(key)
	}
}

func gpuLimit(gpus int) QuotaLimit {
	return QuotaLimit{Quota: "gpus", Key: inventory.QuotaKey, Hard: int64(gpus)}
}
func cpuLimit(cpus int) QuotaLimit {
	return QuotaLimit{Quota: "cpus", Key: "requests.cpu", Hard: int64(cpus) * 1000}
}

func (w *world) setQuota(namespace string, limits ...QuotaLimit) {
	w.quotas[namespace] = limits
	w.SetQuota(namespace, limits)
	for _, key := range sorted(w.holds) {
		w.report(w.Scheduler, key, w.holds[key])
	}
}

func (w *world) setTeam(namespace string, team *Team) {
	w.teamOf[namespace] = team
	w.SetTeam(namespace, team)
}

func (w *world) guarantee(namespace string, gpus int) {
	w.setTeam(namespace, &Team{Guaranteed: []Guarantee{{GPUs: gpus}}})
}

func (w *world) removeHold(key string) {
	delete(w.holds, key)
	w.RemoveHold(key)
	w.RemoveUsage(key)
}

func (w *world) setRun(r Run) {
	w.runs[r.ID] = r
	w.SetRun(r)
}

func (w *world) enqueue(j Job) {
	w.waiting[j.ID] = j
	w.Enqueue(j)
}

func (w *world) dequeue(id JobID) {
	delete(w.waiting, id)
	w.Dequeue(id)
}

func (w *world) submit(id JobID, gpus int, options ...option) {
	w.enqueue(w.spec(id, gpus, options...))
}

func (w *world) pass() []JobID {
	w.last = w.Pass(w.now)
	return w.last.Notify
}

// step runs a pass if one is due, and starts the new jobs that are ready.
func (w *world) step() (started []JobID) {
	if !w.Dirty() && (w.last.Next.IsZero() || w.last.Next.After(w.now)) {
		return nil
	}
	for _, id := range w.pass() {
		if _, running := w.runs[id]; !running && w.Grant(id).State == Ready {
			w.launch(id)
			started = append(started, id)
		}
	}
	return started
}

// hold reports the claims and pods of a job's grant.
func (w *world) hold(id JobID) {
	j := w.waiting[id]
	w.slots[id], w.scopes[id] = w.Grant(id).Slots, j.Usage.Scope
	for rank, slot := range w.slots[id] {
		claim := Hold{Job: id, Namespace: j.Namespace, Node: slot.Node}
		for _, d := range slot.GPUs {
			claim.GPUs = append(claim.GPUs, strings.ToLower(d.UUID))
		}
		set := setsByRank(j)[rank]
		requests := set.Requests
		if w.nodes[slot.Node].Kind == inventory.Counted {
			requests = Resources{inventory.NVIDIAResource: int64(set.GPUs)}
			maps.Copy(requests, set.Requests)
		} else if set.GPUs > 0 {
			w.setHold(fmt.Sprintf("claim/%s/%d", id, rank), claim)
		}
		w.setHold(fmt.Sprintf("pod/%s/%d", id, rank), Hold{Job: id, Namespace: j.Namespace, Node: slot.Node, Requests: requests, Pod: &set.Pod})
	}
}

func (w *world) launch(id JobID) {
	j := w.waiting[id]
	w.hold(id)
	w.namespaceOf[id] = j.Namespace
	r := Run{ID: id, User: j.User, Priority: j.Priority, Started: w.now}
	if j.Limit > 0 {
		r.Deadline = w.now.Add(j.Limit)
	}
	if limit := w.Grant(id).BackfillLimit; limit > 0 {
		r.BackfillEnd = w.now.Add(limit)
	}
	w.dequeue(id)
	w.setRun(r)
}

// extend raises the limit of a running job.
func (w *world) extend(id JobID, limit time.Duration) {
	r := w.runs[id]
	r.Deadline = r.Started.Add(limit)
	w.setRun(r)
}

// run submits a job that must start at once.
func (w *world) run(id JobID, gpus int, options ...option) {
	w.Helper()
	w.submit(id, gpus, options...)
	w.wantStarted(id)
}

func (w *world) stop(id JobID) {
	r := w.runs[id]
	r.Stopping = true
	w.setRun(r)
}

// end ends a run, which has finished unless it was stopped.
func (w *world) end(id JobID) {
	w.EndRun(id, w.now, !w.runs[id].Stopping)
	for rank := range w.slots[id] {
		w.removeHold(fmt.Sprintf("claim/%s/%d", id, rank))
		w.removeHold(fmt.Sprintf("pod/%s/%d", id, rank))
	}
	delete(w.runs, id)
	delete(w.namespaceOf, id)
	delete(w.slots, id)
	delete(w.scopes, id)
}

func (w *world) wait(d time.Duration) {
	w.now = w.now.Add(d)
	w.Tick(w.now)
}

func (w *world) wantStarted(ids ...JobID) {
	w.Helper()
	if got := w.step(); !slices.Equal(got, ids) {
		w.Fatalf("started %v, want %v", got, ids)
	}
}

func (w *world) wantWait(id JobID, reason string, parts ...string) Wait {
	w.Helper()
	got, ok := w.Explain(id, w.now)
	if !ok || got.Reason != reason || slices.ContainsFunc(parts, func(p string) bool { return !strings.Contains(got.Message, p) }) {
		w.Fatalf("%s: got %+v (%v), want %s with %q", id, got, ok, reason, parts)
	}
	return got
}

func (w *world) wantGrant(id JobID, state GrantState, parts ...string) Grant {
	w.Helper()
	got := w.Grant(id)
	if got.State != state || slices.ContainsFunc(parts, func(p string) bool { return !strings.Contains(got.Detail, p) }) {
		w.Fatalf("%s: got state %d, %q; want %d with %q", id, got.State, got.Detail, state, parts)
	}
	return got
}

// wantAt compares slots with a text such as "a[0 1] b[2 3]".
func (w *world) wantAt(slots []Slot, want string) {
	w.Helper()
	if got := workersAt(slots); got != want {
		w.Fatalf("placed at %v, want %s", got, want)
	}
}

func workersAt(slots []Slot) string {
	var got []string
	for _, slot := range slots {
		var indices []int
		for _, d := range slot.GPUs {
			indices = append(indices, d.Index)
		}
		got = append(got, fmt.Sprint(slot.Node, indices))
	}
	return strings.Join(got, " ")
}

func (w *world) victims() (ids []JobID) {
	for _, id := range sorted(w.runs) {
		if _, evicted := w.Preemptor(id); evicted {
			ids = append(ids, id)
		}
	}
	return ids
}

func (w *world) wantVictims(ids ...JobID) {
	w.Helper()
	if got := w.victims(); !slices.Equal(got, ids) {
		w.Fatalf("the victims are %v, want %v", got, ids)
	}
}

func sorted[K ~string, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

func numbered(prefix string, i int) JobID { return JobID(fmt.Sprint(prefix, i)) }
