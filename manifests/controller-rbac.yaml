apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpujob-controller
  namespace: gpujob-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpujob-controller
rules:
  # No update or patch: the controller never writes a spec. Delete is for the time to live.
  - apiGroups: [gpujob.dev]
    resources: [gpujobs]
    verbs: [list, watch, delete]
  # finalizers lets pods block their job's deletion in the foreground.
  - apiGroups: [gpujob.dev]
    resources: [gpujobs/status, gpujobs/finalizers, gpuquotas/status]
    verbs: [update]
  - apiGroups: [gpujob.dev]
    resources: [gpuquotas]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, get, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  # To mark the pods of a lost node, and the autoscaler's placeholders.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # To keep the end of a log whose pod must go.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create, patch]
  # The admission policy gpujob-controller-nodes confines the patch to the taint of a reservation.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, get, patch]
  - apiGroups: [""]
    resources: [namespaces, resourcequotas, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  # The empty ConfigMap that lets a gang's containers start. It can read none in users' namespaces,
  # and the admission policy gpujob-controller-configmaps lets it delete no others.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, delete]
  # The key of a job's remote shell. It can read no Secret, and the admission policy gpujob-controller-secrets lets it make and delete no others.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list, watch, get, create, patch, delete]
  # From Kubernetes 1.36, allocating a claim needs binding as well as status.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpujob-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpujob-controller}
subjects:
  - {kind: ServiceAccount, name: gpujob-controller, namespace: gpujob-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpujob-controller
  namespace: gpujob-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpujob-controller]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpujob-occupancy]
    verbs: [get, update]
  # The accounts, a month in each.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      [gpujob-usage-00, gpujob-usage-01, gpujob-usage-02, gpujob-usage-03, gpujob-usage-04,
       gpujob-usage-05, gpujob-usage-06, gpujob-usage-07, gpujob-usage-08, gpujob-usage-09,
       gpujob-usage-10, gpujob-usage-11, gpujob-usage-12, gpujob-usage-13, gpujob-usage-14]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpujob-controller
  namespace: gpujob-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpujob-controller}
subjects:
  - {kind: ServiceAccount, name: gpujob-controller, namespace: gpujob-system}
