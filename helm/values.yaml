# docs/guides/deploy.md goes from here to captions, and examples/ holds values to start from.

# Built from the Dockerfile, and pushed to your own registry.
image:
  repository: clipmill
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Any of clipmill's own settings (docs/reference/settings.md), except secrets. A change restarts the workers.
# The chart itself reads those below, so change them here and not through `env`.
settings:
  kafka:
    # With autoscaling, give a name that also resolves from KEDA's namespace.
    bootstrap_servers: kafka:9092
    # It also reads prefix, group_id and jobs_topic. `prefix: night` gives the group night and the topic night.jobs.
  engine:
    kind: vllm
    # A worker on vllm asks for this many GPUs; for none if its recipe asks only other models and `engine` is left as is.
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
# Helm refuses a misspelt key in it, and the worker checks the values.
recipe: ""

# Further models, such as a judge, by the names that a recipe calls them. Each runs in `vllm serve` on GPUs of its own,
# is shared by the workers, and is added to settings.models. Besides `model` it takes gpus (1), replicas (1),
# resources, args for `vllm serve`, and env. See examples/judge.yaml.
servers: {}

# Existing Secrets come in through these, in Kubernetes' own forms. Every pod but the servers gets them.
# Variables are named as in docs/reference/settings.md, such as CLIPMILL_KAFKA__SASL_PASSWORD.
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
    # Above the default model's 221 GiB of weights. vLLM prefetches them from a network volume only if they fit in
    # 90% of the memory, and the page cache counts. Kubernetes requests as much, unless you give a lower request.
    memory: 320Gi
# What the cluster calls a GPU.
gpuResource: nvidia.com/gpu
# The size of /dev/shm, through which the ranks of a tensor-parallel model talk.
sharedMemory: 16Gi
# Volumes for downloaded weights and for compiled kernels, such as `persistentVolumeClaim: {claimName: models}`.
# Without them, each new pod downloads and compiles again, on its node's disk.
modelCache: {}
compileCache: {}

# Where the workers go, and the topics and replay Jobs with them, since the image is there already.
nodeSelector: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
affinity: {}
runtimeClassName: ""

# For every pod.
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
  # Set this even without `create`: the chart warns of more replicas than partitions. It changes no existing topic.
  partitions: 24
  # 0 takes the broker's default, or up to 3 if that is 1.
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
  # An existing TriggerAuthentication, for a broker with TLS or SASL. The splitters use this and the next too.
  triggerAuthentication: ""
  # More keys for each trigger, such as the `awsRegion` that MSK's IAM login needs.
  triggerMetadata: {}

# The next three run on CPU nodes, and each has its own nodeSelector, tolerations and affinity. Its `image` overrides
# keys of the one above, as in `{tag: 0.3.0-slim}`, and its `env` is added to the one above.

# Cuts the videos of `clipmill submit --split` into shots (docs/reference/shots.md).
splitter:
  enabled: false
  replicas: 1
  # Scale on the videos that wait, in place of `replicas`. Needs KEDA.
  autoscaling:
    enabled: false
    minReplicas: 0
    maxReplicas: 8
    # The number of waiting videos that earns one splitter.
    lagThreshold: 50
  resources:
    limits: {cpu: 8, memory: 16Gi}
  image: {}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Writes every result into Parquet files (docs/reference/sink.md).
sink:
  enabled: false
  # A URL in one of settings.sources.stores, or a folder in one of volumeMounts.
  url: ""
  rollSize: 64MiB
  rollSeconds: 300
  replicas: 1
  resources:
    limits: {cpu: 1, memory: 768Mi}
  image: {}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}

# A Job that cuts labelled clips into a training set (docs/reference/pack.md). It starts when you install or upgrade.
pack:
  enabled: false
  # An export. It must not change during the run, so it cannot be a running sink's folder.
  labels: ""
  # A URL in one of settings.sources.stores, or a folder in one of volumeMounts that every part can write.
  out: ""
  # The number of pods.
  parts: 4
  # Options of `clipmill pack`, such as [--size, "480", --drop-duplicates].
  args: []
  resources:
    limits: {cpu: 8, memory: 16Gi}
  image: {}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}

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
