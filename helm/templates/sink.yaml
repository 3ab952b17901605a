{{- if .Values.sink.enabled -}}
{{- $sink := .Values.sink -}}
{{- include "clipmill.refuseUnmounted" (dict "root" . "key" "sink.url" "place" $sink.url) -}}
{{- $args := list "sink" $sink.url "--http" "--roll-size" $sink.rollSize "--roll-seconds" (int $sink.rollSeconds) -}}
{{- /* On SIGTERM it writes what it holds. */ -}}
{{ include "clipmill.cpuDeployment" (dict "root" . "component" "sink" "args" $args "graceSeconds" 120) }}
{{- end }}
