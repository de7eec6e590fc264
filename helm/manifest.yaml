# An app with the Outrigger sidecar, for use without Helm. Set the two images and the OUTRIGGER__ variables.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders-service
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: orders-service}
  template:
    metadata:
      labels: {app.kubernetes.io/name: orders-service}
    spec:
      # drain.timeout (35 s by default), 5 s for the last commit, and 30 s for the app to stop.
      terminationGracePeriodSeconds: 70
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: outrigger
          image: outrigger:0.1.0
          restartPolicy: Always # a native sidecar: it starts before the app and stops after it
          env:
            - {name: OUTRIGGER__KAFKA__BROKERS, value: "kafka:9092"}
            - {name: OUTRIGGER__KAFKA__GROUP, value: orders-service}
            - {name: OUTRIGGER__KAFKA__TOPICS, value: orders}
            - {name: OUTRIGGER__APP__URL, value: "http://127.0.0.1:8080/events"}
            - {name: OUTRIGGER__BUFFER__SPILL_DIR, value: /var/spool/outrigger}
          ports:
            - {name: outrigger, containerPort: 9464} # admin.listen is [::]:9464 by default: IPv4 and IPv6
          # No readiness probe: it would count toward the pod's, and take the app out of its Service.
          startupProbe:
            httpGet: {path: /livez, port: outrigger}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: outrigger}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # drain while the app is still alive
              exec:
                command: [/usr/local/bin/outrigger, drain]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            # Spill files have no names, so the kubelet's scans miss them. The request makes the scheduler leave room.
            requests: {cpu: 50m, memory: 64Mi, ephemeral-storage: 4506Mi}
            limits: {memory: 256Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: outrigger-spill, mountPath: /var/spool/outrigger}
      containers:
        - name: app
          image: orders-service:1.0
          lifecycle:
            preStop: # hold back the app's SIGTERM until the drain is over
              httpGet: {path: "/drained?min=5s", port: 9464}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: outrigger-spill
          emptyDir:
            sizeLimit: 4506Mi # buffer.spill_size (4 GiB by default) and a tenth more
