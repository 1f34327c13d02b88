# RBAC lets the controller patch nodes, and cannot say which fields. It needs just one taint.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpujob-controller-nodes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes]
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == "system:serviceaccount:gpujob-system:gpujob-controller"
  variables:
    - name: key
      expression: '"status-taint.cluster-autoscaler.kubernetes.io/gpujob-reserved"'
    - name: ours
      expression: '[oldObject, object].map(o, o.spec.?taints.orValue([]).filter(t, t.key == variables.key && t.effect == "NoSchedule"))'
    - name: others
      expression: '[oldObject, object].map(o, o.spec.?taints.orValue([]).filter(t, t.key != variables.key || t.effect != "NoSchedule"))'
    - name: rest
      expression: >-
        [oldObject, object].map(o, [
          dyn(o.metadata.?labels), dyn(o.metadata.?annotations), dyn(o.metadata.?finalizers), dyn(o.metadata.?ownerReferences),
          dyn(o.spec.?unschedulable), dyn(o.spec.?podCIDR), dyn(o.spec.?podCIDRs), dyn(o.spec.?providerID), dyn(o.spec.?configSource)])
  validations:
    - expression: variables.others[0] == variables.others[1] && variables.rest[0] == variables.rest[1]
      messageExpression: '"of a node, the controller may change only the NoSchedule taint " + variables.key'
      reason: Forbidden
    - expression: size(variables.ours[1]) <= size(variables.ours[0]) || object.metadata.?labels[?"gpujob.dev/shared"].orValue("") == "true"
      message: the controller may taint only nodes with the label gpujob.dev/shared=true
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpujob-controller-nodes
spec:
  policyName: gpujob-controller-nodes
  validationActions: [Deny]
---
# RBAC cannot say which ConfigMaps the controller may delete. It needs just those that it makes for gangs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpujob-controller-configmaps
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [configmaps]
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == "system:serviceaccount:gpujob-system:gpujob-controller"
  validations:
    - expression: '"gpujob.dev/job-uid" in oldObject.metadata.?labels.orValue({})'
      message: the controller may delete only ConfigMaps with the label gpujob.dev/job-uid
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpujob-controller-configmaps
spec:
  policyName: gpujob-controller-configmaps
  validationActions: [Deny]
---
# RBAC cannot say which Secrets the controller may create and delete. One of another type could be a ServiceAccount's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpujob-controller-secrets
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, DELETE]
        resources: [secrets]
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == "system:serviceaccount:gpujob-system:gpujob-controller"
  variables:
    - name: secret
      expression: 'request.operation == "DELETE" ? oldObject : object'
  validations:
    - expression: >-
        variables.secret.type == "gpujob.dev/remote-shell.v1" && variables.secret.metadata.name.endsWith("-shell") &&
        variables.secret.metadata.?ownerReferences.orValue([]).exists(r, r.kind == "GPUJob")
      message: the controller may create and delete only Secrets of the type gpujob.dev/remote-shell.v1 that a GPUJob owns, with names that end in -shell
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpujob-controller-secrets
spec:
  policyName: gpujob-controller-secrets
  validationActions: [Deny]
