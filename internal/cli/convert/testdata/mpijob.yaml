apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: allreduce
spec:
  slotsPerWorker: 2
  runPolicy:
    backoffLimit: 0
  mpiReplicaSpecs:
    Launcher:
      template:
        spec:
          containers:
            - name: launcher
              image: example.com/mpi:1
              args: [mpirun, -np, "4", ./allreduce]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: example.com/mpi:1
              command: [/usr/sbin/sshd, -De]
              readinessProbe:
                tcpSocket: {port: 2222}
              resources:
                limits: {nvidia.com/gpu: 2}
