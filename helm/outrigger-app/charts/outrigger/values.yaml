# A chart that depends on this one sets these under the key `outrigger`.

# With false, the pods get no sidecar, hook, volume or label, no object is made, and no other value is required.
enabled: true

# Required: the image that you built from the Dockerfile, with its tag or digest.
image: ""
imagePullPolicy: IfNotPresent

# The name of the ConfigMap and the optional objects. Default: RELEASE-outrigger.
name: ""

# Outrigger's settings file; kafka.brokers, kafka.group, kafka.topics and app.url are required.
# admin.listen is [::]:9464 by default, which takes IPv4 and IPv6. The probes and the app's hook follow its port.
# A change restarts the pods. They go into a ConfigMap, so keep secrets in `secretFiles` or `env`.
settings: {}

# Keys of existing Secrets, each as {name: SECRET, key: KEY}. A changed Secret needs no restart.
#   saslPassword  kafka.sasl.password_file      tlsCa    kafka.tls.ca_file
#   saslToken     kafka.sasl.token_file         tlsCert  kafka.tls.cert_file
#   appCa         app.ca_file                   tlsKey   kafka.tls.key_file
#   saslKeytab    kafka.sasl.keytab_file
# schemasPassword, schemasToken, schemasCa, schemasCert and schemasKey give the same files under `schemas`.
secretFiles: {}

# More variables for the sidecar, such as OUTRIGGER__KAFKA__SASL__USERNAME with a secretKeyRef.
env: []

# More mounts of the pod's volumes, such as the folder of app.socket.
volumeMounts: []

# Raise the memory limit with buffer.size and app.max_in_flight_size.
# Unless you set a request or a limit for ephemeral-storage, buffer.spill_size and a tenth more is requested.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 256Mi

securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault

shutdown:
  # The app's preStop hook lasts at least this long. It replaces the `sleep` that lets a Service forget the pod.
  minWaitSeconds: 5
  # The part of the grace period that is left for the app after the longest drain.
  appSeconds: 30

podMonitor:
  enabled: false
  labels: {}
  interval: 30s

prometheusRule:
  enabled: false
  labels: {}
  # The label matchers that pick this release's series. Default: the job of the PodMonitor.
  selector: ""

# A ConfigMap for Grafana's dashboard loader. The dashboard shows any release, so one copy is enough.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

podDisruptionBudget:
  enabled: false
  maxUnavailable: 1

keda:
  enabled: false
  # The Deployment to scale. Default: the release's name.
  deployment: ""
  minReplicas: 1
  maxReplicas: 10
  # The lag, in records, that one pod is meant to carry.
  lagThreshold: 1000
  # The name of an existing TriggerAuthentication, for a secured cluster.
  authenticationRef: ""
