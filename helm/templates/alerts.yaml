{{- if .Values.monitoring.alerts -}}
{{- if not .Values.monitoring.podMonitor }}{{ fail "monitoring.alerts needs monitoring.podMonitor" }}{{ end -}}
{{/* The Prometheus Operator names a PodMonitor's job NAMESPACE/NAME. */ -}}
{{- $job := printf "job=\"%s/%s\"" .Release.Namespace (include "clipmill.name" .) -}}
{{- $group := first (.Files.Get "files/alerts.yaml" | replace "job=\"clipmill\"" $job | fromYaml).groups -}}
{{- $fewest := ternary .Values.autoscaling.minReplicas .Values.replicas .Values.autoscaling.enabled -}}
{{- $rules := list -}}
{{- range $group.rules -}}
{{- if or (int $fewest) (ne .alert "ClipmillNoWorkers") -}}
{{- $_ := set .labels "namespace" $.Release.Namespace -}}
{{- $rules = append $rules . -}}
{{- end -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "clipmill.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "clipmill.monitoringLabels" . | nindent 4 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
