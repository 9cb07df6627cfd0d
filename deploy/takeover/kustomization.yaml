# For a Flux that "flux bootstrap" installed: add these patches to the cluster's
# flux-system/kustomization.yaml. They stop the controllers and leave their CRDs,
# accounts and settings in place. See docs/guides/from-flux.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - gotk-components.yaml
  - gotk-sync.yaml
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
