"""Send dead letters back to their topic, each once, or dismiss them.

A marker in the replays topic is written in the transaction that republishes its letter. Offsets would not do: a
filtered replay must leave the letters between its own replayable.
"""

import gzip
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache

from clipmill.errors import Code
from clipmill.kafka.client.connection import BrokerError
from clipmill.kafka.client.publisher import Fenced, Publisher, transactional_id
from clipmill.kafka.client.reader import read_topic
from clipmill.kafka.client.records import REPLAYS_HEADER, SUBMISSION_HEADER, Message, Record
from clipmill.kafka.client.topics import describe_topic, ensure_topics, topic_offsets
from clipmill.kafka.dlq.letters import DeadLetter, read_dead_letters
from clipmill.kafka.dlq.states import LetterState, marker, read_states
from clipmill.kafka.results import topic_holes
from clipmill.progress import warn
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
    CANCELLED = "cancelled"
    DISMISSED = "dismissed"
    LABELLED = "labelled"


_CLOSED = {
    LetterState.REPLAYED: ReplayStatus.ALREADY_REPLAYED,
    LetterState.DISMISSED: ReplayStatus.DISMISSED,
    LetterState.LABELLED: ReplayStatus.LABELLED,
}


@dataclass(frozen=True)
class LetterFilter:
    """An empty field lets every letter pass. Times are those of the failure; `until` is exclusive."""

    codes: frozenset[str] = frozenset()
    job_ids: frozenset[str] = frozenset()
    since: datetime | None = None
    until: datetime | None = None
    submissions: frozenset[str] = frozenset()

    def spares(self, letter: DeadLetter) -> bool:
        """A scheduled replay of everything must not undo a cancellation."""
        return letter.failure.error.code == Code.CANCELLED and not (self.codes or self.job_ids or self.submissions)

    def __contains__(self, letter: DeadLetter) -> bool:
        seconds = letter.record.timestamp_ms / 1000
        return (
            (not self.codes or letter.failure.error.code in self.codes)
            and (not self.job_ids or letter.failure.job_id in self.job_ids)
            and (not self.submissions or letter.submission in self.submissions)
            and (self.since is None or seconds >= self.since.timestamp())
            and (self.until is None or seconds < self.until.timestamp())
        )


def replay(
    settings: KafkaSettings,
    selection: LetterFilter,
    *,
    limit: int | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> Counter[ReplayStatus]:
    """Replay up to `limit` of the selected letters that exist now, and count what became of each."""
    statuses: Counter[ReplayStatus] = Counter()
    topics = {topic for view in (settings, settings.splitter) for topic in (view.jobs_topic, view.urgent_topic)}
    max_bytes = cache(lambda topic: describe_topic(settings, topic).max_message_bytes)

    def pairs() -> Iterator[tuple[Message | None, Message]]:
        for letter, state in selected_letters(settings, selection):
            if statuses[ReplayStatus.REPLAYED] == limit:
                return
            if state is not LetterState.OPEN:
                statuses[_CLOSED[state]] += 1
            elif letter.source is None or letter.source.topic not in topics:
                statuses[ReplayStatus.FOREIGN] += 1
            elif selection.spares(letter):
                statuses[ReplayStatus.CANCELLED] += 1
            elif letter.replays >= MAX_REPLAYS and not force:
                statuses[ReplayStatus.CAPPED] += 1
            elif (record := job_record(settings, letter)) is None:
                statuses[ReplayStatus.SOURCE_GONE] += 1
            elif not _fits(job := _job(record, letter, letter.source.topic), max_bytes(job.topic)):
                statuses[ReplayStatus.TOO_LARGE] += 1
            else:
                statuses[ReplayStatus.REPLAYED] += 1
                yield job, marker(letter, settings.replays_topic, datetime.now(UTC))

    _publish(settings, pairs(), dry_run)
    return statuses


def dismiss(settings: KafkaSettings, selection: LetterFilter, *, dry_run: bool = False) -> int:
    """Close the selected letters that are open, without running their jobs. Returns how many."""
    letters = (letter for letter, state in selected_letters(settings, selection) if state is LetterState.OPEN)
    markers = (marker(letter, settings.replays_topic, datetime.now(UTC), LetterState.DISMISSED) for letter in letters)
    return _publish(settings, ((None, its_marker) for its_marker in markers), dry_run)


def selected_letters(settings: KafkaSettings, selection: LetterFilter) -> Iterator[tuple[DeadLetter, LetterState]]:
    """The selected letters that exist at the first step."""
    offsets = topic_offsets(settings, settings.dead_letters_topic)
    for hole in topic_holes(settings, settings.dead_letters_topic):
        warn(f"{hole}; find their jobs with `clipmill reconcile --partial`")

    def letters() -> Iterator[DeadLetter]:
        return (letter for letter in read_dead_letters(settings, offsets) if letter in selection)

    state = read_states(settings, (letter for letter in letters() if not selection.spares(letter)))
    yield from ((letter, state(letter)) for letter in letters())


def _publish(settings: KafkaSettings, pairs: Iterator[tuple[Message | None, Message]], dry_run: bool) -> int:
    """`pairs` is lazy: it reads the markers at its first step, when an earlier run is fenced and can add none."""
    if dry_run:
        return sum(1 for _ in pairs)
    ensure_topics(settings, settings.replays_topic)
    count = 0
    with Publisher(settings, transactional_id(settings, "replay"), compress=True) as publisher:
        try:
            for jobs, markers in _batches(pairs):
                if settings.delivery == "exactly-once":
                    publisher.publish([*jobs, *markers])
                else:
                    publisher.publish(jobs)
                    publisher.publish(markers)
                count += len(markers)
        except BrokerError as error:
            cause = "another replay has taken over" if isinstance(error, Fenced) else error
            raise BrokerError(f"the replay stopped early: {cause}. It is safe to run it again") from error
    return count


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
    replays = (REPLAYS_HEADER, str(letter.replays + 1).encode())
    return record.copy_to(topic, [replays, *record.kept_headers(SUBMISSION_HEADER)])


def _fits(job: Message, max_bytes: int) -> bool:
    """The limit applies to compressed bytes, so a producer that compresses may have sent more."""
    value = job.value or b""
    return job.size <= max_bytes or job.size - len(value) + 1.01 * len(gzip.compress(value)) <= max_bytes


def _batches(pairs: Iterable[tuple[Message | None, Message]]) -> Iterator[tuple[list[Message], list[Message]]]:
    jobs: list[Message] = []
    markers: list[Message] = []
    size = 0
    for job, its_marker in pairs:
        markers.append(its_marker)
        if job is not None:
            jobs.append(job)
            size += job.size
        if len(markers) == _LETTERS_A_TRANSACTION or size >= _BYTES_A_TRANSACTION:
            yield jobs, markers
            jobs, markers, size = [], [], 0
    if markers:
        yield jobs, markers
