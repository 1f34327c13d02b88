package scheduler

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const host = corev1.LabelHostname

// twoRacks has the nodes a1, a2 and b1.
func twoRacks(tb testing.TB) *world {
	return newWorld(tb, box("a1", 8, labelled("rack", "a")), box("a2", 8, labelled("rack", "a")), box("b1", 8, labelled("rack", "b")))
}

// otherPod runs a pod that is no job's, with what the options give a job's pod.
func (w *world) otherPod(node string, options ...option) {
	j := w.spec("", 1, options...)
	w.setHold(fmt.Sprint("other/", len(w.holds)), Hold{Namespace: j.Namespace, Node: node, Pod: &j.Demand[0].Pod})
}

func mounting(claim string, mode corev1.PersistentVolumeAccessMode) option {
	return func(j *Job) {
		set := &j.Demand[0]
		if set.Pod.VolumeClaims = []string{claim}; mode == corev1.ReadWriteOncePod {
			set.OnePodVolumes = []string{claim}
		} else {
			set.OneNodeVolumes = []string{claim}
		}
	}
}

var oneGi = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}

func scratch(j *Job) {
	claim := &corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{Resources: corev1.VolumeResourceRequirements{Requests: oneGi}}}
	j.Demand[0].Pod.UnboundVolumes = []UnboundVolume{{Name: "scratch", Claim: claim, Ephemeral: true}}
}

func (w *world) localVolume(node string) {
	term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: host, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}}}
	w.SetFreeVolume(node, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: node}, Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeAvailable},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: oneGi, NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}},
		},
	})
}

func (w *world) nodesOf(id JobID) string {
	var nodes []string
	for _, slot := range w.slots[id] {
		nodes = append(nodes, slot.Node)
	}
	return strings.Join(nodes, " ")
}

func TestRulesBetweenPodsDecideWhereAJobGoes(t *testing.T) {
	const once, oncePod = corev1.ReadWriteOnce, corev1.ReadWriteOncePod
	for name, c := range map[string]struct {
		before func(*world)
		job    []option
		// want is the nodes by rank, or the reason and a part of the message.
		want, says string
	}{
		"no rule":                         {nil, []option{workers(2)}, "a1 a1", ""},
		"workers that avoid each other":   {nil, []option{workers(2), app("x"), awayFrom("x", "rack")}, "a1 b1", ""},
		"more of them than racks":         {nil, []option{workers(3), app("x"), awayFrom("x", "rack")}, ReasonTooLarge, "one in each rack"},
		"a pod that it avoids":            {func(w *world) { w.otherPod("a2", app("web")) }, []option{awayFrom("web", "rack")}, "b1", ""},
		"one of another namespace":        {func(w *world) { w.otherPod("a1", app("web"), in("shop")) }, []option{awayFrom("web", "rack")}, "a1", ""},
		"a pod that avoids it":            {func(w *world) { w.otherPod("a1", awayFrom("x", host)) }, []option{app("x")}, "a2", ""},
		"a pod that it must be near":      {func(w *world) { w.otherPod("b1", app("db")) }, []option{near("db", "rack")}, "b1", ""},
		"no such pod":                     {nil, []option{near("db", "rack")}, ReasonNoMatchingNode, "pod affinity"},
		"workers that must be together":   {func(w *world) { w.run("x", 7, on("a1")); w.run("y", 8, on("a2")) }, []option{workers(2), app("g"), near("g", "rack")}, "b1 b1", ""},
		"spread":                          {nil, []option{workers(4), app("x"), spreadOver("x", "rack")}, "a1 a1 b1 b1", ""},
		"spread counts the pods there":    {func(w *world) { w.otherPod("a2", app("x")) }, []option{app("x"), spreadOver("x", "rack")}, "b1", ""},
		"spread over a full rack":         {func(w *world) { w.run("x", 8, on("b1")) }, []option{workers(2), app("x"), spreadOver("x", "rack")}, ReasonPodConflict, "maxSkew"},
		"a host port":                     {func(w *world) { w.otherPod("a1", hostPort(80), in("shop")) }, []option{workers(2), hostPort(80)}, "a2 b1", ""},
		"a host port that jobs have":      {func(w *world) { w.run("x", 1, workers(2), hostPort(80)) }, []option{workers(2), hostPort(80)}, ReasonPodConflict, "host port 80/TCP"},
		"a ReadWriteOnce volume in use":   {func(w *world) { w.otherPod("b1", mounting("v", once)) }, []option{workers(2), mounting("v", once)}, "b1 b1", ""},
		"one for more than a node":        {nil, []option{workers(9), mounting("v", once)}, ReasonTooLarge, "ReadWriteOnce volume v"},
		"a ReadWriteOncePod volume":       {func(w *world) { w.run("x", 1, mounting("v", oncePod)) }, []option{mounting("v", oncePod)}, ReasonPodConflict, "ReadWriteOncePod"},
		"a local volume on two nodes":     {func(w *world) { w.localVolume("a2"); w.localVolume("b1") }, []option{workers(2), scratch}, "a2 b1", ""},
		"too few of them for all workers": {func(w *world) { w.localVolume("a2") }, []option{workers(2), scratch}, ReasonTooLarge, "no free PersistentVolume"},
	} {
		t.Run(name, func(t *testing.T) {
			w := twoRacks(t)
			if c.before != nil {
				c.before(w)
			}
			w.submit("job", 1, c.job...)
			if w.step(); c.says != "" {
				w.wantWait("job", c.want, c.says)
			} else if got := w.nodesOf("job"); got != c.want {
				t.Errorf("it runs on %q, want %q", got, c.want)
			}
		})
	}
}

func TestJobsOfOnePassKeepEachOthersRules(t *testing.T) {
	w := twoRacks(t)
	w.localVolume("a2")
	w.submit("solo", 1, awayFrom("x", "rack"))
	w.submit("repelled", 1, app("x"))
	w.submit("first", 1, scratch)
	w.submit("second", 1, scratch)
	w.wantStarted("solo", "repelled", "first")
	w.wantAt(w.slots["repelled"], "b1[0]")
}

func TestAPreemptorEvictsWhatRulesItOutAndWaitsUntilThatHasGone(t *testing.T) {
	w := twoRacks(t)
	w.run("harmless", 1)
	w.run("port", 1, workers(3), hostPort(80))
	w.submit("urgent", 1, hostPort(80), urgent(1))
	w.wantStarted()
	w.wantVictims("port")
	w.stop("port")
	w.wantStarted()
	w.wantGrant("urgent", Pending)
	w.end("port")
	w.wantStarted("urgent")
}

func TestNobodyIsEvictedForAJobThatARuleWouldStillKeepOut(t *testing.T) {
	w := twoRacks(t)
	w.run("peer", 1, workers(3), hostPort(80), priority(1))
	w.run("low", 7, workers(3))
	w.submit("urgent", 4, hostPort(80), urgent(1))
	w.wantStarted()
	w.wantVictims()
}

func TestAJobThatPodsRuleOutKeepsMoreOfThemAwayAndNoGPUIdle(t *testing.T) {
	w := twoRacks(t)
	w.run("old", 1, hostPort(80), limit(time.Hour))
	w.submit("wide", 8, workers(3), hostPort(80))
	w.submit("late", 1, hostPort(80))
	w.submit("plain", 1, limit(2*time.Hour))
	w.wantStarted("plain")
	w.wantWait("late", ReasonReserved, "in the way of job wide")
}

func TestAWaitingJobsAntiAffinityKeepsOtherNamespacesOffItsOwnNodeOnly(t *testing.T) {
	w := newWorld(t, box("a1", 8, labelled("rack", "a")), box("a2", 8, labelled("rack", "a")))
	w.run("first", 1, in("blue"), app("train"))
	w.submit("loner", 1, in("red"), awayFrom("train", "rack"), func(j *Job) {
		j.Demand[0].Pod.AntiAffinity[0].NamespaceSelector = &metav1.LabelSelector{}
	})
	w.wantStarted()
	w.submit("other", 1, in("blue"), app("train"))
	w.submit("own", 1, in("red"), app("train"))
	w.wantStarted("other")
}
