apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: torch
spec:
  mlPolicy:
    numNodes: 1
    torch: {}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  containers:
                    - name: node
                      image: example.com/torch:1
                      env: [{name: DATA, value: /data}, {name: EPOCHS, value: "1"}]
                      resources:
                        limits: {memory: 1Gi}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: finetune
spec:
  runtimeRef: {name: torch}
  trainer:
    numNodes: 2
    command: [torchrun, train.py]
    env: [{name: EPOCHS, value: "3"}, {name: SET, value: $(DATA)/a}]
    resourcesPerNode:
      limits: {nvidia.com/gpu: 2}
  podTemplateOverrides:
    - targetJobs: [{name: node}]
      spec:
        tolerations: [{key: spot, operator: Exists}]
