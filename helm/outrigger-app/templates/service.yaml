{{- if .Values.service.enabled }}
apiVersion: v1
kind: Service
{{ include "outrigger-app.metadata" . }}
spec:
  selector:
    {{- include "outrigger-app.selectorLabels" . | nindent 4 }}
  ports:
    - name: http
      port: {{ int .Values.service.port }}
      targetPort: http
{{- end }}
