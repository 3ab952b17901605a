{{- /* `helm template` does not print NOTES.txt, so the warnings stand here too. */ -}}
{{- range include "clipmill.checks" . | splitList "\n" | compact -}}
# {{ . }}
{{ end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "clipmill.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" . | nindent 4 }}
data: {{- include "clipmill.config" . | nindent 2 }}
