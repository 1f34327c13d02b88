//go:build e2e

package e2e

import (
	"testing"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func (u *user) setQuota(spec string) {
	u.t.Helper()
	u.apply("{apiVersion: gpujob.dev/v1alpha1, kind: GPUQuota, metadata: {name: default}, spec: {" + spec + "}}")
	u.t.Cleanup(func() { u.kubectl("delete", "gpuquota", "default") })
}

// The borrower saves on SIGTERM and then will not go, so only the cap on its grace ends it.
func TestTeamReclaimsFromABorrowerThatSavesAndResumes(t *testing.T) {
	owner, guest := newSoleUser(t), newUser(t)
	owner.setQuota("guaranteed: [{gpus: 8}]")
	guest.setQuota("maxGraceSeconds: 3")

	guest.submit("train", `trap 'echo $GPUJOB_ATTEMPT >/data/saved' TERM; echo "from <$(cat /data/saved)>"; while :; do sleep 1 & wait; done`,
		sized(1, gpusPerNode), on(nodeA), mounting(sharedDir+"/"+guest.namespace, "/data"),
		func(spec *v1alpha1.GPUJobSpec) { spec.Template.Spec.TerminationGracePeriodSeconds = new(int64(3600)) })
	before := guest.await("train", "run on borrowed GPUs", func(s *v1alpha1.GPUJobStatus) bool { return s.Phase == v1alpha1.PhaseRunning && s.Borrowed })
	guest.awaitLog(before.Status.Workers[0].Pod, "from <>")

	owner.submit("own", "true", sized(1, gpusPerNode), on(nodeA))
	owner.awaitPhase("own", v1alpha1.PhaseSucceeded)
	after := guest.awaitRestart(before, v1alpha1.ReasonReclaimed)
	guest.awaitLog(after.Status.Workers[0].Pod, "from <1>")
	must(t, contains(guest.gpujob("usage", "--by", "namespace,model").exits(0), guest.namespace, "H100"))
}
