# mpirun over two pods, with no sshd in the image and no root. It starts one process for each GPU.
apiVersion: gpujob.dev/v1alpha1
kind: GPUJob
metadata: {name: mpi}
spec:
  workers: 2
  gpus: 2
  remoteShell: true
  successPolicy: Leader # rank 0 runs the command and decides; the others wait for it
  template:
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 4321, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: main
          image: my/openmpi # any image with Open MPI and mpi4py
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          command:
            - /gpujob/bin/leader
            - mpirun
            - python
            - -c
            - |
              from mpi4py import MPI
              world = MPI.COMM_WORLD
              total = world.allreduce(world.rank + 1)
              print(f"process {world.rank} of {world.size} on {MPI.Get_processor_name()}: sum {total}")
