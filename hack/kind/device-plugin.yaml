# Stands in for NVIDIA's device plugin, under the label by which the GPU Operator runs that.
# It is no part of gpujob, so it is not in kustomization.yaml and outlasts an uninstall.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: simulated-device-plugin
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: simulated-device-plugin
  template:
    metadata:
      labels:
        app.kubernetes.io/name: simulated-device-plugin
    spec:
      nodeSelector:
        nvidia.com/gpu.deploy.device-plugin: "true"
      priorityClassName: system-node-critical
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      containers:
        - name: plugin
          image: simulated-device-plugin:dev
          imagePullPolicy: IfNotPresent
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          volumeMounts:
            - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
            - {name: gpus, mountPath: /var/lib/simulated-gpus}
      volumes:
        - name: sockets
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        - name: gpus
          hostPath: {path: /var/lib/simulated-gpus, type: DirectoryOrCreate}
