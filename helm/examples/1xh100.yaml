# Qwen3.6-35B-A3B on one H100 a worker, with the videos in an S3 store. 4xh100.yaml adds security and monitoring.
settings:
  kafka:
    bootstrap_servers: kafka.kafka.svc:9092
  engine:
    model: Qwen/Qwen3.6-35B-A3B-FP8
    tensor_parallel_size: 1
  sources:
    stores:
      s3: {region: us-east-1, buckets: [clips]}

envFrom:
  # Holds CLIPMILL_SOURCES__STORES__S3__ACCESS_KEY_ID and CLIPMILL_SOURCES__STORES__S3__SECRET_ACCESS_KEY.
  - secretRef: {name: clip-store}

nodeSelector:
  nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
resources:
  # This model is fast enough to need many cores for decoding 1080p. Smaller videos need fewer.
  limits: {cpu: 24, memory: 64Gi}
sharedMemory: 1Gi
# Claims that every worker can mount (ReadWriteMany). The model needs 50 GB.
modelCache:
  persistentVolumeClaim: {claimName: models}
compileCache:
  persistentVolumeClaim: {claimName: compiled-kernels}

topics: {create: true, replicationFactor: 3}
autoscaling:
  enabled: true
  minReplicas: 1
  maxReplicas: 8
