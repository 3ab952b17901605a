{{- range $name, $server := .Values.servers }}
{{- $part := dict "root" $ "component" $name }}
{{- $gpus := int ($server.gpus | default 1) }}
{{- $flags := list "--max-model-len=16384" "--trust-request-mm-kwargs" "--generation-config=vllm" `--structured-outputs-config={"backend": "xgrammar", "disable_any_whitespace": true}` }}
{{- /* vLLM refuses a context longer than the model's, and those of Whisper and SigLIP are short. */}}
{{- if regexMatch "(?i)whisper" $server.model }}{{ $flags = list }}{{ end }}
{{- if regexMatch "(?i)siglip|clip-vit" $server.model }}{{ $flags = list "--runner=pooling" }}{{ end }}
{{- $resources := deepCopy ($server.resources | default (dict "limits" (dict "cpu" 8 "memory" "64Gi"))) }}
{{- if $.Values.gpuResource }}
{{- $_ := set $resources "limits" (set ($resources.limits | default dict) $.Values.gpuResource $gpus) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "clipmill.componentName" $part }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" $ | nindent 4 }}
spec:
  replicas: {{ ternary $server.replicas 1 (hasKey $server "replicas") | int }}
  progressDeadlineSeconds: {{ add $.Values.startupSeconds 1200 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {{- include "clipmill.selector" $part | nindent 6 }}
  template:
    metadata:
      {{- /* It reads none of the workers' settings, so a change to them need not restart it. */}}
      labels: {{- merge (dict "app.kubernetes.io/component" $name) (include "clipmill.labels" $ | fromYaml) $.Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- toYaml $.Values.podAnnotations | nindent 8 }}
    spec:
      {{- include "clipmill.podSpec" $ | nindent 6 }}
      containers:
        - name: server
          {{- /* It gets none of the workers' secrets. */}}
          {{- include "clipmill.container" (dict "Chart" $.Chart "Values" (omit $.Values "envFrom")) | nindent 10 }}
          command: [vllm]
          args:
            {{- include "clipmill.args" (concat (list "serve" $server.model "--port=8000" (printf "--tensor-parallel-size=%d" $gpus)) $flags ($server.args | default list)) | trim | nindent 12 }}
          ports:
            - {name: model, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: model}
            periodSeconds: 10
            failureThreshold: {{ div (add $.Values.startupSeconds 9) 10 }}
          readinessProbe:
            httpGet: {path: /health, port: model}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: model}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{- toYaml $resources | nindent 12 }}
          env:
            - {name: HF_HOME, value: /cache/models}
            - {name: HOME, value: /cache/compile}
            {{- with $server.env }}{{ toYaml . | nindent 12 }}{{ end }}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: model-cache, mountPath: /cache/models}
            - {name: compile-cache, mountPath: /cache/compile}
            {{- include "clipmill.volumeMounts" $ | nindent 12 }}
      volumes:
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ quote $.Values.sharedMemory }}}}
        - name: model-cache
          {{- $.Values.modelCache | default (dict "emptyDir" (dict)) | toYaml | nindent 10 }}
        - name: compile-cache
          {{- $.Values.compileCache | default (dict "emptyDir" (dict)) | toYaml | nindent 10 }}
        {{- include "clipmill.volumes" $ | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "clipmill.componentName" $part }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" $ | nindent 4 }}
spec:
  selector: {{- include "clipmill.selector" $part | nindent 4 }}
  ports:
    - {port: 8000, targetPort: model}
---
# The server asks for no key, so only this release's workers may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "clipmill.componentName" $part }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "clipmill.selector" $part | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 8000, protocol: TCP}
      from:
        - podSelector:
            matchLabels: {{- include "clipmill.workerSelector" $ | nindent 14 }}
{{- end }}
