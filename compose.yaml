# Kafka and one worker on a machine with an NVIDIA GPU. docs/guides/deploy.md has the commands.
name: clipmill

x-clipmill: &clipmill
  image: clipmill:0.3.0
  pull_policy: never
  init: true
  env_file:
    # Any further CLIPMILL_ settings, and HF_TOKEN.
    - {path: .env, required: false}
  # These win over env_file, so a default must first ask for the variable, which Compose also reads from .env.
  environment:
    CLIPMILL_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
    CLIPMILL_ENGINE__MODEL: ${MODEL:-${CLIPMILL_ENGINE__MODEL:-Qwen/Qwen3-VL-8B-Instruct}}
    CLIPMILL_ENGINE__TENSOR_PARALLEL_SIZE: ${GPUS:-${CLIPMILL_ENGINE__TENSOR_PARALLEL_SIZE:-1}}
    CLIPMILL_SOURCES__LOCAL_ROOTS: '${CLIPMILL_SOURCES__LOCAL_ROOTS:-["/videos"]}'

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      # For a topic that a producer creates by writing to it. By default its records would go after a week.
      KAFKA_LOG_RETENTION_MS: -1
      KAFKA_OFFSETS_RETENTION_MINUTES: 525600
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 30s
      retries: 10

  topics:
    <<: *clipmill
    command: [topics, create, --partitions, "6"]
    depends_on:
      kafka: {condition: service_healthy}

  worker:
    <<: *clipmill
    build: .
    restart: unless-stopped
    depends_on:
      topics: {condition: service_completed_successfully}
    ports: ["127.0.0.1:9400:9400"]
    volumes:
      - ${VIDEOS:-./videos}:/videos:ro
      - cache:/home/vllm/.cache
    shm_size: 16gb
    stop_grace_period: 2m
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9400/readyz')"]
      interval: 15s
      start_period: 1h

volumes:
  kafka:
  cache:
