"""Create and describe topics."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kafka import OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource

from clipmill.errors import ConfigError
from clipmill.kafka.client.connection import admin_client, broker_errors
from clipmill.settings.kafka import KafkaSettings

_FOR_EVER = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
_COMPACTED = {"cleanup.policy": "compact"}
KAFKA_MAX_MESSAGE_BYTES = 1048588
_DEFERRAL_BYTES = 4096
_COPIES = 3


@dataclass(frozen=True)
class Topic:
    name: str
    partitions: int
    config: Mapping[str, str]
    """Such as `retention.ms`. Empty if an ACL hides it."""
    allowed: frozenset[str] | None
    """The operations that the ACLs grant, such as `READ`. None if the broker does not say."""
    replication_factor: int | None = None
    id: str = ""
    """Tells it from a deleted topic of the same name. Empty on brokers older than Kafka 2.8."""

    def allows(self, operation: str) -> bool:
        return self.allowed is None or operation.upper() in self.allowed

    @property
    def is_compacted(self) -> bool:
        """Then a record is deleted once a later one has its key, as a video's jobs and a clip's passes do."""
        return "compact" in self.config.get("cleanup.policy", "")

    @property
    def max_message_bytes(self) -> int:
        return int(self.config.get("max.message.bytes", KAFKA_MAX_MESSAGE_BYTES))


class MissingTopic(ConfigError):
    pass


def create_topics(settings: KafkaSettings, partitions: int, replication_factor: int | None = None) -> list[str]:
    """Create the topics that are missing, to be kept for ever, and return their names.

    The jobs and results topics get `partitions`. The default replication factor is the broker's, if above 1.
    """
    main = {settings.jobs_topic: partitions, settings.results_topic: partitions, settings.dead_letters_topic: 1}
    created = _create_missing(settings, {name: (n, _FOR_EVER) for name, n in main.items()}, replication_factor)
    return created + ensure_topics(settings, settings.replays_topic, *worker_topics(settings))


def worker_topics(settings: KafkaSettings) -> dict[str, tuple[str, ...]]:
    """The topics that a worker creates if they are missing, each with the rights that it needs there."""
    return {
        settings.urgent_topic: ("Read",),
        settings.deferred_topic: ("Read", "Write"),
        settings.recipes_topic: ("Read",),
        settings.cancellations_topic: ("Read",),
        notices_topic(settings): ("Read", "Write"),
    }


def ensure_topics(settings: KafkaSettings, *names: str) -> list[str]:
    """Create these topics, by default the `worker_topics`, like the jobs topic. Returns those that were missing."""
    jobs, views = describe_topic(settings, settings.jobs_topic), (settings, settings.splitter)

    def shape(name: str) -> tuple[int, Mapping[str, str]]:
        if name not in (*settings.job_topics, *settings.splitter.job_topics, settings.splitter.results_topic):
            return 1, _COMPACTED
        # A deferred job is copied with a few more headers.
        spare = _DEFERRAL_BYTES if any(name == view.deferred_topic for view in views) else 0
        return jobs.partitions, {**_FOR_EVER, "max.message.bytes": str(jobs.max_message_bytes + spare)}

    shapes = {name: shape(name) for name in names or worker_topics(settings)}
    created = _create_missing(settings, shapes, jobs.replication_factor)
    for view in (view for view in views if view.urgent_topic in names):
        urgent, read = (describe_topic(settings, name).partitions for name in (view.urgent_topic, view.jobs_topic))
        if urgent > read:
            raise ConfigError(
                f"{view.urgent_topic} has {urgent} partitions, and only the first {read} would be read; "
                f"give {view.jobs_topic} as many"
            )
    return created


def notices_topic(settings: KafkaSettings) -> str:
    return f"{settings.jobs_topic}.notices"


def splitter_topics(settings: KafkaSettings) -> tuple[str, ...]:
    splitter = settings.splitter
    return *splitter.job_topics, splitter.results_topic, notices_topic(splitter)


def _create_missing(
    settings: KafkaSettings, shapes: Mapping[str, tuple[int, Mapping[str, str]]], replication_factor: int | None
) -> list[str]:
    with admin_client(settings, f"create the topics {', '.join(shapes)}") as admin:
        missing = [topic["name"] for topic in admin.describe_topics([*shapes]) if topic["error_code"]]
        for name in missing:
            partitions, config = shapes[name]
            shape = {"num_partitions": partitions, "replication_factor": replication_factor or -1, "configs": config}
            with broker_errors(f"find or create the topic {name}"), suppress(errors.TopicAlreadyExistsError):
                if not replication_factor and (brokers := len(admin.describe_cluster()["brokers"])) > 1:
                    # Kafka's own default is one copy, however many brokers there are.
                    [usual] = admin.create_topics({name: shape}, validate_only=True)["topics"]
                    if usual.get("replication_factor") == 1:
                        shape["replication_factor"] = min(brokers, _COPIES)
                if shape["replication_factor"] == _COPIES:
                    shape["configs"] = {**config, "min.insync.replicas": str(_COPIES - 1)}
                admin.create_topics({name: shape})
        admin.wait_for_topics(missing, timeout_ms=60_000)
    return missing


def describe_topic(settings: KafkaSettings, name: str) -> Topic:
    """Raises MissingTopic, or ConfigError if an ACL hides the topic."""
    with admin_client(settings, f"describe the topic {name}") as admin:
        return describe(admin, name)


def describe(admin: Any, name: str) -> Topic:
    [topic] = admin.describe_topics([name])
    error = errors.for_code(topic["error_code"])
    if error is errors.UnknownTopicOrPartitionError:
        raise MissingTopic(
            f"the topic {name} does not exist; run `clipmill topics create`, or correct its name in the settings"
        )
    if error is errors.TopicAuthorizationFailedError:
        raise ConfigError(f"an ACL denies Describe on the topic {name}; grant it")
    if error is not errors.NoError:
        raise error(name)
    entries = admin.describe_configs([ConfigResource("topic", name)], config_filter="all")["topic"][name]
    config = {key: entry["value"] for key, entry in entries.items() if entry["value"] is not None}
    allowed = topic.get("authorized_operations")
    replicas = min((len(partition["replica_nodes"]) for partition in topic["partitions"]), default=None)
    return Topic(
        name,
        len(topic["partitions"]),
        config,
        frozenset(allowed) if allowed else None,
        replicas,
        str(topic.get("topic_id") or ""),
    )


def topic_offsets(settings: KafkaSettings, name: str) -> dict[int, range]:
    """The offsets that each partition holds now, transaction markers and aborted records included."""
    with admin_client(settings, f"list the offsets of {name}") as admin:
        places = [TopicPartition(name, number) for number in range(describe(admin, name).partitions)]
        starts, ends = (_offsets(admin, places, end) for end in (OffsetSpec.EARLIEST, OffsetSpec.LATEST))
    return {number: range(start, end) for number, (start, end) in enumerate(zip(starts, ends, strict=True))}


def offsets_since(settings: KafkaSettings, name: str, timestamp_ms: int) -> dict[int, range]:
    """Of each partition, the offsets from the first record that is as young as that."""
    held = topic_offsets(settings, name)
    with admin_client(settings, f"find the latest records of {name}") as admin:
        starts = _offsets(admin, [TopicPartition(name, number) for number in held], max(timestamp_ms, 0))
    return {number: range(start, held[number].stop) for number, start in enumerate(starts) if start >= 0}


def _offsets(admin: Any, places: Sequence[Any], end: Any) -> list[int]:
    found = admin.list_partition_offsets(dict.fromkeys(places, end), timeout_ms=30_000)
    return [found[place].offset for place in places]
