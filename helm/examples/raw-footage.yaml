# From uncut videos to a training set: splitters before the workers, and a sink behind them. All but the sink scale to zero.
settings:
  kafka:
    bootstrap_servers: kafka.kafka.svc:9092
    prefix: footage
  sources:
    stores:
      s3: {region: us-east-1, buckets: [footage, training]}

envFrom:
  # Holds CLIPMILL_SOURCES__STORES__S3__ACCESS_KEY_ID and CLIPMILL_SOURCES__STORES__S3__SECRET_ACCESS_KEY.
  - secretRef: {name: clip-store}
modelCache:
  persistentVolumeClaim: {claimName: models}

topics: {create: true}
autoscaling: {enabled: true}
monitoring: {podMonitor: true, alerts: true}

splitter:
  enabled: true
  image: {tag: 0.3.0-slim}
  autoscaling: {enabled: true}
sink:
  enabled: true
  image: {tag: 0.3.0-slim}
  url: s3://training/results
# When the campaign is over, run `clipmill export s3://training/labels.parquet`, and upgrade with this enabled.
pack:
  enabled: false
  image: {tag: 0.3.0-slim}
  labels: s3://training/labels.parquet
  out: s3://training/shards
  parts: 16
  args: [--drop-duplicates, --validation, "0.02"]
