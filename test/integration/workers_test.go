package integration

import (
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

// expectRendezvous checks that every worker is given a name which cluster DNS would resolve to rank 0.
func (j *job) expectRendezvous() {
	w, first := j.w, j.pod(0)
	w.Helper()
	service, err := cluster.Kube.CoreV1().Services(w.ns).Get(w.ctx, first.Spec.Subdomain, metav1.GetOptions{})
	w.must(err)
	w.expect(service.Spec.ClusterIP == corev1.ClusterIPNone && service.Spec.PublishNotReadyAddresses &&
		labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(first.Labels)), "service %s", w.asJSON(service))
	for _, pod := range j.pods() {
		env := envOf(gpuContainer(pod))
		w.expect(strings.HasPrefix(env["MASTER_ADDR"]+".", first.Spec.Hostname+"."+service.Name+".") && env["PET_MASTER_ADDR"] == env["MASTER_ADDR"] &&
			strings.HasPrefix(env["JAX_COORDINATOR_ADDRESS"], env["MASTER_ADDR"]+":"), "rank 0 is %s.%s, and %s has %v", first.Spec.Hostname, service.Name, pod.Name, env)
	}
}

func TestWorkersStartTogetherAndCanFindEachOther(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:4")
	j := w.submit("job", 4, workers(2))
	j.staysQueued()
	w.expect(recorded.held(w.ns) == 0, "part of the job holds GPUs")
	w.node("b", "dgx-h100:4")
	j.expectExactGPUs(j.awaitCurrent(), 4, 2)
	j.expectRendezvous()
	for rank := range 2 {
		env, r := envOf(gpuContainer(j.pod(rank))), strconv.Itoa(rank)
		for name, want := range map[string]string{
			"GPUJOB_NAME": "job", "GPUJOB_UID": string(j.uid), "GPUJOB_ATTEMPT": "1", "GPUJOB_RANK": r, "GPUJOB_WORKERS": "2", "GPUJOB_GPUS": "4",
			"PET_NNODES": "2", "PET_NPROC_PER_NODE": "4", "PET_NODE_RANK": r, "PET_MASTER_PORT": env["MASTER_PORT"], "RANK": r, "WORLD_SIZE": "2",
		} {
			w.expect(env[name] == want && want != "", "rank %d has %s=%q, want %q", rank, name, env[name], want)
		}
	}
}

func TestOneFailureStopsAllWorkersAndNamesItsRank(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	j := w.run("job", 2, workers(3), retries(1))
	culprit := j.pod(2)
	j.exit(2, exit{ExitCode: 42, Output: "NCCL error"})
	s := j.await("runs again", func(s status) bool { return s.Attempt == 2 && s.Phase == v1alpha1.PhaseRunning })
	w.expect(s.Failures == 1 && *s.History[0].Rank == 2 && recorded.pod(w.ns, culprit.Name) != nil, "status %s", w.asJSON(s))

	j.exit(1, exit{OOM: true, Output: "loading shard 7"})
	w.expectText(strings.ToLower(j.awaitFailure(v1alpha1.ReasonOOMKilled).Message), "rank 1", "loading shard 7")
	w.awaitNothingHeld()
}

func TestARankThatSucceededAndWasCollectedIsNotRunAgain(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	j := w.run("job", 1, workers(2))
	done := j.pod(1)
	j.exit(1, exit{})
	j.await("notes rank 1", func(s status) bool { return s.Workers[1].Phase == corev1.PodSucceeded })
	w.deletePod(done.Name, metav1.DeleteOptions{})
	w.eventually("the pod is gone", func() bool { return len(j.pods()) == 1 })
	w.consistently("rank 0 runs on alone", func() bool { return j.status().Phase == v1alpha1.PhaseRunning && len(recorded.podsEver(j.uid)) == 2 })
	j.exit(0, exit{})
	w.expect(j.awaitPhase(v1alpha1.PhaseSucceeded).Attempt == 1, "it ran again")
}

func TestARefusalAtAnyStepTakesTheWholeAttemptBack(t *testing.T) {
	t.Parallel()
	for _, step := range []string{"create services", "create pods", "create resourceclaims", "update resourceclaims/status", "create pods/binding"} {
		t.Run(step, func(t *testing.T) {
			w := parallel(t)
			w.node("a", "dgx-h100:3")
			// Two of the three workers get through, the first time.
			var calls atomic.Int32
			allow := proxy.Intercept(w.writesOf(step), localcluster.Hook{Before: func(localcluster.Request) localcluster.Verdict {
				if calls.Add(1) <= 2 && step != "create services" {
					return localcluster.Pass
				}
				return http.StatusForbidden
			}})
			defer allow()
			j := w.submit("job", 1, workers(3))
			j.awaitQueued("injected by the proxy")
			// A worker that was bound before the refusal may have a log, and is kept for it.
			w.eventually("nothing of it is left", func() bool {
				return recorded.held(w.ns) == 0 && (len(j.pods()) == 0 || step == "create pods/binding" && j.hasStopped())
			})
			allow()
			s := j.awaitCurrent()
			j.expectExactGPUs(s, 1, 3)
			w.expect(s.Failures == 0, "the refusal spent a retry")
		})
	}
}
