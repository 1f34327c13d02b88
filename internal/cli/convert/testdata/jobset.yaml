apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: rl
spec:
  failurePolicy: {maxRestarts: 2}
  successPolicy: {operator: All, targetReplicatedJobs: [learner]}
  replicatedJobs:
    - name: fetch
      template:
        spec:
          backoffLimit: 0
          template:
            spec:
              containers:
                - {name: fetch, image: example.com/fetch:1}
    - name: actor
      replicas: 2
      template:
        spec:
          backoffLimit: 0
          template:
            spec:
              initContainers:
                - {name: wait, image: example.com/tools:1, command: [nslookup, rl-learner-0-1.rl]}
              containers:
                - name: actor
                  image: example.com/rl:1
                  args: ["--learner=$(SET)-learner-0-0.$(SET):7000", "--shard=$(SHARD)"]
                  env:
                    - {name: SET, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['jobset.sigs.k8s.io/jobset-name']"}}}
                    - {name: SHARD, valueFrom: {fieldRef: {fieldPath: "metadata.labels['jobset.sigs.k8s.io/job-index']"}}}
                  resources:
                    limits: {nvidia.com/gpu: 1}
    - name: learner
      dependsOn: [{name: fetch, status: Complete}]
      template:
        spec:
          parallelism: 2
          completions: 2
          backoffLimit: 0
          template:
            spec:
              containers:
                - name: learner
                  image: example.com/rl:1
                  args: ["--index=$(JOB_COMPLETION_INDEX)", "--actors=rl-actor-0-0.rl,rl-actor-1-0.rl"]
                  resources:
                    limits: {nvidia.com/gpu: 2}
