"""Count or sample a topic's committed records, without unpacking them all.

Subtracting offsets would count transaction markers and aborted records, and reading every record of a large topic
takes many minutes. A batch's header says how many records it holds, and its bytes whether they are of one submission.
"""

import bisect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from clipmill.kafka.client.batches import Batch, batch_reader
from clipmill.kafka.client.records import SUBMISSION_HEADER, VIDEO_HEADER, Record
from clipmill.kafka.client.topics import offsets_since, topic_offsets
from clipmill.kafka.consumer.ledger import Ledger
from clipmill.settings.kafka import KafkaSettings

SAMPLE_OFFSETS = 20_000
_WINDOW_OFFSETS = 50


class Origin(NamedTuple):
    submission: str | None
    is_shot: bool

    @classmethod
    def of(cls, job: Record) -> Self:
        return cls(job.header(SUBMISSION_HEADER), job.header(VIDEO_HEADER) is not None)


class Run(NamedTuple):
    """Adjacent offsets that hold committed jobs of one origin."""

    offsets: range
    origin: Origin


@dataclass
class JobCounts:
    """Of one partition."""

    start: int = 0
    """Where the log begins."""
    position: int = 0
    """Where counting goes on."""
    runs: list[Run] = field(default_factory=list)
    began_ms: dict[str | None, int] = field(default_factory=dict)
    """The time of each submission's first job."""

    def origin_at(self, offset: int) -> Origin | None:
        index = bisect.bisect_right(self.runs, offset, key=lambda run: run.offsets.start)
        return self.runs[index - 1].origin if index and offset in self.runs[index - 1].offsets else None

    def pending(self, ledger: Ledger) -> Iterator[tuple[Run, int]]:
        """Each run, with the number of its jobs that are unfinished."""
        started = sorted(ledger.pending)
        for run in self.runs:
            start, stop = run.offsets.start, run.offsets.stop
            unstarted = max(0, stop - max(start, ledger.end))
            yield run, unstarted + bisect.bisect_left(started, stop) - bisect.bisect_left(started, start)

    def forget_before(self, start: int) -> None:
        if start > self.start:
            self.start, self.position = start, max(self.position, start)
            kept = (Run(range(max(offsets.start, start), offsets.stop), origin) for offsets, origin in self.runs)
            self.runs = [run for run in kept if run.offsets]

    def add(self, batch: Batch) -> None:
        if batch.whole and batch.agrees_on(SUBMISSION_HEADER) and batch.agrees_on(VIDEO_HEADER, any_value=True):
            self._add(batch.offsets, batch.first)
        else:
            for record in batch.records():
                self._add(range(record.offset, record.offset + 1), record)
        self.position = batch.offsets.stop

    def _add(self, offsets: range, first: Record) -> None:
        origin = Origin.of(first)
        self.began_ms.setdefault(origin.submission, first.timestamp_ms)
        if self.runs and self.runs[-1].origin == origin:
            origin = self.runs[-1].origin  # one copy of the name for all of its runs
            if self.runs[-1].offsets.stop == offsets.start:
                offsets = range(self.runs.pop().offsets.start, offsets.stop)
        self.runs.append(Run(offsets, origin))


def update_counts(settings: KafkaSettings, topic: str, counts: dict[int, JobCounts]) -> None:
    """Bring the counts of each partition up to date. It stops short of a transaction that is still open."""
    offsets = topic_offsets(settings, topic)
    with batch_reader(settings, topic) as reader:
        for number, held in offsets.items():
            partition = counts.setdefault(number, JobCounts())
            partition.forget_before(held.start)
            for batch in reader.read(number, range(partition.position, held.stop)):
                partition.add(batch)


def submission_names(settings: KafkaSettings, topic: str) -> set[str | None]:
    counts: dict[int, JobCounts] = {}
    update_counts(settings, topic, counts)
    return {name for partition in counts.values() for name in partition.began_ms}


def count_since(settings: KafkaSettings, topic: str, timestamp_ms: int) -> tuple[int, int | None]:
    """How many records are as young as that, and the time of the first of them."""
    count, firsts = 0, dict[int, int]()
    with batch_reader(settings, topic) as reader:
        for number, offsets in offsets_since(settings, topic, timestamp_ms).items():
            for batch in reader.read(number, offsets):
                if number not in firsts and not batch.empty:
                    firsts[number] = max(batch.first.timestamp_ms, timestamp_ms)
                count += len(batch.offsets) if batch.whole else sum(1 for _ in batch.records())
    return count, min(firsts.values(), default=None)


def sample_records(settings: KafkaSettings, topic: str, offsets: Mapping[int, range]) -> Iterator[tuple[Record, float]]:
    """Records, each with the number that it stands for: all of a small topic, and even windows of a large one."""
    share = SAMPLE_OFFSETS / max(1, sum(map(len, offsets.values())))
    with batch_reader(settings, topic) as reader:
        for number, held in offsets.items():
            windows = _windows(held, share)
            weight = len(held) / max(1, sum(map(len, windows)))
            for batch in (batch for window in windows for batch in reader.read(number, window)):
                yield from ((record, weight) for record in batch.records())


def _windows(held: range, share: float) -> list[range]:
    """They include both ends, so that a recent change shows."""
    count = max(2, round(len(held) * share / _WINDOW_OFFSETS))
    if share >= 1 or count * _WINDOW_OFFSETS >= len(held):
        return [held]
    starts = (index * (len(held) - _WINDOW_OFFSETS) // (count - 1) for index in range(count))
    return [held[start : start + _WINDOW_OFFSETS] for start in starts]
