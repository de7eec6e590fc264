apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: outrigger
          image: outrigger:0.1.0
          restartPolicy: Always # a native sidecar: it starts before the app and stops after it
          env:
            - {name: OUTRIGGER_CONFIG, value: /etc/outrigger/settings/outrigger.yaml}
            - {name: OUTRIGGER__BUFFER__SPILL_DIR, value: /var/spool/outrigger}
          ports:
            - {name: outrigger, containerPort: 9464}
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
            requests: {cpu: 50m, memory: 64Mi, ephemeral-storage: 4506Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532 # OpenShift picks its own: remove this line there
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: outrigger-settings, mountPath: /etc/outrigger/settings, readOnly: true}
            - {name: outrigger-spill, mountPath: /var/spool/outrigger}
      volumes:
        - name: outrigger-settings
          downwardAPI:
            items:
              - path: outrigger.yaml
                fieldRef: {fieldPath: "metadata.annotations['outrigger/settings']"}
        - name: outrigger-spill
          emptyDir:
            sizeLimit: 4506Mi # buffer.spill_size (4 GiB by default) and a tenth more
