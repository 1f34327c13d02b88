package controller

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/cluster"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func TestADamagedMonthIsNeverOverwrittenAndHoldsUpNoOther(t *testing.T) {
	ctx, now := context.Background(), time.Date(2030, 11, 20, 0, 0, 0, 0, time.UTC)
	mended := (&usage.Month{Format: 1, Start: now.AddDate(0, 0, -19), Through: now, Rows: []usage.Row{{Key: usage.Key{Namespace: "old"}, GPUSeconds: []int64{9}}}}).ConfigMap()
	kube, clock := fake.NewSimpleClientset(&corev1.ConfigMap{ObjectMeta: mended.ObjectMeta}), clocktesting.NewFakePassiveClock(now)
	configMaps := kube.CoreV1().ConfigMaps(usage.Namespace)
	env := &environment{options: Options{}.withDefaults(), client: apiclient.New(kube, nil), cache: cluster.NewSnapshot(), clock: clock}
	c := &controller{environment: env, scheduler: newSchedulerCache(env)}
	c.loadAccounts(ctx)
	started := &metav1.Time{Time: now}
	c.accounts.meter.Observe(&v1alpha1.GPUJob{ObjectMeta: metav1.ObjectMeta{Namespace: "new"}, Status: v1alpha1.GPUJobStatus{
		StartTime: started, AttemptStartTime: started, Attempt: 1, GPUs: 1, ActiveWorkers: 1, Workers: make([]v1alpha1.WorkerStatus, 1),
	}}, now)

	clock.SetTime(now.AddDate(0, 0, 15))
	_, damagedErr := c.syncAccounts(ctx)
	if _, err := configMaps.Update(ctx, mended, metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	_, mendedErr := c.syncAccounts(ctx)
	months, _, err := usage.Load(func(name string) (*corev1.ConfigMap, error) { return configMaps.Get(ctx, name, metav1.GetOptions{}) })
	if !errors.Is(damagedErr, usage.ErrUnreadable) || !errors.Is(mendedErr, usage.ErrUnreadable) || err != nil {
		t.Fatal(damagedErr, mendedErr, err)
	}
	if len(months) != 2 || months[0].Rows[0].Namespace != "old" || months[1].Rows[0].Namespace != "new" {
		t.Errorf("got %+v", months)
	}
}
