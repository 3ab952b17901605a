apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "clipmill.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" . | nindent 4 }}
data: {{- include "clipmill.config" . | nindent 2 }}
