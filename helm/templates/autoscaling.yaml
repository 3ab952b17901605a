{{- if .Values.autoscaling.enabled -}}
{{- $names := include "clipmill.kafkaNames" . | fromJson -}}
{{- $jobs := $names.jobs_topic -}}
{{- $topics := list $jobs (print $jobs ".urgent") (include "clipmill.deferredTopic" (list $jobs $names.group_id)) -}}
{{- /* A worker is slow to get back, so it is slow to go. */ -}}
{{ include "clipmill.scaledObject" (dict "root" . "component" "worker" "key" "autoscaling" "scaling" .Values.autoscaling "group" $names.group_id "topics" $topics "cooldownSeconds" 1800) }}
{{- end }}
