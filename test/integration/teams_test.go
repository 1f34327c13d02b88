package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/pkg/generated/clientset/versioned"
	"github.com/gpujob/gpujob/test/localcluster"
)

// One GPUQuota makes the jobs of every namespace borrow, so no test that has one runs in parallel.

func quotaYAML(name, spec string) string {
	return fmt.Sprintf("{apiVersion: gpujob.dev/v1alpha1, kind: GPUQuota, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// team sets the namespace's GPUQuota, and waits until the controller has answered it.
func (w *world) team(spec string) v1alpha1.GPUQuotaStatus {
	w.Helper()
	w.kubectl(quotaYAML("default", spec), "apply", "-f", "-")
	w.Cleanup(func() { w.kubectl("", "delete", "gpuquota", "default", "--ignore-not-found") })
	return w.awaitTeam("is answered", func(v1alpha1.GPUQuotaStatus) bool { return true })
}

func (w *world) awaitTeam(what string, holds func(v1alpha1.GPUQuotaStatus) bool) (last v1alpha1.GPUQuotaStatus) {
	w.Helper()
	w.eventually("the GPUQuota "+what, func() bool {
		quota, err := cluster.Jobs.GPUJobV1alpha1().GPUQuotas(w.ns).Get(w.ctx, "default", metav1.GetOptions{})
		w.must(err)
		last = quota.Status
		return last.ObservedGeneration == quota.Generation && holds(last)
	})
	return last
}

// submitAs names a user, as that user.
func (w *world) submitAs(user, name string, count int32, changes ...change) *job {
	w.Helper()
	object := w.manifest(name, count, changes...)
	object.Annotations = map[string]string{v1alpha1.AnnotationUser: user}
	w.kubectl(w.asJSON(object), "create", "-f", "-", "--as="+user, "--as-group=system:masters")
	return w.follow(name)
}

func (j *job) awaitBorrowed(borrowed bool) status {
	j.w.Helper()
	return j.await(fmt.Sprint("runs with borrowed ", borrowed), func(s status) bool {
		return s.Phase == v1alpha1.PhaseRunning && s.Borrowed == borrowed && (s.ReclaimableTime != nil) == borrowed
	})
}

func TestATeamLendsIdleGPUsAndGetsThemBack(t *testing.T) {
	w := withoutController(t)
	controller := w.startController(localcluster.ControllerOptions{Flags: []string{"--reclaim-after=3s"}})
	guests := w.neighbour()
	w.node("a", "dgx-h100")
	urgent := guests.priority(1000, corev1.PreemptLowerPriority)
	old := guests.run("old", 4, urgent)
	w.expect(!old.status().Borrowed, "a job borrows where there is no GPUQuota")

	w.team("guaranteed: [{gpus: 4, model: H100}]")
	old.awaitBorrowed(true)
	old.awaitRanFor(2 * time.Second)
	young := guests.run("young", 4, urgent)
	young.awaitBorrowed(true)
	young.awaitRanFor(3 * time.Second)
	owner := w.run("owner", 4)
	owner.awaitBorrowed(false)
	s := young.awaitQueued("borrowed", "namespace "+w.ns)
	w.expect(s.Failures == 0 && !s.Borrowed && s.History[0].Reason == v1alpha1.ReasonReclaimed, "the borrower has %+v", s)
	w.expect(s.History[0].GPUs == 4 && strings.Contains(s.History[0].Model, "H100") && s.History[0].GPUSeconds == s.GPUSeconds, "its record is %+v", s.History[0])

	// The guests' priority is far higher, and a new leader knows who is guaranteed.
	extra := w.submit("extra", 2)
	extra.awaitQueued("does not fit what is left of its team's guarantee of 4")
	controller.Kill()
	w.startController(localcluster.ControllerOptions{})
	young.staysQueued()
	w.stayUndisturbed(owner, old)

	young.edit(cancelled)
	old.edit(cancelled)
	extra.awaitBorrowed(true)
	w.submit("waits", 8)
	w.awaitTeam("counts its GPUs", func(s v1alpha1.GPUQuotaStatus) bool {
		return s.Guaranteed == 4 && s.Held == 6 && s.Borrowed == 2 && s.Waiting == 8 && s.Warnings == nil
	})
	metrics, err := w.controller.Metrics(w.ctx)
	w.must(err)
	borrowed, recent := fmt.Sprintf(`gpujob_team_gpus{namespace=%q,state="borrowed"}`, w.ns), fmt.Sprintf(`gpujob_team_recent_gpu_seconds{namespace=%q}`, w.ns)
	w.expect(metrics[borrowed] == 2 && metrics[recent] > 0, "%s is %v and %s is %v", borrowed, metrics[borrowed], recent, metrics[recent])
	owner.succeedsIn(1, 0)
	extra.awaitBorrowed(false)
}

func TestAGuaranteeThatCannotBeKeptIsReportedAndBreaksNothing(t *testing.T) {
	w := alone(t)
	w.node("a", "dgx-h100")
	w.team("guaranteed: [{gpus: 4096}, {gpus: 8, model: Z9}]")
	s := w.awaitTeam("has both warnings", func(s v1alpha1.GPUQuotaStatus) bool { return len(s.Warnings) == 2 })
	w.expectText(strings.Join(s.Warnings, "\n"), `the model "Z9", which no GPU matches`, "add up to 4096 GPUs")
	w.run("train", 8).awaitBorrowed(false)
	w.team("guaranteed: [{gpus: 8}]")
	w.awaitTeam("has no warning", func(s v1alpha1.GPUQuotaStatus) bool { return s.Warnings == nil })
}

func TestCapsHoldWithoutWritingASpecOrEndingARun(t *testing.T) {
	w := alone(t)
	w.node("a", "dgx-h100")
	before := w.submitAs("u1", "before", 3, slowToStop)
	before.awaitPhase(v1alpha1.PhaseRunning)
	w.team("maxGPUs: 6, maxGPUsPerUser: 2, maxPriority: 10, defaultTimeSeconds: 2, maxTimeSeconds: 600, maxGraceSeconds: 2")

	unlimited := w.submit("unlimited", 1)
	s := unlimited.awaitFailure(v1alpha1.ReasonTimeLimit)
	stored, err := w.jobs().Get(w.ctx, "unlimited", metav1.GetOptions{})
	w.must(err)
	w.expect(ptr.Deref(s.TimeLimitSeconds, 0) == 2 && stored.Spec.TimeLimitSeconds == nil && stored.Generation == 1, "got %+v", stored)

	long := w.submit("long", 2, timeLimit(601), slowToStop, w.priority(1000, corev1.PreemptLowerPriority))
	w.expect(long.awaitQueued("601 s", "maxTimeSeconds").Reason == "TimeLimitTooLong", "the reason is %s", long.status().Reason)
	long.edit(timeLimit(600))
	s = long.awaitCurrent()
	w.expect(s.Priority == 10 && *long.pod(0).Spec.TerminationGracePeriodSeconds == 2, "its priority is %d", s.Priority)
	long.edit(timeLimit(86400))
	s = long.await("is warned thrice", func(s status) bool { return len(s.Warnings) == 3 })
	w.expectText(strings.Join(s.Warnings, "\n"), "priority of 1000 counts as 10", "grace period of 600 s counts as 2 s", "so it counts as 10m")
	w.expect(*s.TimeLimitSeconds == 600, "a running job raised its limit to %d", *s.TimeLimitSeconds)

	w.submit("nameless", 1, timeLimit(600)).awaitQueued("maxGPUsPerUser", "name no user")
	second := w.submitAs("u1", "second", 1, timeLimit(600))
	second.awaitQueued("its user's other jobs hold 3", "maxGPUsPerUser")
	w.submitAs("u2", "other", 2, timeLimit(600)).awaitQueued("the namespace's other jobs hold 5", "(maxGPUs)")
	w.stayUndisturbed(before)

	// Its pod was made before the cap, and is deleted with more grace still.
	w.deletePod(before.pod(0).Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(86400))})
	before.await("has lost its pod", func(s status) bool { return len(s.History) == 1 && s.TimeLimitSeconds == nil })
}

func TestOnlyAnAdminWritesAQuotaAndNobodyPosesAsAnother(t *testing.T) {
	w := alone(t)
	_, jobs := w.editor()
	me, api := w.ns+"-user", jobs.GPUJobV1alpha1().GPUJobs(w.ns)
	create := func(name, user string) error {
		object := w.manifest(name, 1, suspended(true))
		if user != "" {
			object.Annotations = map[string]string{v1alpha1.AnnotationUser: user}
		}
		_, err := api.Create(w.ctx, object, metav1.CreateOptions{})
		return err
	}
	annotate := func(name, value string) error {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"gpujob.dev/user":%s}}}`, value)
		_, err := api.Patch(w.ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	}
	w.must(create("mine", me), create("nobodys", ""))
	w.follow("mine").edit(gpus(2))
	w.follow("mine").awaitPhase(v1alpha1.PhaseSuspended)
	for what, err := range map[string]error{
		"posing": create("posing", "another"), "changing": annotate("mine", `"another"`), "removing": annotate("mine", "null"), "adding": annotate("nobodys", `"`+me+`"`),
	} {
		w.expect(apierrors.IsForbidden(err) && strings.Contains(err.Error(), "gpujob.dev/user"), "%s: %v", what, err)
	}

	for _, bad := range [][3]string{
		{"mine", "", "its name must be default"}, {"default", "maxGPUs: -1", "maxGPUs"}, {"default", "guaranteed: [{model: H100}]", "gpus: Required"},
		{"default", "defaultTimeSeconds: 2, maxTimeSeconds: 1", "at most maxTimeSeconds"}, {"default", "maxTimeSeconds: 99999999999", "maxTimeSeconds"},
	} {
		_, err := cluster.Kubectl(w.ctx, quotaYAML(bad[0], bad[1]), "-n", w.ns, "create", "-f", "-")
		w.expect(err != nil && strings.Contains(err.Error(), bad[2]), "%v: %v", bad, err)
	}
	w.team("maxGPUs: 1")
	for _, role := range []string{"view", "admin"} {
		config, err := cluster.UserConfig(w.ns + role)
		w.must(err, cluster.Grant(w.ctx, w.ns+role, role, w.ns))
		quotas := versioned.NewForConfigOrDie(config).GPUJobV1alpha1().GPUQuotas(w.ns)
		var quota *v1alpha1.GPUQuota
		w.eventually(role+" may read it", func() bool { quota, err = quotas.Get(w.ctx, "default", metav1.GetOptions{}); return err == nil })
		_, updateErr := quotas.Update(w.ctx, quota, metav1.UpdateOptions{})
		_, statusErr := quotas.UpdateStatus(w.ctx, quota, metav1.UpdateOptions{})
		errs := []error{updateErr, statusErr, quotas.Delete(w.ctx, "default", metav1.DeleteOptions{})}
		w.expect(!slices.ContainsFunc(errs, func(err error) bool { return !apierrors.IsForbidden(err) }), "%s: %v", role, errs)
	}
}
