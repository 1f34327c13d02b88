apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tune
spec:
  entrypoint: python tune.py --trials 8
  runtimeEnvYAML: |
    env_vars:
      GREETING: it's $(HOME) $$
  rayClusterSpec:
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: example.com/ray:1
    workerGroupSpecs:
      - groupName: GPU_workers
        minReplicas: 2
        template:
          spec:
            containers:
              - name: worker
                image: example.com/ray:1
                resources:
                  limits: {nvidia.com/gpu: 1}
