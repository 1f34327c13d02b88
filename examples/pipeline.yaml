# A step with no GPU writes the data. Training starts once that has succeeded, and holds no GPU before.
{apiVersion: gpujob.dev/v1alpha1, kind: GPUJob, metadata: {name: prepare}, spec: {gpus: 0, template: {spec: {
  volumes: [{name: data, persistentVolumeClaim: {claimName: dataset}}],
  containers: [{name: prepare, image: "debian:bookworm-slim", volumeMounts: [{name: data, mountPath: /data}],
    command: [sh, -c, 'for x in -2 -1 1 2; do echo $x $((3 * x)); done >/data/pairs']}]}}}}
---
apiVersion: gpujob.dev/v1alpha1
kind: GPUJob
metadata: {name: fit}
spec:
  after: [prepare]
  workers: 2
  gpus: 1
  template:
    spec:
      volumes: [{name: data, persistentVolumeClaim: {claimName: dataset}}]
      containers:
      - name: fit
        image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
        volumeMounts: [{name: data, mountPath: /data}]
        command: [torchrun, --no-python, python, -c]
        args:
        - |
          import torch; torch.distributed.init_process_group(); torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
          x, y = torch.tensor([[float(n) for n in line.split()] for line in open("/data/pairs")]).split(1, dim=1)
          model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1)); sgd = torch.optim.SGD(model.parameters(), lr=0.1)
          for _ in range(50): sgd.zero_grad(); (model(x) - y).square().mean().backward(); sgd.step()
          print(f"y = {model.module.weight.item():.2f} x"); torch.distributed.destroy_process_group()
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: dataset}, spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}
