package integration

import (
	"bytes"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

func TestAJobKeepsItsKeyAndRestartsUnderAFullQuotaOfSecrets(t *testing.T) {
	w := parallel(t)
	w.node("a", "dgx-h100:2")
	w.quota("count/secrets", "1")
	w.run("plain", 1)
	j := w.run("shell", 1, func(s *spec) { s.RemoteShell = true })
	key := func() []byte {
		secrets, err := cluster.Kube.CoreV1().Secrets(w.ns).List(w.ctx, metav1.ListOptions{})
		w.must(err)
		w.expect(len(secrets.Items) == 1 && secrets.Items[0].OwnerReferences[0].UID == j.uid, "the Secrets are %s", w.asJSON(secrets))
		return secrets.Items[0].Data["key"]
	}
	second := w.submit("second", 1, func(s *spec) { s.RemoteShell = true })
	second.awaitQueued("1 of count/secrets")
	second.edit(suspended(true))
	second.awaitPhase(v1alpha1.PhaseSuspended)
	first := key()
	for _, limit := range []string{"1", "2"} {
		w.quota("count/secrets", limit)
		j.edit(suspended(true))
		j.awaitPhase(v1alpha1.PhaseSuspended)
		j.edit(suspended(false))
		j.awaitPhase(v1alpha1.PhaseRunning)
		w.expect(len(first) > 0 && bytes.Equal(key(), first), "the key changed")
	}
	// A finished job leaves its place in the quota to the next.
	w.quota("count/secrets", "1")
	j.edit(cancelled)
	second.edit(suspended(false))
	second.awaitPhase(v1alpha1.PhaseRunning)
}

func TestTheControllersAccountMayTouchNoSecretButAKey(t *testing.T) {
	w := parallel(t)
	config, err := cluster.ServiceAccountConfig(w.ctx, localcluster.SystemNamespace, localcluster.ControllerAccount)
	w.must(err)
	secrets := kubernetes.NewForConfigOrDie(config).CoreV1().Secrets(w.ns)
	job := &v1alpha1.GPUJob{ObjectMeta: metav1.ObjectMeta{Namespace: w.ns, Name: "job", UID: "1"}}
	create := func(change func(*corev1.Secret)) error {
		secret := podset.RemoteShellKey(job)
		change(secret)
		_, err := secrets.Create(w.ctx, secret, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	w.must(create(func(*corev1.Secret) {}))
	for _, change := range []func(*corev1.Secret){
		func(s *corev1.Secret) { s.Type = corev1.SecretTypeOpaque },
		func(s *corev1.Secret) {
			s.Type, s.Annotations = corev1.SecretTypeServiceAccountToken, map[string]string{corev1.ServiceAccountNameKey: "default"}
		},
		func(s *corev1.Secret) { s.Name = "registry" },
		func(s *corev1.Secret) { s.OwnerReferences = nil },
	} {
		w.expectDenied(create(change), "gpujob-controller-secrets", "only Secrets of the type")
	}
	_, err = cluster.Kube.CoreV1().Secrets(w.ns).Create(w.ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "users-shell"}}, metav1.CreateOptions{})
	w.must(err)
	w.expectDenied(secrets.Delete(w.ctx, "users-shell", metav1.DeleteOptions{}), "gpujob-controller-secrets", "only Secrets of the type")
	_, getErr := secrets.Get(w.ctx, "any", metav1.GetOptions{})
	_, listErr := secrets.List(w.ctx, metav1.ListOptions{})
	w.expect(apierrors.IsForbidden(getErr) && apierrors.IsForbidden(listErr), "reading gave %v and %v", getErr, listErr)
}
