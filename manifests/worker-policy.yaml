# The controller counts GPUs by its workers' pods and claims, and whoever has the edit role may
# write both. These policies protect what it relies on. They match only objects with gpujob's
# label, and neither creates nor pod statuses, so of the writes that start a job they see just one.
#
# The right to update resourceclaims/status in all namespaces marks a trusted caller: gpujob's
# controller, kube-controller-manager with its garbage collector, kube-scheduler and cluster admins.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpujob-worker-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    # It is enough that the old or the new object has the label.
    objectSelector:
      matchExpressions: [{key: gpujob.dev/job-uid, operator: Exists}]
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods]
  matchConditions:
    - name: is-not-trusted
      expression: '!authorizer.group("resource.k8s.io").resource("resourceclaims").subresource("status").check("update").allowed()'
  variables:
    - name: labels
      expression: '[oldObject, object].map(o, o.metadata.?labels.orValue({}).transformMap(k, v, k.startsWith("gpujob.dev/"), v))'
    - name: annotations
      expression: '[oldObject, object].map(o, o.metadata.?annotations.orValue({}).transformMap(k, v, k.startsWith("gpujob.dev/"), v))'
    - name: controllers
      expression: '[oldObject, object].map(o, o.metadata.?ownerReferences.orValue([]).filter(r, r.?controller.orValue(false)))'
    - name: gated
      expression: '[oldObject, object].map(o, o.spec.?schedulingGates.orValue([]).exists(g, g.name == "gpujob.dev/gpus"))'
  validations:
    - expression: variables.labels[0] == variables.labels[1]
      message: only gpujob may change the gpujob.dev/ labels of a worker's pod
      reason: Forbidden
    - expression: variables.annotations[0] == variables.annotations[1]
      message: only gpujob may change the gpujob.dev/ annotations of a worker's pod
      reason: Forbidden
    - expression: variables.controllers[0] == variables.controllers[1]
      message: only gpujob may change the controller ownerReference of a worker's pod
      reason: Forbidden
    - expression: variables.gated[0] == variables.gated[1]
      message: only gpujob may remove the scheduling gate gpujob.dev/gpus; it does so once all workers have their GPUs
      reason: Forbidden
    - expression: has(oldObject.spec.activeDeadlineSeconds) == has(object.spec.activeDeadlineSeconds)
      message: activeDeadlineSeconds would move a worker's GPUs to another quota scope; set the job's timeLimitSeconds instead
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpujob-worker-pods
spec:
  policyName: gpujob-worker-pods
  validationActions: [Deny]
---
# A claim is the only record of who holds its GPUs, and the quota counts it. It is protected from
# its creation, so that it cannot be changed just before it is allocated either.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpujob-worker-claims
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: gpujob.dev/job-uid, operator: Exists}]
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [resourceclaims]
  matchConditions:
    - name: is-not-trusted
      expression: '!authorizer.group("resource.k8s.io").resource("resourceclaims").subresource("status").check("update").allowed()'
  variables:
    - name: labels
      expression: '[oldObject, object].map(o, o.metadata.?labels.orValue({}).transformMap(k, v, k.startsWith("gpujob.dev/"), v))'
    - name: annotations
      expression: '[oldObject, object].map(o, o.metadata.?annotations.orValue({}).transformMap(k, v, k.startsWith("gpujob.dev/"), v))'
    - name: protected
      expression: '[oldObject, object].map(o, "resource.kubernetes.io/delete-protection" in o.metadata.?finalizers.orValue([]))'
  validations:
    - expression: variables.labels[0] == variables.labels[1]
      message: only gpujob may change the gpujob.dev/ labels of a worker's claim
      reason: Forbidden
    - expression: variables.annotations[0] == variables.annotations[1]
      message: only gpujob may change the gpujob.dev/ annotations of a worker's claim
      reason: Forbidden
    - expression: oldObject.metadata.?ownerReferences.orValue([]) == object.metadata.?ownerReferences.orValue([])
      message: only gpujob may change the ownerReferences of a worker's claim
      reason: Forbidden
    - expression: variables.protected[1] || !variables.protected[0]
      message: a worker's claim keeps its finalizer until its pod has ended; to free the GPUs, stop the job or delete the pod
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpujob-worker-claims
spec:
  policyName: gpujob-worker-claims
  validationActions: [Deny]
---
# kube-scheduler and kube-controller-manager reserve an allocated claim for any pod that names it.
# That pod would keep the GPUs after the job has ended, so this policy trusts nobody.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpujob-claim-consumers
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: gpujob.dev/job-uid, operator: Exists}]
    resourceRules:
      # resourceclaims/binding is only a name in RBAC; those writes also go to the status.
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [resourceclaims/status]
  # The check is here because the API server does much less work for a request that does not match.
  # The owner may be added at any time: kube-scheduler removes it when a binding fails, and tries again.
  matchConditions:
    - name: adds-a-consumer-other-than-the-owner
      expression: >-
        object.?status.?reservedFor.orValue([]).exists(c,
          !oldObject.metadata.?ownerReferences.orValue([]).exists(r, r.uid == c.uid && r.?controller.orValue(false)) &&
          !oldObject.?status.?reservedFor.orValue([]).exists(old, old.uid == c.uid))
  validations:
    - expression: '!object.status.?allocation.?devices.?results.orValue([]).exists(r, r.driver in ["gpu.gpujob.dev", "gpu.nvidia.com"])'
      message: a worker's claim is for that worker's pod alone; another pod needs a GPUJob of its own
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpujob-claim-consumers
spec:
  policyName: gpujob-claim-consumers
  validationActions: [Deny]
