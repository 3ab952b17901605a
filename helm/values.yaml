# docs/deployment.md goes from here to captions, and examples/ holds values to start from.

# Built from the Dockerfile, and pushed to your own registry.
image:
  repository: clipmill
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Any of clipmill's own settings (docs/settings.md), except secrets. A change restarts the workers.
# The chart itself reads those below, so change them here and not through `env`.
settings:
  kafka:
    # With autoscaling, give a name that also resolves from KEDA's namespace.
    bootstrap_servers: kafka:9092
    group_id: clipmill
    jobs_topic: clipmill.jobs
  engine:
    kind: vllm
    # A worker on vllm asks for this many GPUs.
    tensor_parallel_size: 4
    args: {}
  worker:
    # A pod's grace period is a minute longer.
    drain_seconds: 60
  http:
    host: 0.0.0.0
    port: 9400

# The text of a recipe of your own: `recipe: |` here, or `--set-file recipe=my-recipe.yaml`.
# It is no mapping, since Helm would sort its keys and drop its nulls. For a built-in one, set settings.recipe.
recipe: ""

# Existing Secrets come in through these, in Kubernetes' own forms. The chart's Jobs get them too.
# Variables are named as in docs/settings.md, such as CLIPMILL_KAFKA__SASL_PASSWORD.
env: []
envFrom: []
volumes: []
volumeMounts: []

# Workers beyond the jobs topic's partitions stay idle.
replicas: 1
# How many workers a rollout or a node drain may take down at once. A rollout never needs spare GPUs.
maxUnavailable: 1
# How long a worker may take to download and load the model before it is restarted.
startupSeconds: 3600

# Of a worker, less its GPUs. The number of decoders follows the CPU limit, and sharedMemory counts as memory.
resources:
  limits:
    cpu: 32
    memory: 192Gi
# What the cluster calls a GPU.
gpuResource: nvidia.com/gpu
# The size of /dev/shm, through which the ranks of a tensor-parallel model talk.
sharedMemory: 16Gi
# Volumes for downloaded weights and for compiled kernels, such as `persistentVolumeClaim: {claimName: models}`.
# Without them, each new pod downloads and compiles again, on its node's disk.
modelCache: {}
compileCache: {}

# For every pod. The Jobs go where the workers go, since the image is there already.
nodeSelector: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
affinity: {}
runtimeClassName: ""
priorityClassName: ""
# An existing account, for a cloud's workload identity. No Kubernetes API token is mounted.
serviceAccountName: ""
podLabels: {}
podAnnotations: {}

# These meet the `restricted` Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 2000
  runAsGroup: 0
  fsGroup: 2000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# A Job that creates the topics that are missing, to keep their records for ever.
topics:
  create: false
  partitions: 24
  # 0 takes the broker's default.
  replicationFactor: 0

# Replays dead letters when you run `kubectl create job NAME --from=cronjob/clipmill-replay`.
replay:
  enabled: false
  # A cron schedule runs it unasked as well.
  schedule: ""
  # Options of `clipmill dlq replay`, such as [--code, source_unavailable].
  args: []

# Scale on the group's lag, in place of `replicas`. Needs KEDA.
autoscaling:
  enabled: false
  minReplicas: 0
  maxReplicas: 4
  # The backlog that earns one worker: about its jobs a second times the seconds that it takes to start.
  lagThreshold: 5000
  # An existing TriggerAuthentication, for a broker with TLS or SASL.
  triggerAuthentication: ""

monitoring:
  # These two need the Prometheus Operator, and the alerts need the PodMonitor.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # The labels by which Prometheus picks these up, such as `release: kube-prometheus-stack`.
  labels: {}

networkPolicy:
  # Closes every port but that of the metrics.
  enabled: false
  # The peers that may reach that port. Empty allows all.
  metricsFrom: []
  # Egress rules for Kafka, the stores, a remote engine and the model hub; DNS is added. Empty allows all.
  egress: []
