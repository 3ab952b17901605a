# Workers that only embed, on one GPU each. They load no captioning model.
settings:
  kafka:
    bootstrap_servers: kafka.kafka.svc:9092
  recipe: embed
  models:
    embedding: {kind: transformers, model: google/siglip2-base-patch16-224}
  sources:
    stores:
      s3: {region: us-east-1, buckets: [clips]}

envFrom:
  # Holds CLIPMILL_SOURCES__STORES__S3__ACCESS_KEY_ID and CLIPMILL_SOURCES__STORES__S3__SECRET_ACCESS_KEY.
  - secretRef: {name: clip-store}

resources:
  # Without the GPU, the model runs on the CPU.
  limits: {cpu: 16, memory: 32Gi, nvidia.com/gpu: 1}
sharedMemory: 64Mi
