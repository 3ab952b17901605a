{{- if .Values.topics.create -}}
{{- $args := list "topics" "create" "--partitions" (int .Values.topics.partitions) -}}
{{- with .Values.topics.replicationFactor }}{{ $args = concat $args (list "--replication-factor" (int .)) }}{{ end -}}
{{- if .Values.splitter.enabled }}{{ $args = append $args "--split" }}{{ end -}}
{{- $spec := include "clipmill.job" (dict "root" . "component" "topics" "args" $args) -}}
{{/* A Job cannot be changed, so its name follows its spec. As a hook, it would run before its ConfigMap exists. */ -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "clipmill.name" . }}-topics-{{ sha256sum $spec | trunc 8 }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" . | nindent 4 }}
spec: {{- $spec | nindent 2 }}
{{- end }}
