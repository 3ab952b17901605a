"""Count a topic's committed records without unpacking them.

Subtracting offsets would count transaction markers and aborted records, and reading every record of a large topic
takes many minutes. The header of each batch says all that is needed.
"""

import bisect
from dataclasses import dataclass, field
from typing import Any

from kafka import TopicPartition

from clipmill.kafka.client.connection import admin_client
from clipmill.kafka.client.internals import committed_runs, fetch_batches
from clipmill.kafka.client.topics import topic_offsets
from clipmill.kafka.consumer.ledger import Ledger
from clipmill.settings.kafka import KafkaSettings


@dataclass
class RecordCounts:
    """Of one partition."""

    position: int
    """Where counting goes on."""
    runs: list[range] = field(default_factory=list)
    """The offsets that hold committed records."""

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    def __contains__(self, offset: int) -> bool:
        index = bisect.bisect_right(self.runs, offset, key=lambda run: run.start)
        return index > 0 and offset in self.runs[index - 1]

    def finished(self, ledger: Ledger) -> int:
        below = sum(len(range(run.start, min(run.stop, ledger.end))) for run in self.runs)
        return below - sum(offset in self for offset in ledger.pending)

    def add(self, run: range) -> None:
        if run and self.runs and self.runs[-1].stop == run.start:
            self.runs[-1] = range(self.runs[-1].start, run.stop)
        elif run:
            self.runs.append(run)


def update_counts(settings: KafkaSettings, topic: str, counts: dict[int, RecordCounts]) -> None:
    """Bring the counts of each partition up to date. It stops short of a transaction that is still open."""
    offsets = topic_offsets(settings, topic)
    with admin_client(settings, f"count the records of {topic}") as admin:
        for number, held in offsets.items():
            partition = counts.setdefault(number, RecordCounts(held.start))
            partition.position = max(partition.position, held.start)
        _count(admin, topic, counts, offsets)


def count_since(settings: KafkaSettings, topic: str, timestamp_ms: int) -> tuple[int, int | None]:
    """How many records are as young as that, and the time of the first of them."""
    offsets = topic_offsets(settings, topic)
    with admin_client(settings, f"count the latest records of {topic}") as admin:
        starts = admin.list_partition_offsets({TopicPartition(topic, number): timestamp_ms for number in offsets})
        found = {place.partition: start for place, start in starts.items() if start.offset >= 0}
        counts = {number: RecordCounts(start.offset) for number, start in found.items()}
        _count(admin, topic, counts, offsets)
    return sum(map(len, counts.values())), min((start.timestamp for start in found.values()), default=None)


def _count(admin: Any, topic: str, counts: dict[int, RecordCounts], offsets: dict[int, range]) -> None:
    [described] = admin.describe_topics([topic])
    leaders = {partition["partition_index"]: partition["leader_id"] for partition in described["partitions"]}
    for number, partition in counts.items():
        while partition.position < offsets[number].stop:
            start = partition.position
            fetched = fetch_batches(admin, leaders[number], TopicPartition(topic, number), start)
            for run, position in committed_runs(fetched):
                partition.add(range(max(run.start, start), run.stop))
                partition.position = position
            if partition.position == start:
                break
