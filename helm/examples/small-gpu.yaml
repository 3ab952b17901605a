# Qwen3-VL-4B on one card of 24 GB, such as an L4, with the videos on a volume.
settings:
  recipe: economy
  kafka:
    bootstrap_servers: kafka.kafka.svc:9092
  engine:
    model: Qwen/Qwen3-VL-4B-Instruct
    tensor_parallel_size: 1
    args: {max_num_seqs: 32}
  sources:
    local_roots: [/videos]

volumes:
  - {name: videos, persistentVolumeClaim: {claimName: videos, readOnly: true}}
volumeMounts:
  - {name: videos, mountPath: /videos, readOnly: true}

resources:
  limits: {cpu: 6, memory: 24Gi}
sharedMemory: 1Gi
startupSeconds: 1200
topics: {create: true, partitions: 6}
