apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpujob-controller
  namespace: gpujob-system
  labels:
    app.kubernetes.io/name: gpujob-controller
spec:
  # One works; the other takes over the lease if it goes.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: gpujob-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpujob-controller
    spec:
      serviceAccountName: gpujob-controller
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: gpujob-controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: gpujob-controller:dev
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/gpujob-controller]
          args: [--init-image=gpujob-init:dev]
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
