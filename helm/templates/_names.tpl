{{/* Short enough for a suffix within a CronJob's 52 characters. */}}
{{- define "clipmill.name" -}}
{{- $name := ternary .Release.Name (printf "%s-clipmill" .Release.Name) (contains "clipmill" .Release.Name) -}}
{{- if gt (len $name) 44 -}}
{{- $name = printf "%s-%s" (trunc 35 $name | trimSuffix ".") (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "clipmill.releaseSelector" -}}
app.kubernetes.io/name: clipmill
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "clipmill.selector" -}}
{{ include "clipmill.releaseSelector" .root }}
app.kubernetes.io/component: {{ .component }}
{{- end -}}

{{- define "clipmill.workerSelector" -}}
{{ include "clipmill.selector" (dict "root" . "component" "worker") }}
{{- end -}}

{{/* The workers' objects have the release's own name. */}}
{{- define "clipmill.componentName" -}}
{{ include "clipmill.name" .root }}{{ if ne .component "worker" }}-{{ .component }}{{ end }}
{{- end -}}

{{/* Those that serve metrics, between spaces. */}}
{{- define "clipmill.services" -}}
worker{{ if .Values.splitter.enabled }} splitter{{ end }}{{ if .Values.sink.enabled }} sink{{ end }}
{{- end -}}

{{- define "clipmill.labels" -}}
{{ include "clipmill.releaseSelector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The labels of what Prometheus or Grafana picks up. */}}
{{- define "clipmill.monitoringLabels" -}}
{{ toYaml (merge (dict) .Values.monitoring.labels (include "clipmill.labels" . | fromYaml)) }}
{{- end -}}
