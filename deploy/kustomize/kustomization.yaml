# Adds the sidecar to each Deployment and StatefulSet with the label outrigger/inject: "true". See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [app-hook.yaml]

patches:
  - path: sidecar.yaml
    target: &labelled
      kind: Deployment|StatefulSet
      labelSelector: outrigger/inject=true
  # A patch puts it first. It belongs last, so that a mesh's proxy starts before it and outlives it.
  - patch: |
      - {op: move, from: /spec/template/spec/initContainers/0, path: /spec/template/spec/initContainers/-}
    target: *labelled

# Every container gets the hook, since patches change their order and nothing else tells which one is the app.
replacements:
  - source: {kind: AppHook, fieldPath: httpGet}
    targets:
      - select: {kind: Deployment, labelSelector: "outrigger/inject=true,outrigger/own-hook!=true"}
        fieldPaths: [spec.template.spec.containers.*.lifecycle.preStop.httpGet]
        options: {create: true}
      - select: {kind: StatefulSet, labelSelector: "outrigger/inject=true,outrigger/own-hook!=true"}
        fieldPaths: [spec.template.spec.containers.*.lifecycle.preStop.httpGet]
        options: {create: true}
