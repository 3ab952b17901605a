# Workers without GPUs, on the slim image, with a recipe of their own.
# docs/reference/engines.md has the flags that their `vllm serve` needs.
image:
  tag: 0.3.0-slim

settings:
  kafka:
    bootstrap_servers: kafka.kafka.svc:9092
  engine:
    kind: openai
    base_url: http://qwen.inference.svc:8000/v1
    model: Qwen/Qwen3-VL-235B-A22B-Instruct-FP8
  sources:
    stores:
      s3: {endpoint: "http://s3.storage.svc:9000"}

recipe: |
  name: one-sentence
  extends: default
  tasks:
    caption:
      prompt: Describe what happens in this video, in one sentence.

envFrom:
  # Holds CLIPMILL_ENGINE__API_KEY and the store's keys.
  - secretRef: {name: clipmill-secrets}

replicas: 2
resources:
  limits: {cpu: 8, memory: 12Gi}
sharedMemory: 64Mi
tolerations: []

networkPolicy:
  enabled: true
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  egress:
    - to:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: [kafka, inference, storage]}
