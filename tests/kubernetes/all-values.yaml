# Goes over helm/example-values.yaml, and turns on every part of the charts.
app:
  args: [serve]
  env: [{name: MODE, value: test}]
  readinessProbe: {httpGet: {path: /health, port: http}}
  volumeMounts: [{name: sockets, mountPath: /run/app}]
service: {enabled: true}
podLabels: {team: orders}
podAnnotations: {note: kept}
nodeSelector: {kubernetes.io/os: linux}
imagePullSecrets: [{name: registry}]
volumes: [{name: sockets, emptyDir: {}}]
outrigger:
  settings:
    kafka:
      topics: [orders, refunds]
      sasl: {mechanism: SCRAM-SHA-512}
      properties: {max.poll.interval.ms: 1000000}
    app: {socket: /run/app/http.sock}
    buffer: {size: 33554432}
    dead_letter: {topic: orders.dead}
  secretFiles:
    saslPassword: {name: kafka-login, key: password}
    tlsCa: {name: kafka-tls, key: ca.crt}
    tlsCert: {name: kafka-tls, key: tls.crt}
    tlsKey: {name: kafka-tls, key: tls.key}
  env:
    - name: OUTRIGGER__KAFKA__SASL__USERNAME
      valueFrom: {secretKeyRef: {name: kafka-login, key: username}}
  volumeMounts: [{name: sockets, mountPath: /run/app}]
  podMonitor: {enabled: true, labels: {release: prometheus}}
  prometheusRule: {enabled: true}
  dashboard: {enabled: true}
  podDisruptionBudget: {enabled: true}
  keda: {enabled: true, authenticationRef: kafka}
