{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- if and (eq .Values.settings.engine.kind "vllm") .Values.gpuResource (include "clipmill.loadsVllm" .) -}}
{{- $_ := set $resources "limits" (set ($resources.limits | default dict) .Values.gpuResource (include "clipmill.gpus" . | int)) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "clipmill.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  # The image takes a while to pull, too.
  progressDeadlineSeconds: {{ add .Values.startupSeconds 1200 }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      # A new pod that waits for spare GPUs would hold up the rollout for ever.
      maxSurge: 0
      maxUnavailable: {{ toJson .Values.maxUnavailable }}
  selector:
    matchLabels: {{- include "clipmill.workerSelector" . | nindent 6 }}
  template:
    metadata: {{- include "clipmill.podMetadata" (dict "root" . "component" "worker") | nindent 6 }}
    spec:
      {{- include "clipmill.podSpec" . | nindent 6 }}
      # After the drain come the last commit and the engine's shutdown.
      terminationGracePeriodSeconds: {{ add (ceil .Values.settings.worker.drain_seconds) 60 }}
      containers:
        - name: worker
          {{- include "clipmill.container" . | nindent 10 }}
          command: [clipmill]
          args: [worker]
          {{- include "clipmill.probes" . | nindent 10 }}
          resources: {{- toYaml $resources | nindent 12 }}
          env:
            - {name: HF_HOME, value: /cache/models}
            # vLLM, Triton and FlashInfer all keep what they compile under the home folder.
            - {name: HOME, value: /cache/compile}
            {{- include "clipmill.env" . | nindent 12 }}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: model-cache, mountPath: /cache/models}
            - {name: compile-cache, mountPath: /cache/compile}
            {{- include "clipmill.volumeMounts" . | nindent 12 }}
      volumes:
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ quote .Values.sharedMemory }}}}
        - name: model-cache
          {{- .Values.modelCache | default (dict "emptyDir" (dict)) | toYaml | nindent 10 }}
        - name: compile-cache
          {{- .Values.compileCache | default (dict "emptyDir" (dict)) | toYaml | nindent 10 }}
        {{- include "clipmill.volumes" . | nindent 8 }}
