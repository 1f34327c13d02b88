package lifecycle

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// FuzzDecisions takes a job through many syncs while its pods and claims change at random, in
// ways that no well-behaved cluster would. The status is fed back, since only the controller writes it.
// go test runs the seeds; go test -fuzz FuzzDecisions ./internal/lifecycle searches further.
func FuzzDecisions(f *testing.F) {
	for seed := range uint64(300) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		w := &fuzzWorld{Rand: rand.New(rand.NewPCG(seed, 0)), job: newJob("job"), now: noon, seen: map[string]PodHistory{}}
		var spec Spec
		var admission Admission
		for range 30 {
			w.change()
			cache := cluster.NewSnapshot(w.objects()...)
			spec = spec.Updated(w.job, w.now)
			o := Observe(w.job, cache, Remembered{Spec: spec, PodHistory: w.history}, w.now)
			admission.Update(o)
			timer := &Timer{Now: w.now}
			plan := Decide(o, w.schedule(cache, o, RequestRoom(o, &admission, nil, w.IntN(2) == 0, timer)), timer)
			if problem := checkPlan(w.job, plan); problem != "" {
				t.Fatalf("%s\nbefore: %+v\nafter: %+v", problem, w.job.Status, plan.Status)
			}
			if !plan.Undecided {
				w.job.Status = plan.Status
			}
		}
	})
}

func checkPlan(job *v1alpha1.GPUJob, p *Plan) string {
	before, after := &job.Status, &p.Status
	encoded, err := json.Marshal(after)
	switch {
	case err != nil || len(encoded) > 1<<20:
		return "the status cannot be stored"
	case p.Undecided:
	case after.Phase == "" || after.Phase != v1alpha1.PhaseRunning && after.Reason == "":
		return "the job does not say why it is not running"
	case before.Phase.Finished() && after.Phase != before.Phase:
		return "a finished job has changed"
	case after.HeldSeconds < before.HeldSeconds || after.GPUSeconds < before.GPUSeconds || after.Failures < before.Failures:
		return "a count has fallen"
	case len(after.Workers) > podset.MaxWorkers || after.GPUs > podset.MaxGPUs || len(after.History) > historyLength:
		return "the status is larger than any job's"
	case strings.ContainsAny(after.Message, "\x1b\n"):
		return "the message is not one line of text"
	case slices.ContainsFunc(p.SaveOutputOf, func(pod *corev1.Pod) bool {
		number, _, _ := podset.ParseName(job, pod.Name)
		return RecordOf(after, number) == nil
	}):
		return "an output has nowhere to go"
	case p.Launch && !MayStart(job):
		return "a job is launched that may not start"
	case before.Stopping == nil && slices.ContainsFunc(slices.Concat(p.StopPods, p.DeletePods), func(pod *corev1.Pod) bool {
		number, _, _ := podset.ParseName(job, pod.Name)
		return number >= NextAttempt(before)
	}):
		return "a worker is stopped before the cause is stored"
	}
	return ""
}

type fuzzWorld struct {
	*rand.Rand
	job    *v1alpha1.GPUJob
	now    time.Time
	pods   []*corev1.Pod
	claims []*resourcev1.ResourceClaim
	seen   map[string]PodHistory
}

func pick[T any](w *fuzzWorld, from ...T) T { return from[w.IntN(len(from))] }

func (w *fuzzWorld) time() metav1.Time {
	return metav1.NewTime(pick(w, w.now, w.now.Add(-time.Minute), w.now.Add(time.Hour), time.Time{}))
}

func (w *fuzzWorld) text() string {
	return pick(w, "", "main", "sidecar", "Evicted", "DeadlineExceeded", "OOMKilled", "Unknown", "ContainerStatusUnknown", "\x1b[31m\xff\n", strings.Repeat("é", 3000))
}

func (w *fuzzWorld) change() {
	w.now = w.now.Add(pick(w, 0, time.Second, 10*time.Second, time.Hour))
	for range w.IntN(4) {
		attempt, rank := NextAttempt(&w.job.Status)+pick[int32](w, 0, 0, 0, 0, -1, 1), pick[int32](w, 0, 0, 1, 1, 2, 600)
		pod := w.pod(attempt, rank)
		w.pods = append(slices.DeleteFunc(w.pods, func(old *corev1.Pod) bool { return old.Name == pod.Name || w.IntN(10) == 0 }), pod)
		w.claims = append(slices.DeleteFunc(w.claims, func(*resourcev1.ResourceClaim) bool { return w.IntN(10) == 0 }), w.claim(pod, attempt, rank))
	}
	if spec := &w.job.Spec; w.IntN(4) == 0 {
		w.job.Generation++
		spec.Workers, spec.BackoffLimit, spec.Suspend, spec.Cancel = pick[int32](w, 1, 2, 3), pick[int32](w, 0, 100, 100), w.IntN(8) == 0, spec.Cancel || w.IntN(30) == 0
		spec.TimeLimitSeconds, spec.TTLSecondsAfterFinished = pick(w, nil, nil, new(int32(7200))), pick(w, nil, new(int32(0)))
	}
}

func (w *fuzzWorld) pod(attempt, rank int32) *corev1.Pod {
	pod := podset.Pod(w.job, attempt, rank)
	pod.UID, pod.CreationTimestamp = types.UID(pod.Name+pick(w, "", "", "", "-again")), metav1.NewTime(w.now)
	devices := make([]v1alpha1.Device, pick(w, 0, 1, 1, 1, 1000))
	podset.Place(pod, podset.Placement{Revision: w.text(), Workers: pick[int32](w, 2, 2, 1, -1, 1<<30), Node: pick(w, "a", "a", w.text()), Devices: devices}, w.IntN(4) == 0)
	pod.Spec.NodeName = pick(w, "a", "a", "a", "gone", "")
	for range w.IntN(3) {
		pick(w,
			func() { pod.Annotations[v1alpha1.AnnotationGPUContainer] = w.text() },
			func() { pod.Annotations[podset.AnnotationPlacement] = w.text() },
			func() { pod.DeletionTimestamp = new(w.time()) },
			func() { pod.OwnerReferences = nil },
			func() { pod.Spec.Containers[0].Resources.Claims = nil },
			func() {
				pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{pick[corev1.ResourceName](w, "cpu", inventory.NVIDIAResource): resource.MustParse("9e99")}
			},
			func() { pod.Status.Reason, pod.Status.Message = w.text(), w.text() },
			func() {
				kind := pick(w, corev1.DisruptionTarget, corev1.PodScheduled, podset.ConditionAbandoned)
				pod.Status.Conditions = []corev1.PodCondition{{Type: kind, Status: pick(w, corev1.ConditionTrue, corev1.ConditionFalse), Reason: corev1.PodReasonUnschedulable}}
			},
			func() { pod.Status.InitContainerStatuses = []corev1.ContainerStatus{w.containerStatus(w.text())} },
		)()
	}
	pod.Status.Phase = pick(w, corev1.PodPending, corev1.PodRunning, corev1.PodRunning, corev1.PodSucceeded, corev1.PodFailed, corev1.PodUnknown)
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{w.containerStatus("main"), w.containerStatus("sidecar")}[:pick(w, 0, 1, 2, 2, 2)]
	return pod
}

func (w *fuzzWorld) containerStatus(name string) corev1.ContainerStatus {
	return corev1.ContainerStatus{Name: name, State: pick(w,
		corev1.ContainerState{},
		corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
		corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: w.text(), Message: w.text()}},
		corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: w.time()}},
		corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: pick[int32](w, 0, 1), Reason: w.text(), Message: w.text(), FinishedAt: w.time()}},
	)}
}

func (w *fuzzWorld) claim(pod *corev1.Pod, attempt, rank int32) *resourcev1.ResourceClaim {
	claim := podset.Claim(w.job, pod, attempt, rank)
	claim.UID, claim.CreationTimestamp = types.UID(fmt.Sprint(w.Int())), metav1.NewTime(w.now)
	claim.Status = podset.Allocation(pod, pick(w, "a", "a", "gone"), []v1alpha1.Device{{UUID: fmt.Sprint("gpu-", w.IntN(5))}})
	nothing := func() {}
	pick(w, nothing, nothing, nothing, nothing, nothing,
		func() { claim.Status = resourcev1.ResourceClaimStatus{} },
		func() { claim.Status.ReservedFor = nil },
		func() { claim.Labels, claim.OwnerReferences = nil, nil },
		func() { claim.Name = w.text() },
	)()
	return claim
}

func (w *fuzzWorld) objects() []runtime.Object {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: pick(w, corev1.ConditionTrue, corev1.ConditionTrue, corev1.ConditionUnknown)}}
	node.Status.Allocatable = corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110")}
	slice := &resourcev1.ResourceSlice{Spec: resourcev1.ResourceSliceSpec{Driver: inventory.Driver, NodeName: &node.Name, Pool: resourcev1.ResourcePool{Name: "a"}}}
	for i := range 4 {
		slice.Spec.Devices = append(slice.Spec.Devices, inventory.Encode(gpu.Device{UUID: fmt.Sprint("gpu-", i), Index: i, Fault: pick(w, "", "", "", "", "", "XID 79")}))
	}
	objects := []runtime.Object{w.job, node, slice}
	for _, pod := range w.pods {
		objects = append(objects, pod)
	}
	for _, claim := range w.claims {
		objects = append(objects, claim)
	}
	return objects
}

func (w *fuzzWorld) history(name string, cached *corev1.Pod) (PodHistory, bool) {
	h := w.seen[name]
	if h.Stopped = cached == nil || podset.Deleting(cached); cached != nil {
		h.Last = cached
	}
	if !h.Stopped {
		h.BeforeStop = cached
	}
	w.seen[name] = h
	return h, true
}

// schedule asks a real scheduler, so that the translation and a pass meet the same objects.
func (w *fuzzWorld) schedule(cache *cluster.Cache, o *Observation, r Request) QueueState {
	s, id := scheduler.New(), cluster.IDOf(o.Job)
	cluster.NewTranslator(cache, s).SyncAll()
	if run := o.Run(); run != nil {
		s.SetRun(*run)
	}
	if r.Entry != nil && r.Promised != nil {
		s.Restore(*r.Entry, *r.Promised)
	} else if r.Entry != nil {
		s.Enqueue(*r.Entry)
	}
	s.Pass(w.now)
	q := QueueState{Blocked: r.Blocked, Grant: s.Grant(id), Turn: s.Turn(id)}
	if wait, ok := s.Explain(id, w.now); ok {
		q.Wait = &wait
	}
	return q
}
