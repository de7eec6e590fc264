# Not used while KEDA scales the pods: see outrigger.keda.
replicas: 2

app:
  # Required: your app's image, with its tag or digest.
  image: ""
  imagePullPolicy: IfNotPresent
  # Where the app listens. outrigger.settings.app.url names it too.
  port: 8080
  # The rest go into the container as they are.
  command: []
  args: []
  env: []
  envFrom: []
  resources: {}
  startupProbe: {}
  readinessProbe: {}
  livenessProbe: {}
  volumeMounts: []
  securityContext:
    allowPrivilegeEscalation: false
    capabilities:
      drop: [ALL]

# The sidecar. charts/outrigger/values.yaml describes every key.
outrigger:
  enabled: true
  image: ""
  settings: {}

# For an app that also takes requests from outside its pod.
service:
  enabled: false
  port: 80

podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

# These go into the pod as they are.
serviceAccountName: ""
automountServiceAccountToken: false
imagePullSecrets: []
volumes: []
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
