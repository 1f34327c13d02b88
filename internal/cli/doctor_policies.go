package cli

import (
	"context"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// admissionPolicies are the ValidatingAdmissionPolicies in manifests/.
var admissionPolicies = []string{"gpujob-agent", "gpujob-controller-nodes", "gpujob-controller-configmaps", "gpujob-controller-secrets", "gpujob-worker-pods", "gpujob-worker-claims", "gpujob-claim-consumers", "gpujob-user"}

// checkPolicies also reads the bindings, because a policy does nothing unless one of them denies.
func (d *doctor) checkPolicies(ctx context.Context) {
	const check = "Policies"
	client := d.s.kube.AdmissionregistrationV1()
	policies, err := client.ValidatingAdmissionPolicies().List(ctx, metav1.ListOptions{})
	if d.unread(check, "admission policies", err) {
		return
	}
	bindings, err := client.ValidatingAdmissionPolicyBindings().List(ctx, metav1.ListOptions{})
	if d.unread(check, "the admission policies' bindings", err) {
		return
	}
	exists, denies := map[string]bool{}, map[string]bool{}
	for _, policy := range policies.Items {
		exists[policy.Name] = true
	}
	for _, binding := range bindings.Items {
		if slices.Contains(binding.Spec.ValidationActions, registrationv1.Deny) {
			denies[binding.Spec.PolicyName] = true
		}
	}
	missing := slices.DeleteFunc(slices.Clone(admissionPolicies), func(name string) bool { return exists[name] && denies[name] })
	if len(missing) > 0 {
		d.found(check, resultProblem, installFix, "admission policies are missing or not enforced: %s", strings.Join(missing, ", "))
	} else {
		d.found(check, resultOK, "", "all %d admission policies are enforced", len(admissionPolicies))
	}
}
