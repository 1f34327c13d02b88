apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpujob-agent
  namespace: gpujob-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpujob-agent
rules:
  # Its own node's labels, annotations and allocatable GPUs.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # The claim that the kubelet asks it to prepare.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # The admission policy gpujob-agent confines the writes to its own node.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpujob-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpujob-agent
subjects:
  - kind: ServiceAccount
    name: gpujob-agent
    namespace: gpujob-system
---
# Events about nodes live in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpujob-agent-node-events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpujob-agent-node-events
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gpujob-agent-node-events
subjects:
  - kind: ServiceAccount
    name: gpujob-agent
    namespace: gpujob-system
---
# There the controller says when a node is empty, and may turn shared or exclusive.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpujob-agent-occupancy
  namespace: gpujob-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpujob-occupancy]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpujob-agent-occupancy
  namespace: gpujob-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gpujob-agent-occupancy
subjects:
  - kind: ServiceAccount
    name: gpujob-agent
    namespace: gpujob-system
