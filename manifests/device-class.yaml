# Through this class kube-scheduler allocates the GPUs of the agent's shared nodes, to workers and to
# any other pod. It must select no others: on an exclusive node gpujob allocates, and two allocators
# would give a GPU twice.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.gpujob.dev
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "gpu.gpujob.dev" && cel.bind(gpu, device.attributes["gpu.gpujob.dev"],
            gpu.?shared.orValue(false) && gpu.?healthy.orValue(false) && !has(gpu.change))
