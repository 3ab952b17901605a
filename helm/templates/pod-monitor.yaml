{{- if .Values.monitoring.podMonitor -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "clipmill.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "clipmill.monitoringLabels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "clipmill.workerSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 30s}
{{- end }}
