# Adds the sidecar to each Deployment with the label outrigger/inject: "true". See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sidecar.yaml
    target:
      kind: Deployment
      labelSelector: outrigger/inject=true
  - path: app-hook.yaml
    target:
      kind: Deployment
      labelSelector: outrigger/inject=true,outrigger/own-hook!=true
