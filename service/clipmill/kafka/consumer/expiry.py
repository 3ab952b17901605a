"""Where a group goes on when Kafka has expired its commits, as it does after 7 days without a worker."""

from contextlib import suppress

from pydantic import ValidationError

from clipmill.errors import ConfigError
from clipmill.kafka.client.reader import read_topic
from clipmill.kafka.client.records import Commit
from clipmill.kafka.client.topics import describe_topic, topic_offsets
from clipmill.kafka.consumer.group import group_commits
from clipmill.kafka.dlq.letters import json_object
from clipmill.kafka.outages import read_checkpoints
from clipmill.schema.result import Source
from clipmill.settings.kafka import KafkaSettings

_LAST_RESULTS = 10


def expired_commits(settings: KafkaSettings, places: set[tuple[str, int]]) -> dict[tuple[str, int], Commit]:
    """For partitions that have no commit. Raises ConfigError rather than let finished jobs run again."""
    groups = read_checkpoints(settings, [describe_topic(settings, name) for name in settings.job_topics])
    own = groups.get(settings.group_id, {})
    reset = f"kafka-consumer-groups.sh --group {settings.group_id} --reset-offsets --execute"
    if not groups and _ran_before(settings):
        raise ConfigError(
            f"{settings.jobs_topic} has jobs that an earlier release finished, but the group {settings.group_id} has "
            f"no offsets, so they may have expired. Run `{reset} --topic {settings.jobs_topic}` with `--to-earliest` "
            "to run every job again, or with `--to-latest` and then submit what `clipmill reconcile` finds missing"
        )
    unsure = {place for place, checkpoint in own.items() if not checkpoint.exact}
    if unsure & places:
        for topic in settings.job_topics:
            unsure -= {(topic, number) for number in group_commits(settings, topic)}
        lines = " ".join(f"{topic},{number},{own[topic, number].offset}" for topic, number in sorted(unsure))
        raise ConfigError(
            f"Kafka has expired the offsets of the group {settings.group_id}, whose last worker did not stop cleanly. "
            f"To go on, repeating about its last five minutes, run `{reset} --from-file FILE` with these lines in the "
            f"file: {lines}"
        )
    return {place: Commit(each.offset, each.metadata) for place, each in own.items() if place in places}


def _ran_before(settings: KafkaSettings) -> bool:
    """Whether a job of this very topic has one of the newest results, though the group has no commit at all."""
    if group_commits(settings) or not describe_topic(settings, settings.results_topic).allows("read"):
        return False
    newest = {n: held[-_LAST_RESULTS:] for n, held in topic_offsets(settings, settings.results_topic).items()}
    jobs = topic_offsets(settings, settings.jobs_topic)
    for result in read_topic(settings, settings.results_topic, newest):
        fields = json_object(result.value)
        with suppress(ValidationError, AttributeError):
            source = Source.model_validate(fields.get("details", fields).get("source"))
            if source.topic == settings.jobs_topic and source.offset in jobs.get(source.partition, ()):
                job = read_topic(settings, source.topic, {source.partition: range(source.offset, source.offset + 1)})
                earlier = [record for record in job if record.timestamp_ms <= result.timestamp_ms]
                return bool(earlier) and not group_commits(settings)  # Another worker may have begun meanwhile.
    return False
