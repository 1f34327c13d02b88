apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: gang
spec:
  schedulerName: volcano
  queue: research
  plugins: {env: [], svc: [], ssh: []}
  policies: [{event: PodFailed, action: RestartJob}]
  tasks:
    - name: node
      replicas: 2
      template:
        spec:
          containers:
            - name: node
              image: example.com/mpi:1
              command: [sh, -c, "mkdir -p /run/sshd; /usr/sbin/sshd -D -e"]
              resources:
                limits: {nvidia.com/gpu: 1}
    - name: start
      replicas: 1
      policies: [{event: TaskCompleted, action: CompleteJob}]
      template:
        spec:
          containers:
            - name: start
              image: example.com/mpi:1
              command: [sh, -c, "/usr/sbin/sshd; mpiexec --hostfile /etc/volcano/node.host ./solve"]
