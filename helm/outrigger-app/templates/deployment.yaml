{{- $sidecar := include "outrigger.enabled" . -}}
apiVersion: apps/v1
kind: Deployment
{{ include "outrigger-app.metadata" . }}
spec:
  {{- if not (and $sidecar .Values.outrigger.keda.enabled) }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "outrigger-app.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "outrigger-app.selectorLabels" . | nindent 8 }}
        {{- include "outrigger.podLabels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        kubectl.kubernetes.io/default-container: app
        {{- include "outrigger.podAnnotations" . | nindent 8 }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ include "outrigger.gracePeriod" . }}
      automountServiceAccountToken: {{ .Values.automountServiceAccountToken }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- $given := pick .Values "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity"
        "topologySpreadConstraints" "priorityClassName" }}
      {{- include "outrigger-app.given" $given | indent 6 }}
      {{- if $sidecar }}
      initContainers:
        {{- include "outrigger.container" . | nindent 8 }}
      {{- end }}
      containers:
        - name: app
          image: {{ required "app.image is required" .Values.app.image | quote }}
          ports:
            - name: http
              containerPort: {{ int .Values.app.port }}
          {{- if $sidecar }}
          lifecycle:
            {{- include "outrigger.appLifecycle" . | nindent 12 }}
          {{- end }}
          {{- include "outrigger-app.given" (omit .Values.app "image" "port") | indent 10 }}
      {{- if or $sidecar .Values.volumes }}
      volumes:
        {{- include "outrigger.volumes" . | nindent 8 }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
