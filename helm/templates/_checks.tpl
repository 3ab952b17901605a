{{/* Refuses a key that .known lacks, in .value and below. .known is a part of files/recipe-keys.json. */}}
{{- define "clipmill.refuseUnknownKeys" -}}
{{- if and .known (kindIs "map" .value) -}}
{{- range $key, $item := .value -}}
{{- $name := ternary "*" $key (hasKey $.known "*") -}}
{{- if not (hasKey $.known $name) -}}
{{- fail (printf "%s has the unknown key %q; its keys are %s" $.path $key (keys $.known | sortAlpha | join ", ")) -}}
{{- end -}}
{{- include "clipmill.refuseUnknownKeys" (dict "path" (printf "%s.%s" $.path $key) "value" $item "known" (get $.known $name)) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Refuses a misspelt key in the recipe, and gives one line for each thing that is allowed but probably a mistake. */}}
{{- define "clipmill.checks" -}}
{{- $recipe := fromYaml (.Values.recipe | default "") -}}
{{- /* Helm's parser refuses some YAML that the worker's reads, such as .inf. */ -}}
{{- with $recipe.Error }}
WARNING: Helm cannot read the recipe, so its keys are not checked ({{ regexReplaceAll `[^ -~]+` (toString .) " " }}). Check it with `clipmill doctor --set recipe=FILE`.
{{- else -}}
{{- include "clipmill.refuseUnknownKeys" (dict "path" "recipe" "value" $recipe "known" (.Files.Get "files/recipe-keys.json" | fromJson)) -}}
{{- end -}}
{{- $services := dict "" .Values -}}
{{- if .Values.splitter.enabled }}{{ $_ := set $services "splitter." .Values.splitter }}{{ end -}}
{{- $partitions := int .Values.topics.partitions -}}
{{- range $prefix, $own := $services -}}
{{- $scaled := ($own.autoscaling).enabled | default false -}}
{{- $pods := ternary ($own.autoscaling).maxReplicas $own.replicas $scaled | int -}}
{{- if gt $pods $partitions }}
WARNING: {{ $prefix }}{{ ternary "autoscaling.maxReplicas" "replicas" $scaled }} is {{ $pods }}, but topics.partitions is {{ $partitions }}, and a pod without a partition gets no work. Lower it, or give the topics more partitions and set topics.partitions to their number.
{{- end -}}
{{- end -}}
{{- end -}}
