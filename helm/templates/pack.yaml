{{- if .Values.pack.enabled -}}
{{- $pack := .Values.pack -}}
{{- $parts := int $pack.parts -}}
{{- $labels := required "pack.labels is empty; give the path or URL of an export" $pack.labels -}}
{{- include "clipmill.refuseUnmounted" (dict "root" . "key" "pack.out" "place" $pack.out) -}}
{{- $args := concat (list "pack" $labels "--out" $pack.out) ($pack.args | default list) -}}
{{- $pod := include "clipmill.cpuPod" (dict "root" . "component" "pack" "args" $args "parts" $parts) -}}
{{/* A Job cannot be changed, so its name follows its pod. The next one goes on from the shards that are done. */ -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "clipmill.name" . | replace "." "-" }}-pack-{{ sha256sum $pod | trunc 8 }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" . | nindent 4 }}
spec:
  completionMode: Indexed
  completions: {{ $parts }}
  parallelism: {{ $parts }}
  # A part that keeps failing must not stop the others. Before Kubernetes 1.29, only the total counts.
  backoffLimitPerIndex: 5
  backoffLimit: {{ mul $parts 6 }}
  template: {{- $pod | nindent 4 }}
{{- end }}
