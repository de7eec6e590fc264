apiVersion: dapr.io/v1alpha1
kind: Configuration
metadata: {name: benchmark}
spec:
  tracing: {samplingRate: "0"}
  metrics: {enabled: false}
  # This resolver does nothing until it is asked. The default would announce the sidecar on the network by mDNS.
  nameResolution: {component: kubernetes}
