apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "clipmill.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "clipmill.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ toJson .Values.maxUnavailable }}
  # A worker that is loading, or has no broker, must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "clipmill.workerSelector" . | nindent 6 }}
