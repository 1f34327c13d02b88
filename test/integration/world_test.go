package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/test/localcluster"
)

const (
	// patience is how long a test waits for what should happen. It is under the 80 s after
	// which a kubelet retries a failed prepare unasked.
	patience = 75 * time.Second
	// quiet is how long a test watches for what should not.
	quiet = time.Second
	// labelWorld keeps a test's jobs on that test's nodes.
	labelWorld = "test.gpujob.dev/world"
)

// world is one test's namespace and nodes.
type world struct {
	*testing.T
	ctx context.Context
	ns  string
	// pool is the value of labelWorld on its nodes.
	pool       string
	nodes      []*localcluster.Node
	controller *localcluster.Controller
	// attemptsMayOverlap is for the two cases in which the rules allow that: a lost node and a force delete.
	attemptsMayOverlap bool
}

var worlds atomic.Int32

func parallel(t *testing.T) *world {
	t.Parallel()
	return alone(t)
}

func alone(t *testing.T) *world {
	t.Helper()
	controller := startSharedController(t)
	w := newWorld(t)
	w.controller = controller
	return w
}

func withoutController(t *testing.T) *world {
	t.Helper()
	must(t, stopSharedController())
	return newWorld(t)
}

func newWorld(t *testing.T) *world {
	t.Helper()
	name := fmt.Sprintf("t%03d", worlds.Add(1))
	w := &world{T: t, ctx: context.Background(), ns: name, pool: name}
	must(t, cluster.CreateNamespace(w.ctx, w.ns, nil))
	t.Cleanup(w.finish)
	return w
}

// neighbour is another namespace on the same nodes.
func (w *world) neighbour() *world {
	other := newWorld(w.T)
	other.pool, other.controller = w.pool, w.controller
	return other
}

// finish checks the rules, and then takes the test's jobs and nodes out of the others' way.
func (w *world) finish() {
	if err := retry(patience/10, func() error { return recorded.check(w.ns, w.attemptsMayOverlap) }); err != nil {
		w.Errorf("a rule was broken: %v", err)
	}
	for _, problem := range cluster.Kubelet.Problems() {
		if strings.HasPrefix(problem.Node, w.ns+"-") {
			w.Errorf("the kubelet of %s saw that %s", problem.Node, problem.Message)
		}
	}
	if w.Failed() {
		w.Logf("what happened in %s:\n%s", w.ns, recorded.story(w.ns))
		w.logController()
	}
	errs := []error{
		cluster.Jobs.GPUJobV1alpha1().GPUJobs(w.ns).DeleteCollection(w.ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
		cluster.Kube.CoreV1().Pods(w.ns).DeleteCollection(w.ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{}),
	}
	for _, node := range w.nodes {
		errs = append(errs, node.Remove(w.ctx))
	}
	if err := errors.Join(errs...); err != nil {
		w.Errorf("cleaning up: %v", err)
	}
}

func (w *world) logController() {
	if w.controller == nil {
		return
	}
	lines := slices.DeleteFunc(strings.Split(w.controller.Log(), "\n"), func(line string) bool { return !strings.Contains(line, w.ns) })
	w.Logf("the controller's last lines about it:\n%s", strings.Join(lines[max(len(lines)-15, 0):], "\n"))
}

// startController runs a controller that ends with the test.
func (w *world) startController(options localcluster.ControllerOptions) *localcluster.Controller {
	w.Helper()
	options.Race, options.Flags = race, slices.Concat(testFlags, options.Flags)
	controller, err := cluster.StartController(w.ctx, options)
	w.must(err)
	w.Cleanup(func() {
		if err := controller.Stop(); err != nil {
			w.Error(err)
		}
	})
	w.controller = controller
	return controller
}

func (w *world) newProxy() *localcluster.Proxy {
	p, err := cluster.NewProxy()
	w.must(err)
	return p
}

// node adds a node whose name begins with the namespace.
func (w *world) node(name, machine string, changes ...func(*localcluster.NodeSpec)) *localcluster.Node {
	w.Helper()
	spec := localcluster.NodeSpec{Name: w.ns + "-" + name, Machine: machine, Labels: map[string]string{labelWorld: w.pool}}
	for _, change := range changes {
		change(&spec)
	}
	node, err := cluster.Kubelet.AddNode(w.ctx, spec)
	w.must(err)
	w.nodes = append(w.nodes, node)
	return node
}

func offering(list ...string) func(*localcluster.NodeSpec) {
	return func(spec *localcluster.NodeSpec) { spec.Resources = resources(list...) }
}

// resources reads names and amounts in turn.
func resources(list ...string) corev1.ResourceList {
	out := corev1.ResourceList{}
	for pair := range slices.Chunk(list, 2) {
		out[corev1.ResourceName(pair[0])] = resource.MustParse(pair[1])
	}
	return out
}

func (w *world) patchNode(node *localcluster.Node, patch string) {
	w.Helper()
	w.ok(cluster.Kube.CoreV1().Nodes().Patch(w.ctx, node.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func (w *world) annotate(node *localcluster.Node, key, value string) {
	w.Helper()
	w.patchNode(node, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value))
}

func (w *world) labelNamespace(key, value string) {
	w.Helper()
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, key, value)
	w.ok(cluster.Kube.CoreV1().Namespaces().Patch(w.ctx, w.ns, types.MergePatchType, patch, metav1.PatchOptions{}))
}

// quota sets the namespace's ResourceQuota, and waits until it is in force.
func (w *world) quota(list ...string) {
	w.Helper()
	quotas := cluster.Kube.CoreV1().ResourceQuotas(w.ns)
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "quota"}, Spec: corev1.ResourceQuotaSpec{Hard: resources(list...)}}
	if _, err := quotas.Update(w.ctx, quota, metav1.UpdateOptions{}); err != nil {
		w.ok(quotas.Create(w.ctx, quota, metav1.CreateOptions{}))
	}
	w.eventually("the quota is in force", func() bool {
		now, err := quotas.Get(w.ctx, quota.Name, metav1.GetOptions{})
		for name, amount := range quota.Spec.Hard {
			if _, counted := now.Status.Used[name]; err != nil || !counted || !amount.Equal(now.Status.Hard[name]) {
				return false
			}
		}
		return true
	})
}

// priority makes a PriorityClass, waits until pods may name it, and returns the change that gives it to a job.
func (w *world) priority(value int32, policy corev1.PreemptionPolicy) change {
	w.Helper()
	class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{GenerateName: w.ns + "-"}, Value: value, PreemptionPolicy: &policy}
	class, err := cluster.Kube.SchedulingV1().PriorityClasses().Create(w.ctx, class, metav1.CreateOptions{})
	w.must(err)
	w.eventually("the PriorityClass is known", func() bool {
		_, err := w.admit(func(pod *corev1.Pod) { pod.Spec.PriorityClassName = class.Name })
		return err == nil
	})
	return func(s *spec) { s.PriorityClassName = class.Name }
}

func (w *world) plainPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: w.ns},
		Spec:       corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "main", Image: "other"}}},
	}
}

// admit shows what admission, whose caches lag, would now make of a pod.
func (w *world) admit(change func(*corev1.Pod)) (*corev1.Pod, error) {
	pod := w.plainPod("probe")
	change(pod)
	return cluster.Kube.CoreV1().Pods(w.ns).Create(w.ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// bystander runs a pod that is no job's on a node.
func (w *world) bystander(name string, node *localcluster.Node, change func(*corev1.Pod)) {
	w.Helper()
	pod := w.plainPod(name)
	pod.Spec.NodeName = node.Name
	change(pod)
	w.ok(cluster.Kube.CoreV1().Pods(w.ns).Create(w.ctx, pod, metav1.CreateOptions{}))
	w.eventually(name+" runs", func() bool {
		pod := recorded.pod(w.ns, name)
		return pod != nil && pod.Status.Phase == corev1.PodRunning
	})
}

func (w *world) deletePod(name string, options metav1.DeleteOptions) {
	w.Helper()
	w.must(cluster.Kube.CoreV1().Pods(w.ns).Delete(w.ctx, name, options))
}

func (w *world) kubectl(stdin string, args ...string) string {
	w.Helper()
	out, err := cluster.Kubectl(w.ctx, stdin, append([]string{"--namespace=" + w.ns}, args...)...)
	w.must(err)
	return out
}

// awaitEvent waits for an event about an object whose message holds the text.
func (w *world) awaitEvent(kind, name, text string) {
	w.Helper()
	namespace := w.ns
	if kind == "Node" {
		namespace = ""
	}
	w.eventually(fmt.Sprintf("%s %s has an event that says %q", kind, name, text), func() bool {
		events, err := cluster.Kube.CoreV1().Events(namespace).List(w.ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=" + kind + ",involvedObject.name=" + name})
		return err == nil && slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Reason+" "+e.Message, text) })
	})
}

// awaitChangesSeen waits until the controller has seen the changes made so far to nodes, slices
// and pods. Each watch is in order, so a job that runs on a later node shows it.
func (w *world) awaitChangesSeen() {
	w.Helper()
	witness := newWorld(w.T)
	witness.node("a", "dgx-h100:1")
	witness.run("witness", 1)
}

// awaitNothingHeld waits until the namespace holds no GPU.
func (w *world) awaitNothingHeld() {
	w.Helper()
	w.eventually("no GPU is held", func() bool { return recorded.held(w.ns) == 0 })
}

// writes chooses the controller's writes in this namespace, events aside.
func (w *world) writes(r localcluster.Request) bool {
	return r.IsWrite() && r.Namespace == w.ns && r.Resource != "events"
}

// writesOf chooses those of one kind, such as "create pods/binding".
func (w *world) writesOf(kind string) localcluster.Match {
	return func(r localcluster.Request) bool { return w.writes(r) && r.Kind() == kind }
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func (w *world) must(errs ...error) {
	w.Helper()
	must(w.T, errs...)
}

// ok is must for a call whose result is not needed.
func (w *world) ok(_ any, err error) {
	w.Helper()
	w.must(err)
}

func (w *world) expect(holds bool, format string, args ...any) {
	w.Helper()
	if !holds {
		w.Errorf(format, args...)
	}
}

func (w *world) expectText(text string, parts ...string) {
	w.Helper()
	w.expect(containsAll(text, parts), "%q lacks some of %q", text, parts)
}

func containsAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

// retry calls try, ever less often, until it succeeds or the time is up.
func retry(limit time.Duration, try func() error) error {
	start := time.Now()
	for {
		late := time.Since(start) > limit
		if err := try(); err == nil || late {
			return err
		}
		time.Sleep(min(10*time.Millisecond+time.Since(start)/20, 250*time.Millisecond))
	}
}

func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	w.must(retry(patience, func() error {
		if holds() {
			return nil
		}
		return errors.New("gave up waiting until " + what)
	}))
}

func (w *world) consistently(what string, holds func() bool) {
	w.Helper()
	for end := time.Now().Add(quiet); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		if !holds() {
			w.Fatalf("it no longer holds that %s", what)
		}
	}
}
