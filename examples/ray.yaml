# A Ray cluster that lasts as long as its driver: a head with no GPU, and two workers that wait for it.
apiVersion: gpujob.dev/v1alpha1
kind: GPUJob
metadata: {name: ray}
spec:
  gpus: 0
  template:
    spec:
      containers:
      - name: head
        image: rayproject/ray:2.54.0
        command: [bash, -ec, 'ray start --head --port=6379 --num-gpus=0; exec python -c "$0"']
        args:
        - |
          import os, ray
          @ray.remote(num_gpus=1)
          class Worker:
              def gpu(self): return os.popen("nvidia-smi -L").read()
          workers = [Worker.remote() for _ in range(2)]
          print(*ray.get([w.gpu.remote() for w in workers]), sep="")
  roles:
  - name: worker
    workers: 2
    gpus: 1
    template:
      spec:
        containers:
        - name: worker
          image: rayproject/ray:2.54.0-gpu
          command: [bash, -c, 'until ray health-check $0; do sleep 1; done; exec ray start --block $0 --num-gpus=$GPUJOB_GPUS', --address=$(GPUJOB_MAIN_ADDR):6379]
