apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - crd.yaml
  - controller-rbac.yaml
  - controller.yaml
  - worker-policy.yaml
  - agent-rbac.yaml
  - agent-policy.yaml
  - agent.yaml
  - user-roles.yaml
