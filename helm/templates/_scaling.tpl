{{/* A ScaledObject for .component, by the values in .scaling, on the lag of .group in .topics. */}}
{{- define "clipmill.scaledObject" -}}
{{- $kafka := .root.Values.settings.kafka -}}
{{- $login := .root.Values.autoscaling.triggerAuthentication -}}
{{- if and (ne ($kafka.security_protocol | default "PLAINTEXT") "PLAINTEXT") (not $login) -}}
{{- fail (printf "KEDA needs its own login for a %s broker; set autoscaling.triggerAuthentication" $kafka.security_protocol) -}}
{{- end -}}
{{- if gt (int .scaling.minReplicas) (int .scaling.maxReplicas) -}}
{{- fail (printf "%s.minReplicas is above %s.maxReplicas" .key .key) -}}
{{- end -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "clipmill.componentName" . }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" .root | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ include "clipmill.componentName" . }}
  minReplicaCount: {{ int .scaling.minReplicas }}
  maxReplicaCount: {{ int .scaling.maxReplicas }}
  cooldownPeriod: {{ .cooldownSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ .cooldownSeconds }}
  triggers:
    {{- range .topics }}
    - type: kafka
      metadata:
        bootstrapServers: {{ nospace $kafka.bootstrap_servers | quote }}
        consumerGroup: {{ quote $.group }}
        topic: {{ quote . }}
        offsetResetPolicy: earliest
        lagThreshold: {{ int $.scaling.lagThreshold | quote }}
        # A commit stands still while the model loads, and behind one slow job.
        excludePersistentLag: "false"
        # The oldest protocol that Kafka 4 supports.
        version: 2.1.0
        {{- with $.root.Values.autoscaling.triggerMetadata }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $login }}
      authenticationRef:
        name: {{ quote . }}
      {{- end }}
    {{- end }}
{{- end -}}

{{/* Of a list of the jobs topic and the group, as in KafkaSettings. */}}
{{- define "clipmill.deferredTopic" -}}
{{ print (first .) ".deferred." (regexReplaceAll "[^A-Za-z0-9._-]" (toString (last .)) "_") | trunc 249 }}
{{- end -}}
