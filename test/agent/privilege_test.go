package agent_test

import (
	"context"
	"fmt"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/test/localcluster"
)

func slice(driver, node, pool string) *resourcev1.ResourceSlice {
	s := &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"},
		Spec:       resourcev1.ResourceSliceSpec{Driver: driver, Pool: resourcev1.ResourcePool{Name: pool, ResourceSliceCount: 1}},
	}
	if node == "" {
		s.Spec.AllNodes = new(true)
	} else {
		s.Spec.NodeName = &node
	}
	return s
}

// sliceWrites tries a create, an update and a delete of such a slice as the client.
func sliceWrites(t *testing.T, client kubernetes.Interface, s *resourcev1.ResourceSlice) map[string]error {
	ctx, slices := t.Context(), client.ResourceV1().ResourceSlices()
	stored, err := cluster.Kube.ResourceV1().ResourceSlices().Create(ctx, s, metav1.CreateOptions{})
	must(t, err)
	stored.Spec.Pool.Generation++
	errs := map[string]error{}
	_, errs["create"] = slices.Create(ctx, s, metav1.CreateOptions{})
	_, errs["update"] = slices.Update(ctx, stored, metav1.UpdateOptions{})
	errs["delete"] = slices.Delete(ctx, stored.Name, metav1.DeleteOptions{})
	return errs
}

// awaitPolicy waits for the API server to load the policy, which it does in the background.
func awaitPolicy(t *testing.T, client kubernetes.Interface) {
	eventually(t, func() error {
		_, err := client.ResourceV1().ResourceSlices().Create(t.Context(), slice(inventory.Driver, "other", "other"),
			metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if !apierrors.IsForbidden(err) {
			return fmt.Errorf("not yet forbidden: %w", err)
		}
		return nil
	})
}

func TestAnAgentMayWriteOnlyItsOwnNodesSlicesOfOurDriver(t *testing.T) {
	n := newNode(t, "dgx-h100:1")
	awaitPolicy(t, n.cfg.Client)
	for verb, err := range sliceWrites(t, n.cfg.Client, slice(inventory.Driver, n.name, n.name)) {
		if err != nil {
			t.Errorf("%s of its own slice: %v", verb, err)
		}
	}
	for name, c := range map[string]struct {
		slice *resourcev1.ResourceSlice
		want  string
	}{
		"another node":        {slice(inventory.Driver, "other", "other"), "the agent on " + n.name},
		"its pool elsewhere":  {slice(inventory.Driver, "other", n.name), "the agent on " + n.name},
		"another node's pool": {slice(inventory.Driver, n.name, "other"), "the agent on " + n.name},
		"all nodes":           {slice(inventory.Driver, "", n.name), "the agent on " + n.name},
		"another driver":      {slice(inventory.NVIDIADriver, n.name, n.name), "only slices of the driver"},
	} {
		for verb, err := range sliceWrites(t, n.cfg.Client, c.slice) {
			t.Run(verb+" for "+name, func(t *testing.T) { refused(t, err, c.want) })
		}
	}

	// The policy judges an update by the stored slice, which is sound only while this is refused.
	own, err := n.cfg.Client.ResourceV1().ResourceSlices().Create(t.Context(), slice(inventory.Driver, n.name, n.name), metav1.CreateOptions{})
	must(t, err)
	for _, moved := range []*resourcev1.ResourceSlice{
		slice(inventory.Driver, "other", n.name), slice(inventory.Driver, "", n.name),
		slice(inventory.Driver, n.name, "other"), slice(inventory.NVIDIADriver, n.name, n.name),
	} {
		moved.ObjectMeta = own.ObjectMeta
		_, err = n.cfg.Client.ResourceV1().ResourceSlices().Update(t.Context(), moved, metav1.UpdateOptions{})
		refused(t, err, "immutable")
	}
}

func TestAnAgentsTokenThatNamesNoNodeWritesNoSlice(t *testing.T) {
	config, err := cluster.ServiceAccountConfig(t.Context(), localcluster.SystemNamespace, localcluster.AgentAccount)
	must(t, err)
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	awaitPolicy(t, client)
	for _, err := range sliceWrites(t, client, slice(inventory.Driver, "", "pool")) {
		refused(t, err, "names no node")
	}
}

func TestAnAgentMayNotChangeClaimsNodesOrPodsOrReadSecrets(t *testing.T) {
	reviews := newNode(t, "dgx-h100:1").cfg.Client.AuthorizationV1().SelfSubjectAccessReviews()
	allowed := func(ctx context.Context, a authorizationv1.ResourceAttributes) bool {
		review, err := reviews.Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &a}}, metav1.CreateOptions{})
		must(t, err)
		return review.Status.Allowed
	}
	const dra = resourcev1.GroupName
	if !allowed(t.Context(), authorizationv1.ResourceAttributes{Verb: "get", Group: dra, Resource: "resourceclaims"}) {
		t.Error("the agent may not get a claim")
	}
	for _, a := range []authorizationv1.ResourceAttributes{
		{Verb: "list", Group: dra, Resource: "resourceclaims"},
		{Verb: "update", Group: dra, Resource: "resourceclaims", Subresource: "status"},
		{Verb: "delete", Group: dra, Resource: "resourceclaims"},
		{Verb: "patch", Resource: "nodes"},
		{Verb: "get", Resource: "pods"},
		{Verb: "get", Resource: "secrets", Namespace: localcluster.SystemNamespace},
		{Verb: "get", Resource: "configmaps", Namespace: localcluster.SystemNamespace, Name: "another"},
		{Verb: "list", Resource: "configmaps", Namespace: localcluster.SystemNamespace},
		{Verb: "update", Resource: "configmaps", Namespace: localcluster.SystemNamespace, Name: inventory.OccupancyName},
		{Verb: "get", Group: "gpujob.dev", Resource: "gpujobs"},
		{Verb: "create", Resource: "events", Namespace: "kube-system"},
	} {
		if allowed(t.Context(), a) {
			t.Errorf("the agent may %s %s", a.Verb, a.Resource)
		}
	}
}
