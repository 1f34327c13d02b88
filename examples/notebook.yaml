# JupyterLab on one GPU, which is given back after eight hours.
#   kubectl apply -f examples/notebook.yaml
#   kubectl gpujob logs -f notebook    # prints the address, with its token
#   kubectl gpujob port-forward notebook 8888
apiVersion: gpujob.dev/v1alpha1
kind: GPUJob
metadata:
  name: notebook
spec:
  gpus: 1
  timeLimitSeconds: 28800
  template:
    spec:
      containers:
      - name: jupyter
        image: quay.io/jupyter/pytorch-notebook:cuda12-latest
        ports:
        - containerPort: 8888
