//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

var raceSize = flag.Int("race-size", 20, "how many jobs, and how many other pods, race for the shared nodes")

const (
	// raceArrival is the time between jobs. It is shorter than the nodes need, so that a queue forms.
	raceArrival = 500 * time.Millisecond
	// leaderLife is how long each leader works before it is killed.
	leaderLife = 8 * time.Second
)

// raceScript writes what happened to a folder that all nodes share. A GPU is locked by making a folder of its name,
// which fails if another container has it. The workers of a gang end only when all have started.
const raceScript = `
	me="${GPUJOB_NAME:-$HOSTNAME} ${GPUJOB_ATTEMPT:-1}"
	gpus=$(nvidia-smi --query-gpu=uuid --format=csv,noheader)
	cd /data
	trap 'rmdir $gpus' EXIT
	trap 'exit 1' TERM
	mkdir $gpus || echo "$me found a GPU in use among" $gpus >>faults
	[ $(wc -w <<<"$gpus") = $WANTED ] || echo "$me asked for $WANTED GPUs and has" $gpus >>faults
	echo "$me" >>starts
	until [ $(grep -cx "$me" starts) -ge ${WORLD_SIZE:-1} ]; do sleep 0.5; done
	sleep 1`

// race is jobs and other pods that compete for the same nodes.
type race struct {
	*user
	dir string
	// starts is how many containers each job or other pod is to start, by its name.
	starts map[string]int
	gangs  int
}

func TestJobsAndOtherPodsRaceWhileTheControllerIsKilled(t *testing.T) {
	unshareAtEnd(t, nodeB)
	share(t, nodeB)
	useCounted(t, nodeA, nodeC)
	awaitMode(t, nodeB, true, false)
	u := newUser(t)
	u.claimTemplate(1)
	u.claimTemplate(2)
	r := &race{user: u, dir: sharedDir + "/" + u.namespace, starts: map[string]int{}}
	pods := trackPods(t, u.namespace)

	began, random := time.Now(), rand.New(rand.NewPCG(1, 1))
	killer := leaderKiller{t: t}
	var all []v1alpha1.GPUJob
	for i := 0; len(all) < *raceSize; i++ {
		if i < *raceSize {
			r.submitPair(i, random)
		}
		time.Sleep(raceArrival)
		killer.step()
		progress := pods.check()
		// Listing hundreds of jobs all along would take the CPU from what is tested.
		if progress.others == *raceSize && i%4 == 0 {
			all = r.finishedJobs()
		}
		if time.Since(progress.ended) > patience {
			t.Fatalf("no pod has ended for %v; %d jobs and %d other pods are done", patience, len(r.finishedJobs()), progress.others)
		}
	}
	took := time.Since(began)

	endings, kinds := r.checkJobs(all)
	r.checkContainers()
	awaitNoReservedTaint(t, nodeA, nodeB, nodeC)
	peak := pods.check().peak
	if killer.kills < 2 || kinds[v1alpha1.NodeCounted] == 0 || kinds[v1alpha1.NodeSharedAgent] == 0 {
		t.Errorf("this was no race: %d leaders were killed, and the jobs ran on %v", killer.kills, kinds)
	}
	t.Logf("%d jobs (%d gangs) and %d other pods took %v, and %d leaders were killed", len(all), r.gangs, *raceSize, took.Round(time.Second), killer.kills)
	t.Logf("jobs by kind of node: %v; attempts by ending: %v; most simulated GPUs in use: %v", kinds, endings, peak)
	t.Logf("the agent's fence refused %d pods at first", strings.Count(u.kubectl("get", "events", "--field-selector=reason=FailedPrepareDynamicResources"), "still prepared"))
}

// submitPair submits a job, and a pod that asks for nvidia.com/gpu or has a claim.
func (r *race) submitPair(i int, random *rand.Rand) {
	equip := func(meta *metav1.ObjectMeta, pod *corev1.PodSpec, gpus int) {
		meta.Labels = map[string]string{labelGPUs: strconv.Itoa(gpus)}
		pod.Containers[0].Env = []corev1.EnvVar{{Name: "WANTED", Value: strconv.Itoa(gpus)}}
		mount(pod, r.dir, "/data")
	}

	name, workers, gpus := fmt.Sprint("job-", i), 1, 1+random.IntN(4)
	if i%4 == 0 {
		// Some are too large for one node.
		workers, gpus = 2, []int{5, 2, 3}[r.gangs%3]
		r.gangs++
	}
	r.starts[name] = workers
	r.submit(name, raceScript, onShared, sized(int32(workers), int32(gpus)), func(spec *v1alpha1.GPUJobSpec) {
		equip(&spec.Template.ObjectMeta, &spec.Template.Spec, gpus)
	})

	meta, gpus := metav1.ObjectMeta{Name: fmt.Sprint("other-", i)}, 1+random.IntN(2)
	pod := countedPod(raceScript, gpus)
	if i%3 == 0 {
		pod = claimingPod(raceScript, gpus)
	}
	equip(&meta, &pod, gpus)
	r.starts[meta.Name] = 1
	r.createPod(meta, pod)
}

func (r *race) finishedJobs() []v1alpha1.GPUJob {
	list, err := jobs.GPUJobV1alpha1().GPUJobs(r.namespace).List(ctx, metav1.ListOptions{})
	must(r.t, err)
	return slices.DeleteFunc(list.Items, func(job v1alpha1.GPUJob) bool { return !job.Status.Phase.Finished() })
}

// checkJobs checks that all succeeded with no retry spent, and counts how their attempts ended and where they ran.
func (r *race) checkJobs(all []v1alpha1.GPUJob) (endings map[string]int, kinds map[v1alpha1.NodeKind]int) {
	endings, kinds = map[string]int{}, map[v1alpha1.NodeKind]int{}
	for _, job := range all {
		if job.Status.Phase != v1alpha1.PhaseSucceeded || job.Status.Failures > 0 {
			r.t.Errorf("%s is %s with %d failures: %+v", job.Name, job.Status.Phase, job.Status.Failures, job.Status.History)
		}
		kinds[job.Status.NodeKind]++
		for _, attempt := range job.Status.History {
			endings[attempt.Reason]++
		}
	}
	return endings, kinds
}

// checkContainers reads what the containers wrote. Each job must have started once, with all its workers.
func (r *race) checkContainers() {
	read := func(file string) string {
		return docker(r.t, "exec", nodeA, "sh", "-c", `touch "$0"; cat "$0"`, r.dir+"/"+file)
	}
	if faults := read("faults"); faults != "" {
		r.t.Errorf("the containers report:\n%s", faults)
	}
	started := map[string]map[string]int{}
	for line := range strings.Lines(read("starts")) {
		name, attempt, _ := strings.Cut(strings.TrimSpace(line), " ")
		if started[name] == nil {
			started[name] = map[string]int{}
		}
		started[name][attempt]++
	}
	for name, want := range r.starts {
		if !slices.Equal(slices.Collect(maps.Values(started[name])), []int{want}) {
			r.t.Errorf("%s was to start %d containers in one attempt; by attempt it started %v", name, want, started[name])
		}
	}
}

// leaderKiller kills each leader once it has led for leaderLife.
type leaderKiller struct {
	t      *testing.T
	leader string
	since  time.Time
	kills  int
}

func (k *leaderKiller) step() {
	leases := kube.CoordinationV1().Leases(systemNamespace)
	lease, err := leases.Get(ctx, controller, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return
	}
	must(k.t, err)
	if holder := ptr.Deref(lease.Spec.HolderIdentity, ""); holder != k.leader {
		k.leader, k.since = holder, time.Now()
	}
	if time.Since(k.since) < leaderLife {
		return
	}
	for _, pod := range systemPods(k.t, controller) {
		if statuses := pod.Status.ContainerStatuses; !strings.HasPrefix(k.leader, pod.Name) || len(statuses) == 0 || statuses[0].State.Running == nil {
			continue
		}
		kill(k.t, pod)
		k.kills++
		// The kubelet would restart it ever more slowly, and the standby would wait 15 s for the lease to expire.
		must(k.t, kube.CoreV1().Pods(systemNamespace).Delete(ctx, pod.Name, metav1.DeleteOptions{}))
		must(k.t, leases.Delete(ctx, controller, metav1.DeleteOptions{}))
	}
}
