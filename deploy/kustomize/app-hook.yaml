# Holds back the app's SIGTERM until the sidecar has drained.
#
# A container has one preStop hook, so this fails rather than replace an app's own. The error reads "testing value
# /spec/template/spec/containers/0/lifecycle failed"; docs/kubernetes.md says what to do, under "An app's own hook".
- op: test
  path: /spec/template/spec/containers/0/lifecycle
  value: null
- op: add
  path: /spec/template/spec/containers/0/lifecycle
  value:
    preStop:
      httpGet: {path: "/drained?min=5s", port: 9464}
