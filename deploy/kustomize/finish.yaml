# What lets an overlay name the component again, for workloads of its own.
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: mark-what-has-its-sidecar
target: {kind: Deployment|StatefulSet, labelSelector: outrigger/inject=true}
patch: |
  apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: any
    annotations: {outrigger/injected: "true"}
---
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: drop-the-app-hook
patch: |
  apiVersion: outrigger/v1
  kind: AppHook
  metadata:
    name: outrigger
  $patch: delete
