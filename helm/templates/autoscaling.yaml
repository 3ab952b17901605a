{{- if .Values.autoscaling.enabled -}}
{{- $names := include "clipmill.kafkaNames" . | fromJson -}}
{{- $jobs := $names.jobs_topic -}}
{{- /* A trigger whose topic is missing fails, and KEDA does not scale down while one fails. */ -}}
{{- $topics := list $jobs "" -}}
{{- if .Values.autoscaling.optionalTopicsExist }}{{ $topics = list $jobs (print $jobs ".urgent") (include "clipmill.deferredTopic" (list $jobs $names.group_id)) }}{{ end -}}
{{- /* A worker is slow to get back, so it is slow to go. */ -}}
{{ include "clipmill.scaledObject" (dict "root" . "component" "worker" "key" "autoscaling" "scaling" .Values.autoscaling "group" $names.group_id "topics" $topics "cooldownSeconds" 1800) }}
{{- end }}
