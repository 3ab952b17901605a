{{- if .Values.autoscaling.enabled -}}
{{- $kafka := .Values.settings.kafka -}}
{{- $scaling := .Values.autoscaling -}}
{{- if and (ne ($kafka.security_protocol | default "PLAINTEXT") "PLAINTEXT") (not $scaling.triggerAuthentication) -}}
{{- fail (printf "KEDA needs its own login for a %s broker; set autoscaling.triggerAuthentication" $kafka.security_protocol) -}}
{{- end -}}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) -}}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" -}}
{{- end -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "clipmill.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ include "clipmill.name" . }}
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  # A worker is slow to get back, so it is slow to go.
  cooldownPeriod: 1800
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 1800
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: {{ nospace $kafka.bootstrap_servers | quote }}
        consumerGroup: {{ quote $kafka.group_id }}
        topic: {{ quote $kafka.jobs_topic }}
        lagThreshold: {{ int $scaling.lagThreshold | quote }}
        offsetResetPolicy: earliest
        # A commit stands still while the model loads, and behind one slow job.
        excludePersistentLag: "false"
        # The oldest protocol that Kafka 4 supports.
        version: 2.1.0
      {{- with $scaling.triggerAuthentication }}
      authenticationRef:
        name: {{ quote . }}
      {{- end }}
{{- end }}
