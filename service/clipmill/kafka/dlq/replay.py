"""Send dead letters back to the jobs topic, each once.

A marker in the replays topic is written in the transaction that republishes its letter. Offsets would not do: a
filtered replay must leave the letters between its own replayable.
"""

import gzip
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from clipmill.kafka.client.connection import BrokerError
from clipmill.kafka.client.publisher import Fenced, Publisher, transactional_id
from clipmill.kafka.client.reader import read_topic
from clipmill.kafka.client.records import Message, Record
from clipmill.kafka.client.topics import MissingTopic, create_compacted_topic, describe_topic, topic_offsets
from clipmill.kafka.dlq.letters import REPLAYS_HEADER, DeadLetter, read_dead_letters
from clipmill.settings.kafka import KafkaSettings

MAX_REPLAYS = 3
_LETTERS_A_TRANSACTION = 500
_BYTES_A_TRANSACTION = 4 << 20


class ReplayStatus(StrEnum):
    """What a replay did with a letter."""

    REPLAYED = "replayed"
    ALREADY_REPLAYED = "already_replayed"
    CAPPED = "capped"
    FOREIGN = "foreign"
    SOURCE_GONE = "source_gone"
    TOO_LARGE = "too_large"


@dataclass(frozen=True)
class Selection:
    """An empty field lets every letter pass. Times are those of the failure; `until` is exclusive."""

    codes: frozenset[str] = frozenset()
    job_ids: frozenset[str] = frozenset()
    since: datetime | None = None
    until: datetime | None = None

    def __contains__(self, letter: DeadLetter) -> bool:
        seconds = letter.record.timestamp_ms / 1000
        return (
            (not self.codes or letter.failure.error.code in self.codes)
            and (not self.job_ids or letter.failure.job_id in self.job_ids)
            and (self.since is None or seconds >= self.since.timestamp())
            and (self.until is None or seconds < self.until.timestamp())
        )


def _marker_key(letter: DeadLetter) -> bytes:
    # The time tells a letter from one at the same offset of an earlier topic of the same name.
    return f"{letter.record.source}:{letter.record.timestamp_ms}".encode()


def marker(letter: DeadLetter, topic: str, now: datetime) -> Message:
    fields = {"schema_version": 1, "job_id": letter.failure.job_id, "replayed_at": now.isoformat(timespec="seconds")}
    return Message(topic, _marker_key(letter), json.dumps(fields).encode())


def read_replayed(settings: KafkaSettings) -> Callable[[DeadLetter], bool]:
    """A test of whether a letter had been replayed by the time of this call."""
    keys = set()
    try:
        for record in read_topic(settings, settings.replays_topic):
            keys.add(record.key)
    except MissingTopic:
        pass
    return lambda letter: _marker_key(letter) in keys


def replay(
    settings: KafkaSettings,
    selection: Selection,
    *,
    limit: int | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> Counter[ReplayStatus]:
    """Replay up to `limit` of the selected letters that exist now, and count what became of each."""
    statuses: Counter[ReplayStatus] = Counter()
    offsets = topic_offsets(settings, settings.dead_letters_topic)
    # A generator: it reads the markers at its first step, when an earlier run has been fenced and can add none.
    pairs = _pairs(settings, offsets, selection, limit, force, statuses)
    if dry_run:
        for _ in pairs:
            pass
        return statuses
    create_compacted_topic(settings, settings.replays_topic)
    with Publisher(settings, transactional_id(settings, "replay"), compress=True) as publisher:
        try:
            for jobs, markers in _batches(pairs):
                if settings.delivery == "exactly-once":
                    publisher.publish([*jobs, *markers])
                else:
                    publisher.publish(jobs)
                    publisher.publish(markers)
        except BrokerError as error:
            cause = "another replay has taken over" if isinstance(error, Fenced) else error
            raise BrokerError(f"the replay stopped early: {cause}. It is safe to run it again") from error
    return statuses


def _pairs(
    settings: KafkaSettings,
    offsets: dict[int, range],
    selection: Selection,
    limit: int | None,
    force: bool,
    statuses: Counter[ReplayStatus],
) -> Iterator[tuple[Message, Message]]:
    """Each job to send, with its marker."""
    max_bytes = describe_topic(settings, settings.jobs_topic).max_message_bytes
    was_replayed = read_replayed(settings)
    for letter in read_dead_letters(settings, offsets):
        if statuses[ReplayStatus.REPLAYED] == limit:
            return
        if letter not in selection:
            continue
        if was_replayed(letter):
            statuses[ReplayStatus.ALREADY_REPLAYED] += 1
        elif letter.source is None or letter.source.topic != settings.jobs_topic:
            statuses[ReplayStatus.FOREIGN] += 1
        elif letter.replays >= MAX_REPLAYS and not force:
            statuses[ReplayStatus.CAPPED] += 1
        elif (record := job_record(settings, letter)) is None:
            statuses[ReplayStatus.SOURCE_GONE] += 1
        elif not _fits(job := _job(record, letter, settings.jobs_topic), max_bytes):
            statuses[ReplayStatus.TOO_LARGE] += 1
        else:
            statuses[ReplayStatus.REPLAYED] += 1
            yield job, marker(letter, settings.replays_topic, datetime.now(UTC))


def job_record(settings: KafkaSettings, letter: DeadLetter) -> Record | None:
    """The letter's copy of its job or, if that is incomplete, the original. None if retention has deleted it."""
    source = letter.source
    if not letter.incomplete or source is None:
        return letter.record
    original = None
    if source.offset in topic_offsets(settings, source.topic).get(source.partition, ()):
        wanted = {source.partition: range(source.offset, source.offset + 1)}
        with closing(read_topic(settings, source.topic, wanted)) as records:
            original = next(records, None)
    # A letter whose only flaw was a header is better than nothing.
    return original or (letter.record if letter.record.value else None)


def _job(record: Record, letter: DeadLetter, topic: str) -> Message:
    return record.copy_to(topic, [(REPLAYS_HEADER, str(letter.replays + 1).encode())])


def _fits(job: Message, max_bytes: int) -> bool:
    """The limit applies to compressed bytes, so a producer that compresses may have sent more."""
    value = job.value or b""
    return job.size <= max_bytes or job.size - len(value) + 1.01 * len(gzip.compress(value)) <= max_bytes


def _batches(pairs: Iterable[tuple[Message, Message]]) -> Iterator[tuple[list[Message], list[Message]]]:
    jobs: list[Message] = []
    markers: list[Message] = []
    size = 0
    for job, its_marker in pairs:
        jobs.append(job)
        markers.append(its_marker)
        size += job.size
        if len(jobs) == _LETTERS_A_TRANSACTION or size >= _BYTES_A_TRANSACTION:
            yield jobs, markers
            jobs, markers, size = [], [], 0
    if jobs:
        yield jobs, markers
