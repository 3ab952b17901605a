{{/* What the pods have in common. */}}

{{- define "clipmill.podMetadata" -}}
{{- $labels := set (include "clipmill.labels" .root | fromYaml) "app.kubernetes.io/component" .component -}}
{{- $annotations := dict "checksum/config" (include "clipmill.config" .root | sha256sum) -}}
labels: {{- merge $labels .root.Values.podLabels | toYaml | nindent 2 }}
annotations: {{- merge $annotations .root.Values.podAnnotations | toYaml | nindent 2 }}
{{- end -}}

{{- define "clipmill.podSpec" -}}
automountServiceAccountToken: false
# A Service named vllm would set VLLM_PORT, which vLLM takes for a setting.
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "runtimeClassName" "priorityClassName" "serviceAccountName" }}
{{- with get $.Values $key }}
{{ toYaml (dict $key .) }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "clipmill.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
# `kubectl describe pod` then shows why it stopped.
terminationMessagePolicy: FallbackToLogsOnError
{{- with .Values.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "clipmill.probes" -}}
ports:
  - {name: http, containerPort: {{ int .Values.settings.http.port }}}
# /healthz passes while the model loads, so a load that hangs is caught by this probe.
startupProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: {{ div (add .Values.startupSeconds 9) 10 }}
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 3
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 4
{{- end -}}

{{/* A list of arguments, as they are: Kubernetes would expand $(NAME). */}}
{{- define "clipmill.args" -}}
{{- range . }}
- {{ toString . | replace "$" "$$" | quote }}
{{- end }}
{{- end -}}

{{- define "clipmill.env" -}}
- {name: CLIPMILL_CONFIG, value: /etc/clipmill/settings.yaml}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "clipmill.volumeMounts" -}}
- {name: config, mountPath: /etc/clipmill, readOnly: true}
- {name: tmp, mountPath: /tmp}
{{- with .Values.volumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "clipmill.volumes" -}}
- {name: config, configMap: {name: {{ include "clipmill.name" . }}}}
- {name: tmp, emptyDir: {}}
{{- with .Values.volumes }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* The spec of a Job that runs `clipmill` with .args, on no GPU. */}}
{{- define "clipmill.job" -}}
backoffLimit: 10
template:
  metadata: {{- include "clipmill.podMetadata" . | nindent 4 }}
  spec:
    {{- include "clipmill.podSpec" .root | nindent 4 }}
    restartPolicy: Never
    containers:
      - name: {{ .component }}
        {{- include "clipmill.container" .root | nindent 8 }}
        command: [clipmill]
        args: {{- include "clipmill.args" .args | trim | nindent 10 }}
        resources:
          requests: {cpu: 100m, memory: 256Mi}
          limits: {cpu: 1, memory: 2Gi}
        env: {{- include "clipmill.env" .root | nindent 10 }}
        volumeMounts: {{- include "clipmill.volumeMounts" .root | nindent 10 }}
    volumes: {{- include "clipmill.volumes" .root | nindent 6 }}
{{- end -}}
