# Holds back a container's SIGTERM until the sidecar has drained. This is only copied from, and is never applied.
apiVersion: outrigger/v1
kind: AppHook
metadata:
  name: outrigger
preStop:
  httpGet: {path: "/drained?min=5s", port: 9464}
