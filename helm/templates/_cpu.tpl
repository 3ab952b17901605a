{{/* The pod template of the splitter, the sink or pack, which runs `clipmill` with .args on a CPU node. */}}
{{- define "clipmill.cpuPod" -}}
{{- $own := get .root.Values .component -}}
{{- if not (hasKey $own "resources") -}}
{{- fail (printf "%s lacks its default values; upgrade with --reset-then-reuse-values, not --reuse-values" .component) -}}
{{- end -}}
{{- $values := omit .root.Values "runtimeClassName" -}}
{{- range list "nodeSelector" "tolerations" "affinity" }}{{ $_ := set $values . (get $own .) }}{{ end -}}
{{- $_ := set $values "image" (merge (dict) ($own.image | default dict) $values.image) -}}
{{- $_ := set $values "env" (concat ($values.env | default list) ($own.env | default list)) -}}
{{- $_ := set $values "startupSeconds" 600 -}}
{{- $root := dict "Values" $values "Release" .root.Release "Chart" .root.Chart -}}
metadata: {{- include "clipmill.podMetadata" . | nindent 2 }}
spec:
  {{- include "clipmill.podSpec" $root | nindent 2 }}
  {{- if .parts }}
  restartPolicy: Never
  {{- else }}
  terminationGracePeriodSeconds: {{ .graceSeconds }}
  {{- end }}
  containers:
    - name: {{ .component }}
      {{- include "clipmill.container" $root | nindent 6 }}
      command: [clipmill]
      args: {{- include "clipmill.args" .args | trim | nindent 8 }}
        {{- with .parts }}
        - --part=$(JOB_COMPLETION_INDEX)/{{ . }}
        {{- end }}
      {{- if not .parts }}
      {{- include "clipmill.probes" $root | nindent 6 }}
      {{- end }}
      resources: {{- toYaml ($own.resources | default dict) | nindent 8 }}
      env:
        - {name: HOME, value: /tmp}
        {{- if .parts }}
        - name: JOB_COMPLETION_INDEX
          valueFrom: {fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
        {{- end }}
        {{- include "clipmill.env" $root | nindent 8 }}
      volumeMounts: {{- include "clipmill.volumeMounts" $root | nindent 8 }}
  volumes: {{- include "clipmill.volumes" $root | nindent 4 }}
{{- end -}}

{{- define "clipmill.cpuDeployment" -}}
{{- $own := get .root.Values .component -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "clipmill.componentName" . }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" .root | nindent 4 }}
spec:
  {{- if not ($own.autoscaling).enabled }}
  replicas: {{ int $own.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "clipmill.selector" . | nindent 6 }}
  template: {{- include "clipmill.cpuPod" . | nindent 4 }}
{{- end -}}
