# A run that saves when it is told to stop and goes on from there, so that suspension,
# preemption, a drain or an edit loses no work. All workers must be able to mount the volume.
#   kubectl apply -f examples/checkpoint.yaml
#   kubectl gpujob suspend train
#   kubectl gpujob resize train --gpus 2
#   kubectl gpujob resume train
apiVersion: gpujob.dev/v1alpha1
kind: GPUJob
metadata:
  name: train
spec:
  workers: 2
  gpus: 1
  backoffLimit: 3
  template:
    spec:
      terminationGracePeriodSeconds: 300 # the time there is to save
      containers:
      - name: train
        image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
        # torchrun must be the container's first process, or it does not get the signal.
        command: [torchrun, /code/train.py]
        volumeMounts:
        - {name: code, mountPath: /code}
        - {name: checkpoints, mountPath: /checkpoints}
      volumes:
      - name: code
        configMap: {name: train}
      - name: checkpoints
        persistentVolumeClaim: {claimName: checkpoints}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: train
data:
  train.py: |
    import os
    import signal
    import time

    import torch
    import torch.distributed as dist

    STEPS = 10000
    PATH = f"/checkpoints/{os.environ['GPUJOB_RUN_ID']}.pt"

    stop = False


    def ask_to_stop(*_):
        global stop
        stop = True


    signal.signal(signal.SIGTERM, ask_to_stop)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    first = dist.get_rank() == 0

    model = torch.nn.Linear(8, 1).to(device)
    step = 0
    if os.path.exists(PATH):
        saved = torch.load(PATH, map_location=device)
        model.load_state_dict(saved["model"])
        step = saved["step"]
    if first:
        print(f"starting at step {step} with {dist.get_world_size()} processes", flush=True)

    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(parallel.parameters(), lr=0.01)
    while step < STEPS:
        x = torch.randn(64, 8, device=device)
        loss = torch.nn.functional.mse_loss(parallel(x), x.sum(dim=1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.1)  # stands for the real work
        step += 1
        if first and step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)

        # The signal reaches the workers at different times, so they agree on the last step.
        stopping = torch.tensor([int(stop)], device=device)
        dist.all_reduce(stopping)
        # A crash or a lost node gives no signal, so save now and then too.
        if first and (stopping.item() or step % 500 == 0):
            torch.save({"model": model.state_dict(), "step": step}, PATH + ".new")
            os.replace(PATH + ".new", PATH)
            print(f"saved step {step}", flush=True)
        if stopping.item():
            break

    dist.barrier()
    dist.destroy_process_group()
