# For Flux Operator: add these patches to your FluxInstance. Leave the controllers
# in spec.components, which also selects the CRDs. See docs/guides/from-flux.md.
apiVersion: fluxcd.controlplane.io/v1
kind: FluxInstance
metadata:
  name: flux
  namespace: flux-system
spec:
  distribution:
    version: 2.x
    registry: ghcr.io/fluxcd
  components:
    - source-controller
    - kustomize-controller
    - helm-controller
    - notification-controller
    - image-reflector-controller
    - image-automation-controller
  kustomize:
    patches:
      # With tagtide's images job.
      - target:
          kind: Deployment
          name: (image-reflector-controller|image-automation-controller)
        patch: |
          - {op: add, path: /spec/replicas, value: 0}
      # Only with its sources job.
      - target:
          kind: Deployment
          name: source-controller
        patch: |
          - {op: add, path: /spec/replicas, value: 0}
