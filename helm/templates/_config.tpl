{{/* The data of the ConfigMap. Users' text never passes through `tpl`. */}}
{{- define "clipmill.config" -}}
{{- $settings := deepCopy .Values.settings -}}
{{- $_ := set $settings "kafka" (merge (include "clipmill.kafkaNames" . | fromJson) ($settings.kafka | default dict)) -}}
{{- range $name, $server := .Values.servers -}}
{{- $address := printf "http://%s:8000/v1" (include "clipmill.componentName" (dict "root" $ "component" $name)) -}}
{{- $_ := merge $settings (dict "models" (dict $name (dict "kind" "openai" "model" $server.model "base_url" $address))) -}}
{{- end -}}
{{- include "clipmill.refuseRounded" (dict "path" "settings" "value" $settings) -}}
{{- if .Values.recipe -}}
{{- if $settings.recipe }}{{ fail "give either recipe or settings.recipe, not both" }}{{ end -}}
{{- if regexMatch `\x{FFFD}` .Values.recipe }}{{ fail "recipe is not UTF-8 text; save it as UTF-8" }}{{ end -}}
{{- $_ := set $settings "recipe" "/etc/clipmill/custom.yaml" -}}
{{/* Go's escapes are YAML's too. Helm deletes the words "<no value>" from its output, so "<" is escaped as well. */ -}}
custom.yaml: {{ quote .Values.recipe | replace "<" "\\u003c" }}
{{ end -}}
settings.yaml: |
{{- include "clipmill.jsonAsYaml" $settings | nindent 2 }}
{{- end -}}

{{/* The group and the jobs topic, as the worker works them out, in JSON. */}}
{{- define "clipmill.kafkaNames" -}}
{{- $kafka := .Values.settings.kafka | default dict -}}
{{- $names := dict -}}
{{- range $key, $usual := dict "group_id" "clipmill" "jobs_topic" "clipmill.jobs" -}}
{{- $prefixed := replace "clipmill" ($kafka.prefix | default "clipmill") $usual -}}
{{- $_ := set $names $key (get $kafka $key | default $prefixed) -}}
{{- end -}}
{{- toJson $names -}}
{{- end -}}

{{/* Refuses a .place to write that would be lost with its pod. .key is its name in the values. */}}
{{- define "clipmill.refuseUnmounted" -}}
{{- $place := required (printf "%s is empty; give a store's URL or a mounted folder" .key) .place | trimPrefix "file://" -}}
{{- $lasts := contains "://" $place -}}
{{- $scratch := list -}}
{{- range .root.Values.volumes }}{{ if hasKey . "emptyDir" }}{{ $scratch = append $scratch .name }}{{ end }}{{ end -}}
{{- range .root.Values.volumeMounts -}}
{{- if and (hasPrefix (printf "%s/" (clean .mountPath)) (printf "%s/" (clean $place))) (not .readOnly) (not (has .name $scratch)) -}}
{{- $lasts = true -}}
{{- end -}}
{{- end -}}
{{- if not $lasts -}}
{{- fail (printf "%s is %s, which is on no writable volume that outlives the pod; add one to volumes and volumeMounts, or give a store's URL" .key .place) -}}
{{- end -}}
{{- end -}}

{{/* JSON that reads the same as YAML. toYaml may give a large integer an exponent. */}}
{{- define "clipmill.jsonAsYaml" -}}
{{- /* YAML 1.1 reads 1e-7 as text, and 1.0e-7 as a number. */ -}}
{{- $text := regexReplaceAll "(?m)( -?[0-9])(e-[0-9]+,?)$" (toPrettyJson .) "${1}.0${2}" -}}
{{- /* JSON leaves these control characters bare, and YAML refuses them. */ -}}
{{- range untilStep 127 160 1 }}{{ $text = replace (printf "%c" .) (printf "\\u%04x" .) $text }}{{ end -}}
{{- $text -}}
{{- end -}}

{{/* Helm reads each number of a values file as a float, and so has rounded those from 2^53 on. */}}
{{- define "clipmill.refuseRounded" -}}
{{- if or (kindIs "map" .value) (kindIs "slice" .value) -}}
{{- range $key, $item := .value -}}
{{- include "clipmill.refuseRounded" (dict "path" (printf "%s.%v" $.path $key) "value" $item) -}}
{{- end -}}
{{- else if kindIs "float64" .value -}}
{{- if or (ge .value 9007199254740992.0) (le .value -9007199254740992.0) -}}
{{- fail (printf "%s is too large for Helm to read exactly from a file; give it with --set, or through env" .path) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* How many GPUs vLLM takes. As in the worker, engine.args wins. */}}
{{- define "clipmill.gpus" -}}
{{- $engine := .Values.settings.engine -}}
{{- $sizes := dict "tensor_parallel_size" $engine.tensor_parallel_size "pipeline_parallel_size" 1 "data_parallel_size" 1 -}}
{{- range $name, $value := $engine.args -}}
{{- $_ := set $sizes (replace "-" "_" $name) $value -}}
{{- end -}}
{{- mul $sizes.tensor_parallel_size $sizes.pipeline_parallel_size $sizes.data_parallel_size -}}
{{- end -}}

{{/* Empty if the worker surely loads nothing into vLLM: its recipe asks only other models, and the settings name no main one. */}}
{{- define "clipmill.loadsVllm" -}}
{{- $settings := .Values.settings -}}
{{- $recipe := ternary (fromYaml (.Values.recipe | default "")) (dict "extends" ($settings.recipe | default "default")) (not (empty .Values.recipe)) -}}
{{- $base := toString ($recipe.extends | default "") -}}
{{- if or $recipe.Error (not (has $base (list "" "embed"))) }}yes{{ end -}}
{{- range $name, $task := $recipe.tasks -}}
{{- if kindIs "map" $task -}}
{{- $model := $task.model | default (ternary "embedding" "engine" (and (eq $base "embed") (eq $name "embedding"))) -}}
{{- if has "engine" (list $model ($task.verify).model) }}yes{{ end -}}
{{- end -}}
{{- end -}}
{{- if ne (toJson $settings.engine) `{"args":{},"kind":"vllm","tensor_parallel_size":4}` }}yes{{ end -}}
{{- range $name, $model := $settings.models -}}
{{- if and (eq ($model.kind | default "vllm") "vllm") (not (hasKey ($.Values.servers | default dict) $name)) }}yes{{ end -}}
{{- end -}}
{{- end -}}
