{{- if .Values.monitoring.podMonitor -}}
{{- /* One each, so that each has a job of its own in Prometheus. */ -}}
{{- range include "clipmill.services" . | splitList " " }}
{{- $service := dict "root" $ "component" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "clipmill.componentName" $service }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "clipmill.monitoringLabels" $ | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "clipmill.selector" $service | nindent 6 }}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 30s}
{{- end }}
{{- end }}
