{{- if .Values.monitoring.dashboard -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "clipmill.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  clipmill.json: {{ .Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
