# Fair share, the cap for each user and the accounts go by the annotation gpujob.dev/user.
# This policy trusts nobody: an admin who submits for another must use kubectl --as.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpujob-user
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [gpujob.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [gpujobs]
  variables:
    - name: user
      expression: 'object.metadata.?annotations[?"gpujob.dev/user"].orValue("")'
  validations:
    - expression: oldObject != null || variables.user in ["", request.userInfo.username]
      messageExpression: '"the annotation gpujob.dev/user must be your own name, " + request.userInfo.username + ", or be left out"'
      reason: Forbidden
    - expression: 'oldObject == null || variables.user == oldObject.metadata.?annotations[?"gpujob.dev/user"].orValue("")'
      message: the annotation gpujob.dev/user names the job's submitter, and cannot be added, changed or removed
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpujob-user
spec:
  policyName: gpujob-user
  validationActions: [Deny]
