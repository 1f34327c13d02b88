package agent_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpujob/gpujob/internal/agent/driver"
	"github.com/gpujob/gpujob/internal/agent/simulate"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/machine"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestTheSliceHoldsEachMachinesCardsAndLinks(t *testing.T) {
	for _, name := range append(machine.Names(), "dgx-h100:32") {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, name).start()
			if diff := cmp.Diff(n.cards, n.awaitFaults(make([]string, len(n.cards))...)); diff != "" {
				t.Errorf("(-described +published):\n%s", diff)
			}
		})
	}
}

func TestASliceThatTheKubeletDeletesComesBack(t *testing.T) {
	n := newNode(t, "dgx-h100:2").start()
	n.awaitFaults("", "")
	must(t, cluster.Kube.ResourceV1().ResourceSlices().Delete(t.Context(), n.slices()[0].Name, metav1.DeleteOptions{}))
	n.awaitFaults("", "")
}

func TestAJobRunsOnThroughAnUpgradeAndAnIdleAgentWritesNothing(t *testing.T) {
	n := newNode(t, "dgx-h100:2").start()
	claim := n.claim(0)
	ids := n.mustPrepare(claim)
	n.awaitFaults("", "")
	n.stop()
	n.expectContainer(ids, n.cards[0].UUID, "nvidia2")
	before := n.writes.Load()

	n.start()
	n.expectContainer(ids, n.cards[0].UUID, "nvidia2")
	n.refuses(n.claim(0), "still prepared")
	// Each change of use takes a poll to show, and is no news for the API server.
	for range 10 {
		must(t, n.machine.Set("0=busy"))
		n.awaitPage("/metrics", "} 0.95\n")
		must(t, n.machine.Set(""))
		n.awaitPage("/metrics", fmt.Sprintf("%q} 30\n", n.cards[0].UUID))
	}
	// One write is asked for, so that any before it have been made and counted.
	n.annotate(v1alpha1.AnnotationCordonGPUs, n.cards[1].UUID)
	n.awaitFaults("", inventory.FaultCordoned)
	if writes := n.writes.Load() - before; writes != 1 {
		t.Errorf("the new agent made %d writes, want only the one for the cordon", writes)
	}
	n.unprepare(claim)
	n.mustPrepare(n.claim(0))
}

func TestWithoutNVMLTheAgentStaysUpSaysWhyAndUnprepares(t *testing.T) {
	n := newNode(t, "dgx-h100:2").start()
	claim := n.claim(0)
	ids := n.mustPrepare(claim)
	n.annotate(simulate.Annotation, "1=xid-79")
	n.awaitFaults("", "XID 79")
	n.stop()

	var installed atomic.Bool
	simulated, host := n.cfg, driver.OnHost(t.TempDir(), "")
	simulated.Simulate(simulate.FromDevices(n.cards))
	n.cfg.Driver = func() (driver.Installation, error) {
		if installed.Load() {
			return simulated.Driver()
		}
		return host()
	}
	n.launch()
	const why = "libnvidia-ml.so.1 is not under"
	n.awaitPage("/readyz", why)
	n.awaitEvent("NVMLUnavailable", why)
	n.awaitPage("/metrics", fmt.Sprintf("gpujob_agent_nvml_up{node=%q} 0", n.name))
	// Nothing is offered, and the running job's card is not called faulty.
	n.awaitFaults("XID 79")
	n.expectContainer(n.mustPrepare(claim), n.cards[0].UUID, "nvidia2")
	n.unprepare(claim)
	_, err := n.container(ids)
	refused(t, err, "unresolvable")
	n.refuses(n.claim(0), why)

	installed.Store(true)
	n.awaitFaults("", "XID 79")
}

func TestALibraryThatWillNotLoadLeavesTheAgentUpWithNoSlice(t *testing.T) {
	n := newNode(t, "dgx-h100:1").start()
	n.awaitFaults("")
	n.stop()
	host := t.TempDir()
	must(t, os.WriteFile(filepath.Join(host, "libnvidia-ml.so.1"), []byte("not a library"), 0o600))
	n.cfg.Driver = driver.OnHost(host, "")
	n.launch()
	n.awaitEvent("NVMLUnavailable", "initialising NVML")
	n.awaitFaults()
}

func TestACordonedGPUIsOutUntilTheAnnotationGoes(t *testing.T) {
	n := newNode(t, "dgx-h100:3").start()
	n.annotate(v1alpha1.AnnotationCordonGPUs, n.cards[0].UUID+", gpu-typo,"+strings.ToUpper(n.cards[2].UUID))
	n.awaitFaults(inventory.FaultCordoned, "", inventory.FaultCordoned)
	n.awaitEvent("AnnotationIgnored", "gpu-typo")
	n.refuses(n.claim(0), inventory.FaultCordoned)
	n.annotate(v1alpha1.AnnotationCordonGPUs, "")
	n.awaitFaults("", "", "")
}

func TestOneAnnotationTakesAllGPUsOutAndClosesNVML(t *testing.T) {
	n := newNode(t, "dgx-h100:2").start()
	claim := n.claim(0)
	n.mustPrepare(claim)
	n.annotate(v1alpha1.AnnotationDrain, "true")
	n.awaitFaults(inventory.FaultDrained, inventory.FaultDrained)
	n.awaitEvent("NVMLClosed", "")
	if n.machine.InUse() {
		t.Error("NVML is still open")
	}
	n.unprepare(claim)

	n.stop()
	n.start().refuses(n.claim(0), "drained")
	n.awaitPage("/metrics", fmt.Sprintf("gpujob_agent_drained{node=%q} 1", n.name))
	if n.machine.InUse() {
		t.Error("a restarted agent opened NVML")
	}

	n.annotate(v1alpha1.AnnotationDrain, "false")
	n.awaitFaults("", "")
	eventually(t, func() error { _, err := n.prepare(n.claim(0)); return err })
}

func TestWithJobsEndedFirstAnUninstallLeavesNothingStuck(t *testing.T) {
	n := newNode(t, "dgx-h100:2").start()
	claim := n.claim(0, 1)
	n.mustPrepare(claim)
	n.awaitFaults("", "")
	n.unprepare(claim)
	n.stop()

	for _, dir := range []string{n.cfg.CDIDir, filepath.Join(n.cfg.KubeletDir, "plugins_registry")} {
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("%s holds %v (%v)", dir, left, err)
		}
	}
	// The kubelet deletes the slice of a plugin that has gone, unless a finalizer holds it.
	if finalizers := n.resourceSlices().Items[0].Finalizers; len(finalizers) > 0 {
		t.Errorf("the slice has the finalizers %v", finalizers)
	}
	eventually(t, func() error {
		if n.machine.InUse() {
			return errors.New("NVML is still open")
		}
		return nil
	})
	n.start().mustPrepare(n.claim(0, 1))
}

func TestMetricsNameTheJobThatHasEachGPU(t *testing.T) {
	n := newNode(t, "dgx-h100:2").start()
	claim := n.claim(0)
	n.mustPrepare(claim)
	n.annotate(simulate.Annotation, "0=busy,1=mig")
	labels := func(index int, job, namespace, pod string) string {
		return fmt.Sprintf("{index=\"%d\",job_name=%q,job_namespace=%q,model=%q,node=%q,pod=%q,uuid=%q}",
			index, job, namespace, n.cards[index].Model, n.name, pod, n.cards[index].UUID)
	}
	held, free := labels(0, "train", "default", claim.Name), labels(1, "", "", "")
	n.awaitPage("/metrics",
		"gpujob_gpu_utilization_ratio"+held+" 0.95\n", "gpujob_gpu_temperature_celsius"+held+" 70\n",
		"gpujob_gpu_memory_total_bytes"+held+" 8.5520809984e+10\n", "gpujob_gpu_memory_used_bytes"+free+" 0\n",
		"gpujob_gpu_healthy"+held+" 1\n", "gpujob_gpu_healthy"+free+" 0\n", fmt.Sprintf("gpujob_agent_nvml_up{node=%q} 1\n", n.name))
	n.unprepare(claim)
	n.awaitPage("/metrics", "gpujob_gpu_healthy"+labels(0, "", "", "")+" 1\n")
}
