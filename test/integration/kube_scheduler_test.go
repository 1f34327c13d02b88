package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	model "github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// The real kube-scheduler judges gpujob's placements on random clusters. It measures a pinned pod's
// spread against that pod's node alone. So these pods are not pinned: each asks for a resource that only its node has.
func TestKubeSchedulerAgreesWithEveryPlacement(t *testing.T) {
	t.Parallel()
	var placed, refused atomic.Int32
	t.Cleanup(func() {
		if t.Logf("%d placements and %d refusals were compared", placed.Load(), refused.Load()); placed.Load() < 20 || refused.Load() < 3 {
			t.Error("that is too few")
		}
	})
	for seed := range uint64(*oracleSeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			o := newOracle(parallel(t), seed)
			for i := range 6 {
				job := o.randomJob(fmt.Sprint("job", i))
				switch slots := o.place(job); {
				case slots != nil:
					o.expectBound(job, slots)
					placed.Add(1)
				case job.Spec.Workers == 1:
					o.expectRefused(job)
					refused.Add(1)
				}
			}
		})
	}
}

type oracle struct {
	*world
	other  *world
	random *rand.Rand
}

func pick[T any](o *oracle, from ...T) T { return from[o.random.IntN(len(from))] }

func onlyOn(node string) string { return "test.gpujob.dev/" + node }

func newOracle(w *world, seed uint64) *oracle {
	o := &oracle{w, w.neighbour(), rand.New(rand.NewPCG(seed, 0))}
	w.staticClass(storagev1.VolumeBindingWaitForFirstConsumer)
	for i := range 3 + o.random.IntN(3) {
		name := fmt.Sprint(i)
		node := w.node(name, "dgx-h100", offering(onlyOn(w.ns+"-"+name), "100"), w.labelled(pick(o, labelRack, labelRack, labelRack, labelRack, "unracked"), pick(o, "a", "b", "c")))
		for range o.random.IntN(2) {
			w.disk(node)
		}
	}
	for i := range o.random.IntN(4) {
		template := w.manifest("", 1, o.randomRule(), app(pick(o, "red", "blue"))).Spec.Template
		pick(o, w, o.other).bystander(fmt.Sprint("other", i), pick(o, w.nodes...), func(pod *corev1.Pod) {
			pod.Labels, pod.Spec.Affinity = template.Labels, template.Spec.Affinity
			pod.Spec.Containers[0].Ports = template.Spec.Containers[0].Ports
		})
	}
	return o
}

func (o *oracle) randomRule() change {
	name, key, namespaces := pick(o, "red", "blue"), pick(o, corev1.LabelHostname, labelRack), pick(o, nil, nil, []string{o.ns, o.other.ns})
	return pick(o, all(), awayFrom(name, key, namespaces...), near(name, key, namespaces...), spreadOver(name, key), podSpec(hostPort), o.mountsScratch)
}

func (o *oracle) randomJob(name string) *v1alpha1.GPUJob {
	job := o.manifest(name, pick[int32](o, 1, 4), workers(pick[int32](o, 1, 1, 2, 3, 4)), app(pick(o, "red", "blue")), o.randomRule(), o.randomRule())
	job.Namespace, job.UID = o.ns, "uid"
	return job
}

// place asks a new scheduler, which is told of the cluster as the controller's is.
func (o *oracle) place(job *v1alpha1.GPUJob) []scheduler.Slot {
	cache, core, ours := model.NewSnapshot(), cluster.Kube.CoreV1(), metav1.ListOptions{LabelSelector: labelWorld + "=" + o.pool}
	add := func(list runtime.Object, err error) {
		o.must(err)
		o.must(meta.EachListItem(list, func(item runtime.Object) error { cache.Add(item); return nil }))
	}
	add(core.Nodes().List(o.ctx, ours))
	add(core.PersistentVolumes().List(o.ctx, ours))
	add(core.Pods(o.ns).List(o.ctx, metav1.ListOptions{}))
	add(core.Pods(o.other.ns).List(o.ctx, metav1.ListOptions{}))
	add(cluster.Kube.StorageV1().StorageClasses().List(o.ctx, metav1.ListOptions{}))
	for _, node := range o.nodes {
		add(cluster.Kube.ResourceV1().ResourceSlices().List(o.ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name}))
	}
	volumes, err := cache.VolumeNeedsOf(o.ns, &job.Spec.Template.Spec)
	o.must(err)
	s := scheduler.New()
	model.NewTranslator(cache, s).SyncAll()
	s.Enqueue(model.WaitingJob(job, 0, model.Restrict(podset.Demand(job), []model.VolumeNeeds{volumes}, nil), scheduler.Usage{}))
	s.Pass(time.Now())
	return s.Grant(model.IDOf(job)).Slots
}

// createPod leaves the choice to kube-scheduler if node is empty.
func (o *oracle) createPod(job *v1alpha1.GPUJob, rank int, node string) string {
	pod := o.plainPod(fmt.Sprint(job.Name, "-", rank))
	pod.Labels, pod.Spec = job.Spec.Template.Labels, *job.Spec.Template.Spec.DeepCopy()
	if node != "" {
		pod.Spec.Containers[0].Resources.Limits = resources(onlyOn(node), "1")
	}
	o.ok(cluster.Kube.CoreV1().Pods(o.ns).Create(o.ctx, pod, metav1.CreateOptions{}))
	return pod.Name
}

func (o *oracle) expectBound(job *v1alpha1.GPUJob, slots []scheduler.Slot) {
	var pods []string
	for rank, slot := range slots {
		pods = append(pods, o.createPod(job, rank, slot.Node))
	}
	o.eventually("kube-scheduler binds all workers of "+o.asJSON(job.Spec), func() bool {
		return !slices.ContainsFunc(pods, func(name string) bool { pod := recorded.pod(o.ns, name); return pod == nil || pod.Spec.NodeName == "" })
	})
}

// expectRefused shows that gpujob is no stricter than kube-scheduler.
func (o *oracle) expectRefused(job *v1alpha1.GPUJob) {
	name := o.createPod(job, 0, "")
	o.eventually("kube-scheduler refuses "+o.asJSON(job.Spec), func() bool {
		pod := recorded.pod(o.ns, name)
		return pod != nil && podset.Condition(pod, corev1.PodScheduled, corev1.ConditionFalse) != nil
	})
	o.consistently("it has no node", func() bool { return recorded.pod(o.ns, name).Spec.NodeName == "" })
	o.deletePod(name, metav1.DeleteOptions{})
}
