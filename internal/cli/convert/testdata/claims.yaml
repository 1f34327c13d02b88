apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: pair
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.nvidia.com
            count: 2
            selectors:
              - cel:
                  expression: |
                    device.attributes['gpu.nvidia.com'].productName.lowerAscii().matches('^.*h100.*$') &&
                    device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0
---
apiVersion: v1
kind: Pod
metadata:
  name: claimed
spec:
  restartPolicy: Never
  resourceClaims: [{name: cards, resourceClaimTemplateName: pair}]
  containers:
    - name: main
      image: example.com/train:1
      resources:
        claims: [{name: cards}]
