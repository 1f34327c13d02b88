package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientretry "k8s.io/client-go/util/retry"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	typed "github.com/gpujob/gpujob/pkg/generated/clientset/versioned/typed/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

type (
	spec      = v1alpha1.GPUJobSpec
	status    = v1alpha1.GPUJobStatus
	change    = func(*spec)
	behaviour = localcluster.Behaviour
	exit      = localcluster.Exit
)

// slowToStop holds its GPUs after a SIGTERM until the test ends it.
var slowToStop = all(behaves(behaviour{StopAfter: time.Hour}), func(s *spec) { s.Template.Spec.TerminationGracePeriodSeconds = new(int64(600)) })

func all(changes ...change) change {
	return func(s *spec) {
		for _, change := range changes {
			change(s)
		}
	}
}

func gpus(n int32) change            { return func(s *spec) { s.GPUs = n } }
func workers(n int32) change         { return func(s *spec) { s.Workers = n } }
func retries(n int32) change         { return func(s *spec) { s.BackoffLimit = n } }
func timeLimit(seconds int32) change { return func(s *spec) { s.TimeLimitSeconds = &seconds } }
func suspended(on bool) change       { return func(s *spec) { s.Suspend = on } }
func cancelled(s *spec)              { s.Cancel = true }
func after(names ...string) change   { return func(s *spec) { s.After = names } }
func image(name string) change       { return func(s *spec) { s.Template.Spec.Containers[0].Image = name } }
func behaves(b behaviour) change     { return func(s *spec) { s.Template.Annotations = b.Annotations() } }

func podSpec(change func(*corev1.PodSpec)) change { return func(s *spec) { change(&s.Template.Spec) } }

func requests(list ...string) change {
	return func(s *spec) { s.Template.Spec.Containers[0].Resources.Requests = resources(list...) }
}

func on(node *localcluster.Node) change {
	return func(s *spec) { s.Template.Spec.NodeSelector[corev1.LabelHostname] = node.Name }
}

// job follows one GPUJob, by UID.
type job struct {
	w    *world
	name string
	uid  types.UID
	// generation is that of the test's last edit. A status for an earlier one is never trusted.
	generation int64
}

func (w *world) jobs() typed.GPUJobInterface { return cluster.Jobs.GPUJobV1alpha1().GPUJobs(w.ns) }

func (w *world) manifest(name string, count int32, changes ...change) *v1alpha1.GPUJob {
	object := &v1alpha1.GPUJob{
		TypeMeta:   metav1.TypeMeta{APIVersion: "gpujob.dev/v1alpha1", Kind: "GPUJob"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: spec{GPUs: count, Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			NodeSelector: map[string]string{labelWorld: w.pool},
			Containers:   []corev1.Container{{Name: "main", Image: "train:1"}},
		}}},
	}
	all(changes...)(&object.Spec)
	return object
}

func (w *world) submit(name string, count int32, changes ...change) *job {
	w.Helper()
	created, err := w.jobs().Create(w.ctx, w.manifest(name, count, changes...), metav1.CreateOptions{})
	w.must(err)
	return &job{w, name, created.UID, created.Generation}
}

// run submits a job and waits until it runs.
func (w *world) run(name string, count int32, changes ...change) *job {
	w.Helper()
	j := w.submit(name, count, changes...)
	j.awaitPhase(v1alpha1.PhaseRunning)
	return j
}

// follow picks up a job that was made or changed some other way.
func (w *world) follow(name string) *job {
	w.Helper()
	found, err := w.jobs().Get(w.ctx, name, metav1.GetOptions{})
	w.must(err)
	return &job{w, name, found.UID, found.Generation}
}

func (w *world) asJSON(object any) string {
	data, err := json.Marshal(object)
	w.must(err)
	return string(data)
}

func (j *job) edit(changes ...change) {
	j.w.Helper()
	backoff := clientretry.DefaultRetry
	backoff.Steps = 100
	j.w.must(clientretry.RetryOnConflict(backoff, func() error {
		object, err := j.w.jobs().Get(j.w.ctx, j.name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		all(changes...)(&object.Spec)
		if object, err = j.w.jobs().Update(j.w.ctx, object, metav1.UpdateOptions{}); err == nil {
			j.generation = object.Generation
		}
		return err
	}))
}

func (j *job) delete(policy metav1.DeletionPropagation) {
	j.w.Helper()
	j.w.must(j.w.jobs().Delete(j.w.ctx, j.name, metav1.DeleteOptions{PropagationPolicy: &policy}))
}

// status is the latest, or empty while that answers an earlier spec.
func (j *job) status() status {
	if seen := recorded.statuses(j.uid); len(seen) > 0 && seen[len(seen)-1].ObservedGeneration >= j.generation {
		return seen[len(seen)-1]
	}
	return status{}
}

func (j *job) await(what string, holds func(status) bool) (last status) {
	j.w.Helper()
	j.w.eventually(j.name+" "+what, func() bool { last = j.status(); return last.Phase != "" && holds(last) })
	return last
}

func (j *job) awaitPhase(phase v1alpha1.Phase) status {
	j.w.Helper()
	last := j.await("is "+string(phase), func(s status) bool { return s.Phase == phase || s.Phase.Finished() })
	if last.Phase != phase {
		j.w.Fatalf("%s ended as %s and not %s: %s", j.name, last.Phase, phase, last.Message)
	}
	return last
}

func (j *job) awaitFailure(reason string) status {
	j.w.Helper()
	last := j.awaitPhase(v1alpha1.PhaseFailed)
	j.w.expect(last.Reason == reason && meta.IsStatusConditionTrue(last.Conditions, v1alpha1.ConditionFailed), "failed as %s, not %s: %s", last.Reason, reason, last.Message)
	return last
}

// awaitQueued waits until the job is in the queue with all these words in its message, and holds no GPU.
func (j *job) awaitQueued(words ...string) status {
	j.w.Helper()
	return j.await(fmt.Sprintf("is queued and says %q", words), func(s status) bool {
		return s.Phase == v1alpha1.PhaseQueued && s.GPUs == 0 && containsAll(s.Message, words)
	})
}

// awaitCurrent waits until the job's workers run its latest spec.
func (j *job) awaitCurrent() status {
	j.w.Helper()
	return j.await("runs its latest spec", isCurrent)
}

func isCurrent(s status) bool {
	return s.Phase == v1alpha1.PhaseRunning && meta.IsStatusConditionTrue(s.Conditions, v1alpha1.ConditionUpToDate)
}

// awaitOutdated waits until the old workers run on, and the job says why in these words.
func (j *job) awaitOutdated(words ...string) status {
	j.w.Helper()
	return j.await(fmt.Sprintf("runs its old spec and says %q", words), func(s status) bool {
		condition := meta.FindStatusCondition(s.Conditions, v1alpha1.ConditionUpToDate)
		return s.Phase == v1alpha1.PhaseRunning && condition != nil && condition.Status == metav1.ConditionFalse && containsAll(condition.Message, words)
	})
}

// awaitRestart waits until the job runs again, having spent no retry, after its first attempt ended for one of these reasons.
func (j *job) awaitRestart(reasons ...string) status {
	j.w.Helper()
	last := j.await("runs again", func(s status) bool { return s.Attempt > 1 && s.Phase == v1alpha1.PhaseRunning || s.Phase.Finished() })
	if last.Phase.Finished() || last.Failures != 0 || len(last.History) == 0 || !slices.Contains(reasons, last.History[0].Reason) {
		j.w.Fatalf("%s is %s with %d failures and the history %s; want a free restart for %q", j.name, last.Phase, last.Failures, j.w.asJSON(last.History), reasons)
	}
	return last
}

func (j *job) staysQueued() {
	j.w.Helper()
	j.awaitQueued()
	j.w.consistently(j.name+" waits", func() bool { s := j.status(); return s.Phase == v1alpha1.PhaseQueued && s.GPUs == 0 })
}

// undisturbed reports whether the job runs on the first pods that it ever had.
func (j *job) undisturbed() bool {
	pods := recorded.podsEver(j.uid)
	s := j.status()
	return s.Phase == v1alpha1.PhaseRunning && s.Attempt == 1 && len(pods) == len(s.Workers) &&
		!slices.ContainsFunc(pods, toldToStop)
}

func (w *world) stayUndisturbed(jobs ...*job) {
	w.Helper()
	for _, j := range jobs {
		w.eventually(j.name+" runs on its first pods", j.undisturbed)
	}
	w.consistently("no job was disturbed", func() bool { return !slices.ContainsFunc(jobs, func(j *job) bool { return !j.undisturbed() }) })
}

// pods returns the job's pods that exist now.
func (j *job) pods() []*corev1.Pod {
	return slices.DeleteFunc(recorded.podsEver(j.uid), func(pod *corev1.Pod) bool {
		now := recorded.pod(pod.Namespace, pod.Name)
		return now == nil || now.UID != pod.UID
	})
}

// hasStopped reports whether all of the job's pods have ended or gone.
func (j *job) hasStopped() bool {
	return !slices.ContainsFunc(j.pods(), func(pod *corev1.Pod) bool {
		return pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded
	})
}

// pod returns a rank's pod of the attempt in the job's status.
func (j *job) pod(rank int) (found *corev1.Pod) {
	j.w.Helper()
	j.w.eventually(fmt.Sprintf("%s has a bound pod of rank %d", j.name, rank), func() bool {
		seen := recorded.statuses(j.uid)
		for _, pod := range recorded.podsEver(j.uid) {
			if len(seen) > 0 && pod.Spec.NodeName != "" && pod.Labels[v1alpha1.LabelRank] == strconv.Itoa(rank) &&
				pod.Labels[v1alpha1.LabelAttempt] == strconv.Itoa(int(seen[len(seen)-1].Attempt)) {
				found = pod
			}
		}
		return found != nil
	})
	return found
}

// awaitSignal waits until a rank has been told to stop.
func (j *job) awaitSignal(rank int) (pod *corev1.Pod) {
	j.w.Helper()
	j.w.eventually(j.name+" is told to stop", func() bool { pod = j.pod(rank); return toldToStop(pod) })
	return pod
}

func toldToStop(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil || pod.Spec.ActiveDeadlineSeconds != nil && *pod.Spec.ActiveDeadlineSeconds == 1
}

func (j *job) exit(rank int, how exit) {
	j.w.Helper()
	j.w.must(cluster.Kubelet.Exit(j.w.ns, j.pod(rank).Name, how))
}

// succeedsIn ends the ranks that still run, and checks that the job succeeds in that attempt.
func (j *job) succeedsIn(attempt int32, ranks ...int) {
	j.w.Helper()
	j.awaitCurrent()
	for _, rank := range ranks {
		j.exit(rank, exit{})
	}
	s := j.awaitPhase(v1alpha1.PhaseSucceeded)
	j.w.expect(s.Attempt == attempt && len(s.History) == int(attempt), "%s should have succeeded in attempt %d: %s", j.name, attempt, j.w.asJSON(s))
}

func (j *job) node(rank int) *localcluster.Node {
	return cluster.Kubelet.Node(j.pod(rank).Spec.NodeName)
}

func (j *job) expectOn(node *localcluster.Node) {
	j.w.Helper()
	got := j.awaitPhase(v1alpha1.PhaseRunning).Workers[0].Node
	j.w.expect(got == node.Name, "%s runs on %s, not %s", j.name, got, node.Name)
}

// expectExactGPUs checks that the kubelet gave each worker just the GPUs that the status names.
// On a counted node there is only their number.
func (j *job) expectExactGPUs(s status, count, workers int) {
	j.w.Helper()
	j.w.expect(int(s.GPUs) == count && len(s.Workers) == workers, "%s has %d workers of %d GPUs, not %d of %d", j.name, len(s.Workers), s.GPUs, workers, count)
	for _, worker := range s.Workers {
		if s.NodeKind == v1alpha1.NodeCounted {
			asked := countedGPUs(j.pod(int(worker.Rank)))
			j.w.expect(asked == count && len(worker.Devices) == 0, "%s asks for %d GPUs, and the status says %v", worker.Pod, asked, worker.Devices)
			continue
		}
		var named []string
		node := cluster.Kubelet.Node(worker.Node)
		for _, device := range worker.Devices {
			named = append(named, node.DeviceName(int(device.Index)))
			j.w.expect(node.Devices()[device.Index].UUID == device.UUID, "index %d is not %s", device.Index, device.UUID)
		}
		given := cluster.Kubelet.Devices(j.w.ns, worker.Pod)
		slices.Sort(named)
		slices.Sort(given)
		j.w.expect(len(named) == count && slices.Equal(named, given), "%s was given %v, and the status says %v", worker.Pod, given, named)
	}
}

// envOf returns a container's variables as its process sees them: the last value wins.
func envOf(container corev1.Container) map[string]string {
	env := map[string]string{}
	for _, variable := range container.Env {
		env[variable.Name] = variable.Value
	}
	return env
}

// awaitGone waits until the job and its pods have been removed.
func (j *job) awaitGone() {
	j.w.Helper()
	j.w.eventually(j.name+" and its pods are gone", func() bool {
		if len(j.pods()) > 0 {
			return false
		}
		_, err := j.w.jobs().Get(j.w.ctx, j.name, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

// countedGPUs is how many nvidia.com/gpu a pod asks for.
func countedGPUs(pod *corev1.Pod) int {
	count := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})[inventory.NVIDIAResource]
	return int(count.Value())
}

// gpuContainer returns the container that gets the GPUs.
func gpuContainer(pod *corev1.Pod) corev1.Container {
	for _, container := range pod.Spec.Containers {
		_, counted := container.Resources.Limits[inventory.NVIDIAResource]
		if container.Name == pod.Annotations[v1alpha1.AnnotationGPUContainer] && (counted || len(container.Resources.Claims) > 0 || envOf(container)["GPUJOB_GPUS"] == "0") {
			return container
		}
	}
	return corev1.Container{}
}
