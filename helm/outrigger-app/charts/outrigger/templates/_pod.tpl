{{/* The parts of a pod template. Each takes the calling chart's root context, and adds nothing when disabled. */}}

{{/* Pod labels, by which the PodMonitor and the PodDisruptionBudget find the pods. */}}
{{- define "outrigger.podLabels" -}}
{{- if include "outrigger.enabled" . -}}
outrigger/name: {{ include "outrigger.name" . | quote }}
{{- end }}
{{- end }}

{{/* Pod annotations, which restart the pods when the settings change. */}}
{{- define "outrigger.podAnnotations" -}}
{{- if include "outrigger.enabled" . -}}
outrigger/settings-checksum: {{ include "outrigger.settings" . | sha256sum | quote }}
{{- end }}
{{- end }}

{{/* terminationGracePeriodSeconds: the drain, 5 s for its last commit, then the app's own stop. */}}
{{- define "outrigger.gracePeriod" -}}
{{- $shutdown := .Values.outrigger.shutdown }}
{{- if include "outrigger.enabled" . }}
  {{- add (max (add (include "outrigger.drainSeconds" .) 5) $shutdown.minWaitSeconds) $shutdown.appSeconds }}
{{- else }}
  {{- int $shutdown.appSeconds }}
{{- end }}
{{- end }}

{{/* The app container's lifecycle, which holds back its SIGTERM until the drain is over. */}}
{{- define "outrigger.appLifecycle" -}}
{{- if include "outrigger.enabled" . -}}
preStop:
  httpGet:
    path: /drained?min={{ int .Values.outrigger.shutdown.minWaitSeconds }}s
    # A port's name would be looked up in the app's container.
    port: {{ include "outrigger.adminPort" . }}
{{- end }}
{{- end }}

{{/* An item of initContainers. */}}
{{- define "outrigger.container" -}}
{{- if include "outrigger.enabled" . -}}
{{- $values := .Values.outrigger -}}
- name: outrigger
  image: {{ required "outrigger.image is required" $values.image | quote }}
  imagePullPolicy: {{ $values.imagePullPolicy }}
  restartPolicy: Always
  env:
    - name: OUTRIGGER_CONFIG
      value: /etc/outrigger/outrigger.yaml
    {{- with $values.env }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  ports:
    - name: outrigger
      containerPort: {{ include "outrigger.adminPort" . }}
  # No readiness probe: it would count toward the pod's, and take the app out of its Service.
  startupProbe:
    httpGet: {path: /livez, port: outrigger}
    periodSeconds: 1
    failureThreshold: 60
  livenessProbe:
    httpGet: {path: /livez, port: outrigger}
    timeoutSeconds: 5
    failureThreshold: 6
  # A sidecar gets SIGTERM only after the app has exited, which is too late to drain.
  lifecycle:
    preStop:
      exec:
        command: [/usr/local/bin/outrigger, drain]
  terminationMessagePolicy: FallbackToLogsOnError
  resources:
    {{- include "outrigger.resources" . | nindent 4 }}
  securityContext:
    {{- toYaml $values.securityContext | nindent 4 }}
  volumeMounts:
    # With subPath an upgrade leaves the file alone, so an old pod's hook reads the settings that it runs with.
    - name: outrigger-settings
      mountPath: /etc/outrigger/outrigger.yaml
      subPath: outrigger.yaml
      readOnly: true
    - name: outrigger-spill
      mountPath: {{ (include "outrigger.settings" . | fromYaml).buffer.spill_dir | quote }}
    {{- if $values.secretFiles }}
    - name: outrigger-secrets
      mountPath: {{ include "outrigger.secretsDir" . }}
      readOnly: true
    {{- end }}
    {{- with $values.volumeMounts }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}

{{/* Items of volumes. */}}
{{- define "outrigger.volumes" -}}
{{- if include "outrigger.enabled" . -}}
- name: outrigger-settings
  configMap:
    name: {{ include "outrigger.name" . | quote }}
- name: outrigger-spill
  emptyDir:
    sizeLimit: {{ include "outrigger.spillLimit" . }}
{{- with .Values.outrigger.secretFiles }}
- name: outrigger-secrets
  projected:
    sources:
      {{- range $file, $secret := . }}
      - secret:
          name: {{ $secret.name | quote }}
          items:
            - {key: {{ $secret.key | quote }}, path: {{ $file }}}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
