# Adds the sidecar to each Deployment and StatefulSet with the label outrigger/inject: "true". See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [app-hook.yaml]

patches:
  - path: sidecar.yaml
    target: &labelled
      kind: Deployment|StatefulSet
      labelSelector: outrigger/inject=true
      annotationSelector: "!outrigger/injected"
  - patch: |
      # A patch puts it first. It belongs last, so that a mesh's proxy starts before it and outlives it.
      - {op: move, from: /spec/template/spec/initContainers/0, path: /spec/template/spec/initContainers/-}
      # These change nothing, but fail if the pods have no settings, or the default grace period, which a drain may outlast.
      - op: move
        from: /spec/template/metadata/annotations/outrigger~1settings
        path: /spec/template/metadata/annotations/outrigger~1settings
      - op: move
        from: /spec/template/spec/terminationGracePeriodSeconds
        path: /spec/template/spec/terminationGracePeriodSeconds
    target: *labelled

# Every container gets the hook, since patches change their order and nothing else tells which one is the app.
replacements:
  - source: {kind: AppHook, fieldPath: preStop}
    targets:
      - select: &deployments
          kind: Deployment
          labelSelector: &hooked outrigger/inject=true,outrigger/own-hook!=true
          annotationSelector: "!outrigger/injected"
        # kustomize has no conditions. The first four paths cannot be made in a container that has such a hook, so the
        # build fails and quotes the advice. In any other container, the last path overwrites what they made.
        fieldPaths: &paths
          - "spec.template.spec.containers.*.lifecycle.preStop.httpGet.port.(THE APP HAS ITS OWN HOOK: to keep it, add the label outrigger/own-hook=true)"
          - "spec.template.spec.containers.*.lifecycle.preStop.exec.command.(THE APP HAS ITS OWN HOOK: to keep it, add the label outrigger/own-hook=true)"
          - "spec.template.spec.containers.*.lifecycle.preStop.sleep.seconds.(THE APP HAS ITS OWN HOOK: remove it, as the sidecar's waits too)"
          - "spec.template.spec.containers.*.lifecycle.preStop.tcpSocket.port.(THE APP HAS ITS OWN HOOK: remove it, as Kubernetes cannot run it)"
          - spec.template.spec.containers.*.lifecycle.preStop
        options: {create: true}
      - select: &stateful-sets {kind: StatefulSet, labelSelector: *hooked, annotationSelector: "!outrigger/injected"}
        fieldPaths: *paths
        options: {create: true}
  # kustomize passes over `lifecycle: null` in silence. This changes nothing, but fails if that has left a pod with no hook.
  - source: {kind: AppHook, fieldPath: preStop}
    targets:
      - {select: *deployments, fieldPaths: [spec.template.spec.containers.*.lifecycle.preStop]}
      - {select: *stateful-sets, fieldPaths: [spec.template.spec.containers.*.lifecycle.preStop]}

# These run last.
transformers: [finish.yaml]
