{{/* The settings' ConfigMap and each optional object that is enabled, as YAML documents. */}}
{{- define "outrigger.objects" -}}
{{- if include "outrigger.enabled" . -}}
{{ include "outrigger.configMap" . }}
{{- range list "podMonitor" "prometheusRule" "dashboard" "podDisruptionBudget" "keda" }}
{{- if (get $.Values.outrigger .).enabled }}
---
{{ include (print "outrigger." .) $ }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the root context, a suffix for the name and more labels. */}}
{{- define "outrigger.metadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ print (include "outrigger.name" $root) (index . 1) | quote }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- $ours := dict
      "app.kubernetes.io/name" "outrigger"
      "app.kubernetes.io/instance" $root.Release.Name
      "app.kubernetes.io/managed-by" $root.Release.Service }}
    {{- merge (dict) (last .) $ours | toYaml | nindent 4 }}
{{- end }}

{{- define "outrigger.configMap" -}}
apiVersion: v1
kind: ConfigMap
{{ include "outrigger.metadata" (list . "" (dict)) }}
data:
  outrigger.yaml: |
    {{- include "outrigger.settings" . | nindent 4 }}
{{- end }}

{{- define "outrigger.podMonitor" -}}
{{- $values := .Values.outrigger.podMonitor -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "outrigger.metadata" (list . "" $values.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "outrigger.podLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: outrigger
      interval: {{ $values.interval }}
{{- end }}

{{- define "outrigger.prometheusRule" -}}
{{- $values := .Values.outrigger.prometheusRule }}
{{- if not (or $values.selector .Values.outrigger.podMonitor.enabled) }}
  {{- fail "outrigger.prometheusRule needs outrigger.podMonitor.enabled or a selector, or it would match no series" }}
{{- end }}
{{- $selector := $values.selector | default (printf `job="%s/%s"` .Release.Namespace (include "outrigger.name" .)) -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "outrigger.metadata" (list . "" $values.labels) }}
spec:
  {{- .Subcharts.outrigger.Files.Get "files/alerts.yaml" | replace `job!=""` $selector | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- define "outrigger.dashboard" -}}
apiVersion: v1
kind: ConfigMap
{{ include "outrigger.metadata" (list . "-dashboard" .Values.outrigger.dashboard.labels) }}
data:
  outrigger.json: |
    {{- .Subcharts.outrigger.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}

{{- define "outrigger.podDisruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "outrigger.metadata" (list . "" (dict)) }}
spec:
  maxUnavailable: {{ .Values.outrigger.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "outrigger.podLabels" . | nindent 6 }}
{{- end }}

{{- define "outrigger.keda" -}}
{{- $values := .Values.outrigger.keda }}
{{- $kafka := .Values.outrigger.settings.kafka | default dict }}
{{- range list "brokers" "group" "topics" }}
  {{- $_ := get $kafka . | required (printf "outrigger.keda needs outrigger.settings.kafka.%s" .) }}
{{- end }}
{{- $topics := include "outrigger.commaSeparated" $kafka.topics }}
{{- /* KEDA knows no patterns. Given no topic, it takes all for which the group has offsets. */}}
{{- $topics = contains "^" $topics | ternary "" $topics | splitList "," -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "outrigger.metadata" (list . "" (dict)) }}
spec:
  scaleTargetRef:
    name: {{ $values.deployment | default .Release.Name | quote }}
  minReplicaCount: {{ int $values.minReplicas }}
  maxReplicaCount: {{ int $values.maxReplicas }}
  triggers:
    {{- range $topics }}
    - type: kafka
      metadata:
        bootstrapServers: {{ include "outrigger.commaSeparated" $kafka.brokers | quote }}
        consumerGroup: {{ $kafka.group | quote }}
        {{- with . }}
        topic: {{ quote . }}
        {{- end }}
        lagThreshold: {{ int64 $values.lagThreshold | quote }}
        offsetResetPolicy: {{ $kafka.start_from | default "earliest" }}
        # One stuck record holds the commit and looks like a backlog, which more pods would not shorten.
        excludePersistentLag: "true"
      {{- with $values.authenticationRef }}
      authenticationRef:
        name: {{ quote . }}
      {{- end }}
    {{- end }}
{{- end }}
