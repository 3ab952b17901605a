"""Where a group goes on when Kafka has expired its commits, as it does after 7 days without a worker."""

import time
from contextlib import suppress

from pydantic import ValidationError

from clipmill.errors import ConfigError
from clipmill.kafka.client.reader import read_topic
from clipmill.kafka.client.records import Commit
from clipmill.kafka.client.topics import Topic, describe_topic, topic_offsets
from clipmill.kafka.consumer.group import group_commits
from clipmill.kafka.dlq.letters import json_object
from clipmill.kafka.outages import read_checkpoints
from clipmill.schema.result import Source
from clipmill.settings.kafka import KafkaSettings

_LAST_RESULTS = 10
_FRESH_SECONDS = 600


class ExpiredCommits:
    """The group's checkpoints. Made before joining, since reading them takes a while.

    It raises ConfigError rather than let finished jobs run again.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._reset = f"kafka-consumer-groups.sh --group {settings.group_id} --reset-offsets --execute"
        if not self._read() and _ran_before(settings):
            raise ConfigError(
                f"{settings.jobs_topic} has jobs that an earlier release finished, but the group {settings.group_id} "
                f"has no offsets, so they may have expired. Run `{self._reset} --topic {settings.jobs_topic}` with "
                "`--to-earliest` to run every job again, or with `--to-latest` and then submit what `clipmill "
                "reconcile` finds missing"
            )

    def _read(self) -> bool:
        """Returns whether any group has a checkpoint."""
        groups = read_checkpoints(self._settings)
        self._own, self._read_at = groups.get(self._settings.group_id, {}), time.monotonic()
        return bool(groups)

    def of(self, topic: Topic, partition: int) -> Commit | None:
        """For a partition that has no commit."""
        if time.monotonic() - self._read_at > _FRESH_SECONDS:
            self._read()
        if (checkpoint := self._own.get((topic.name, partition))) is None or checkpoint.topic_id != topic.id:
            return None
        if checkpoint.exact:
            return Commit(checkpoint.offset, checkpoint.metadata)
        live = {(name, n) for name in self._settings.job_topics for n in group_commits(self._settings, name)}
        unsure = (each for place, each in sorted(self._own.items()) if not each.exact and place not in live)
        raise ConfigError(
            f"Kafka has expired the offsets of the group {self._settings.group_id}, whose last worker did not stop "
            f"cleanly. To go on, repeating about its last five minutes, run `{self._reset} --from-file FILE` with "
            f"these lines in the file: {' '.join(f'{each.topic},{each.partition},{each.offset}' for each in unsure)}"
        )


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
