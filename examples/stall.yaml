# If a rank hangs, the others wait for it in a collective and the job falls silent. It is then restarted.
# The timeout must be longer than the program's longest silence, such as its start or a checkpoint.
apiVersion: gpujob.dev/v1alpha1
kind: GPUJob
metadata: {name: stall}
spec:
  workers: 2
  gpus: 1
  stallTimeoutSeconds: 60
  backoffLimit: 2
  template:
    spec:
      containers:
      - name: train
        image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
        command: [torchrun, --no-python, python, -c]
        args:
        - |
          import os, time, torch
          torch.distributed.init_process_group()
          print(f"to hang this rank: kill -STOP {os.getpid()}")
          for step in range(600):
              torch.distributed.all_reduce(total := torch.ones(1, device="cuda" if torch.cuda.is_available() else "cpu"))
              print(f"step {step}: sum {total.item():.0f}")
              time.sleep(1)
          torch.distributed.destroy_process_group()
