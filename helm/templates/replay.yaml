{{- if .Values.replay.enabled -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "clipmill.name" . }}-replay
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" . | nindent 4 }}
spec:
  # Without a schedule it is only the pattern for `kubectl create job --from`.
  suspend: {{ empty .Values.replay.schedule }}
  schedule: {{ .Values.replay.schedule | default "@yearly" | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    {{- $args := concat (list "dlq" "replay") .Values.replay.args }}
    spec: {{- include "clipmill.job" (dict "root" . "component" "replay" "args" $args) | nindent 6 }}
{{- end }}
