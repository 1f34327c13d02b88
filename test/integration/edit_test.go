package integration

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestAnEditReplacesTheWorkersAndKeepsTheirGPUsFromOthers(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	j := w.run("job", 1, slowToStop)
	old := j.status().Workers[0].Devices[0]
	j.edit(gpus(2))
	j.awaitSignal(0)
	rival := w.submit("rival", 1)
	rival.staysQueued()
	j.exit(0, exit{})
	s := j.awaitRestart(v1alpha1.ReasonEdited)
	j.expectExactGPUs(s, 2, 1)
	w.expect(slices.Contains(s.Workers[0].Devices, old) && isCurrent(s), "status %s", w.asJSON(s))
	w.expect(len(recorded.podsEver(rival.uid)) == 0, "the rival slipped in")
}

func TestEachKindOfChangeReplacesTheWorkersOnTheirOwnGPUs(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	w.node("b", "dgx-h100")
	j := w.run("job", 2)
	home := j.status().Workers[0]
	for i, edit := range []change{
		image("train:2"),
		func(s *spec) { s.Template.Labels = map[string]string{"run": "2"} },
		func(s *spec) { s.GPUSelector = &v1alpha1.GPUSelector{NVLink: true} },
	} {
		j.edit(edit)
		s := j.awaitCurrent()
		w.expect(int(s.Attempt) == i+2 && s.Failures == 0 && slices.Equal(s.Workers[0].Devices, home.Devices), "after edit %d: %s", i, w.asJSON(s))
	}
	w.expect(j.pod(0).Spec.Containers[0].Image == "train:2" && j.pod(0).Labels["run"] == "2", "pod %s", w.asJSON(j.pod(0)))
}

func TestOtherFieldsReplaceNothing(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	j := w.run("job", 1)
	j.edit(retries(3), timeLimit(9999), after("missing"), w.priority(10, corev1.PreemptLowerPriority), func(s *spec) {
		s.StartTimeoutSeconds, s.TTLSecondsAfterFinished = new(int32(1)), new(int32(0))
	})
	j.awaitCurrent()
	w.stayUndisturbed(j)
}

func TestABurstOfEditsEndsOnTheLastWithFewerReplacements(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100")
	j := w.run("job", 1, slowToStop)
	for i := range int32(5) {
		j.edit(gpus(i+2), image(fmt.Sprint("train:", i+2)))
	}
	j.awaitSignal(0)
	j.awaitPhase(v1alpha1.PhaseStopping)
	j.exit(0, exit{})
	j.expectExactGPUs(j.awaitCurrent(), 6, 1)
	w.expect(j.pod(0).Spec.Containers[0].Image == "train:6" && len(recorded.lives(j.uid)) == 2, "%d pods ran", len(recorded.lives(j.uid)))
}

func TestAnEditThatCannotStartLeavesTheWorkersAndGoingBackRestartsNothing(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:4")
	j, other := w.run("job", 2), w.run("other", 2)
	original := w.manifest("job", 2, workers(1)).Spec
	for word, edit := range map[string]change{
		"32":        gpus(32),
		"4":         gpus(4),
		"Not_Valid": podSpec(func(p *corev1.PodSpec) { p.Containers[0].Name = "Not_Valid" }),
		"nobody":    podSpec(func(p *corev1.PodSpec) { p.ServiceAccountName = "nobody" }),
		"B200":      func(s *spec) { s.GPUSelector = &v1alpha1.GPUSelector{Models: []string{"B200"}} },
		"hugepages-1": podSpec(func(p *corev1.PodSpec) {
			p.Containers[0].Resources.Limits = resources("cpu", "1", "hugepages-1Gi", "1Gi")
		}),
	} {
		j.edit(edit)
		w.expect(j.awaitOutdated(word).GPUs == 2, "status.gpus is not what it holds")
		j.edit(func(s *spec) { *s = *original.DeepCopy() })
		j.awaitCurrent()
	}
	w.stayUndisturbed(j, other)

	j.edit(gpus(4))
	j.awaitOutdated()
	other.exit(0, exit{})
	j.expectExactGPUs(j.awaitRestart(v1alpha1.ReasonEdited), 4, 1)
}

func TestAJobCannotGrowPastItsQuotaButShrinksAtAFullOne(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:16")
	w.quota(inventory.QuotaKey, "6")
	grows, shrinks := w.run("grows", 4), w.run("shrinks", 2)
	grows.edit(gpus(8))
	grows.awaitOutdated("quota", "6")
	shrinks.edit(gpus(1))
	shrinks.expectExactGPUs(shrinks.awaitCurrent(), 1, 1)
	w.stayUndisturbed(grows)

	w.quota(inventory.QuotaKey, "9")
	grows.expectExactGPUs(grows.awaitCurrent(), 8, 1)
}

func TestAnEditAtAFullQuotaOfPodsAndCPUGoesThrough(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	w.quota("pods", "2", "requests.cpu", "8")
	j := w.run("job", 1, workers(2), requests("cpu", "4"))
	j.edit(requests("cpu", "5"))
	j.awaitOutdated("quota", "cpu")
	j.edit(requests("cpu", "4"), image("train:2"))
	w.expect(j.awaitCurrent().Failures == 0 && j.pod(1).Spec.Containers[0].Image == "train:2", "status %s", w.asJSON(j.status()))
}

func TestApplyingAJobAgainFindsNothingToChange(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	manifest := w.asJSON(w.manifest("job", 1, workers(2), podSpec(func(p *corev1.PodSpec) {
		p.RestartPolicy, p.Containers[0].Resources.Limits = corev1.RestartPolicyOnFailure, resources(inventory.NVIDIAResource, "1")
	})))
	w.kubectl(manifest, "apply", "--server-side", "-f-")
	j := w.follow("job")
	j.awaitCurrent()
	w.kubectl(manifest, "apply", "--server-side", "-f-")
	object, err := w.jobs().Get(w.ctx, "job", metav1.GetOptions{})
	w.must(err)
	w.expect(object.Generation == 1 && len(object.Finalizers)+len(object.Annotations)+len(object.Labels) == 0, "metadata %s", w.asJSON(object.ObjectMeta))
	for _, fields := range object.ManagedFields {
		w.expect(fields.Manager == "kubectl" || fields.Subresource == "status", "%s wrote more than the status", fields.Manager)
	}

	// Another client spells the same spec with empty values.
	patch := `[{"op":"add","path":"/spec/template/spec/containers/0/env","value":[]},{"op":"add","path":"/spec/template/metadata","value":{"labels":{}}}]`
	w.ok(w.jobs().Patch(w.ctx, "job", types.JSONPatchType, []byte(patch), metav1.PatchOptions{}))
	w.stayUndisturbed(w.follow("job"))
}
