# The default model on four GPUs a worker. A small model of another family, on one more GPU, checks each caption.
settings:
  kafka:
    bootstrap_servers: kafka.kafka.svc:9092
  sources:
    stores:
      s3: {region: us-east-1, buckets: [clips]}

servers:
  judge:
    model: google/gemma-3-12b-it
    env:
      # Gemma is gated.
      - name: HF_TOKEN
        valueFrom: {secretKeyRef: {name: hub, key: token}}

recipe: |
  name: judged
  extends: default
  tasks:
    caption:
      verify: {model: judge}

envFrom:
  # Holds CLIPMILL_SOURCES__STORES__S3__ACCESS_KEY_ID and CLIPMILL_SOURCES__STORES__S3__SECRET_ACCESS_KEY.
  - secretRef: {name: clip-store}

nodeSelector:
  nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
modelCache:
  persistentVolumeClaim: {claimName: models}
