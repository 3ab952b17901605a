{{- if .Values.monitoring.alerts -}}
{{- if not .Values.monitoring.podMonitor }}{{ fail "monitoring.alerts needs monitoring.podMonitor" }}{{ end -}}
{{- $fewest := ternary .Values.autoscaling.minReplicas .Values.replicas .Values.autoscaling.enabled -}}
{{- /* A splitter has no engine, and one long video may keep it busy for an hour. */ -}}
{{- $leftOut := dict
  "worker" (ternary (list "ClipmillNoWorkers") list (not (int $fewest)))
  "splitter" (list "ClipmillNoWorkers" "ClipmillEngineUnavailable" "ClipmillNoProgress" "ClipmillJobStuck")
  "sink" (ternary (list "ClipmillNoSink") list (not (int .Values.sink.replicas)))
-}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "clipmill.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "clipmill.monitoringLabels" . | nindent 4 }}
spec:
  groups:
    {{- range $component := include "clipmill.services" . | splitList " " }}
    {{- $text := $.Files.Get "files/alerts.yaml" }}
    {{- if eq $component "sink" }}
    {{- $text = $.Files.Get "files/sink-alerts.yaml" | replace "> 900" (printf "> %d" (mul $.Values.sink.rollSeconds 3 | max 300)) }}
    {{- end }}
    {{- /* The Prometheus Operator names a PodMonitor's job NAMESPACE/NAME. */}}
    {{- $job := printf "job=\"%s/%s\"" $.Release.Namespace (include "clipmill.componentName" (dict "root" $ "component" $component)) }}
    {{- $rules := list }}
    {{- range (first (regexReplaceAllLiteral `job="clipmill(-sink)?"` $text $job | fromYaml).groups).rules }}
    {{- if not (has .alert (get $leftOut $component)) }}
    {{- $_ := set .labels "namespace" $.Release.Namespace }}
    {{- $rules = append $rules . }}
    {{- end }}
    {{- end }}
    - name: clipmill{{ if ne $component "worker" }}-{{ $component }}{{ end }}
      rules: {{- toYaml $rules | nindent 8 }}
    {{- end }}
{{- end }}
