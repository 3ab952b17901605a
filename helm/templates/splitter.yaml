{{- if .Values.splitter.enabled -}}
{{- $grace := add (ceil .Values.settings.worker.drain_seconds) 60 -}}
{{ include "clipmill.cpuDeployment" (dict "root" . "component" "splitter" "args" (list "splitter") "graceSeconds" $grace) }}
{{- if .Values.splitter.autoscaling.enabled }}
{{- $names := include "clipmill.kafkaNames" . | fromJson }}
{{- $videos := print $names.jobs_topic ".videos" }}
{{- $group := print $names.group_id "-splitter" }}
{{- $topics := list $videos (print $videos ".urgent") (include "clipmill.deferredTopic" (list $videos $group)) }}
---
{{ include "clipmill.scaledObject" (dict "root" . "component" "splitter" "key" "splitter.autoscaling" "scaling" .Values.splitter.autoscaling "group" $group "topics" $topics "cooldownSeconds" 300) }}
{{- end }}
{{- end }}
