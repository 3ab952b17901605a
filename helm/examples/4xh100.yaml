# Qwen3-VL-235B on four H100s a worker, with a secured Kafka, an S3 store, autoscaling and monitoring.
settings:
  kafka:
    bootstrap_servers: kafka-bootstrap.kafka.svc:9093
    security_protocol: SASL_SSL
    sasl_mechanism: SCRAM-SHA-512
    sasl_username: clipmill
    ssl_ca_file: /etc/kafka/ca.crt
  sources:
    stores:
      s3: {region: us-east-1, buckets: [clips]}

env:
  - name: CLIPMILL_KAFKA__SASL_PASSWORD
    valueFrom: {secretKeyRef: {name: kafka-user, key: password}}
envFrom:
  # Holds CLIPMILL_SOURCES__STORES__S3__ACCESS_KEY_ID and CLIPMILL_SOURCES__STORES__S3__SECRET_ACCESS_KEY.
  - secretRef: {name: clip-store}
volumes:
  - {name: kafka-ca, secret: {secretName: kafka-ca}}
volumeMounts:
  - {name: kafka-ca, mountPath: /etc/kafka, readOnly: true}

nodeSelector:
  nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
# Claims that every worker can mount (ReadWriteMany). The model needs 300 GB.
modelCache:
  persistentVolumeClaim: {claimName: models}
compileCache:
  persistentVolumeClaim: {claimName: compiled-kernels}

topics: {create: true, replicationFactor: 3}
replay:
  enabled: true
  args: [--code, source_unavailable]
autoscaling:
  enabled: true
  minReplicas: 1
  maxReplicas: 8
  triggerAuthentication: kafka-login
monitoring:
  podMonitor: true
  alerts: true
  dashboard: true
  labels: {release: kube-prometheus-stack}
