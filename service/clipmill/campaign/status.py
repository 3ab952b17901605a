"""How far the workers have got, from the jobs topic, the group's commits and the dead letters."""

import time
from collections import Counter
from dataclasses import dataclass

from clipmill.kafka import GroupMember, Ledger, group_ledgers, group_members, read_dead_letters, read_replayed
from clipmill.kafka.counts import RecordCounts, count_since, update_counts
from clipmill.messages import Source
from clipmill.settings.kafka import KafkaSettings

RATE_SECONDS = 300


@dataclass(frozen=True)
class CampaignStatus:
    """Counts records, and a replayed job once. Only `reconcile` knows that a job was submitted twice."""

    total: int
    done: int
    dead: int
    pending: int
    dead_by_code: dict[str, int]
    jobs_per_second: float
    seconds_left: float | None
    workers: list[GroupMember]


class Observer:
    """The results topic is too large to count, so a job is done if it is finished and has no dead letter."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._jobs: dict[int, RecordCounts] = {}

    def look(self) -> CampaignStatus:
        settings = self._settings
        # In this order, whatever is finished has its letter, and whatever is replayed has its new job.
        ledgers = group_ledgers(settings)
        was_replayed = read_replayed(settings)
        update_counts(settings, settings.jobs_topic, self._jobs)
        failed: dict[tuple[int, int], str | None] = {}
        for letter in read_dead_letters(settings):
            source = letter.source
            if source and source.topic == settings.jobs_topic and self._is_finished(ledgers, source):
                failed[source.partition, source.offset] = None if was_replayed(letter) else letter.failure.error.code
        finished = sum(self._jobs[number].finished(ledger) for number, ledger in ledgers.items())
        pending = sum(map(len, self._jobs.values())) - finished
        codes = Counter(code for code in failed.values() if code is not None)
        done, rate, workers = finished - len(failed), self._rate(), group_members(settings)
        return CampaignStatus(
            total=done + codes.total() + pending,
            done=done,
            dead=codes.total(),
            pending=pending,
            dead_by_code=dict(codes.most_common()),
            jobs_per_second=round(rate, 3),
            seconds_left=0 if not pending else round(pending / rate) if rate and workers else None,
            workers=workers,
        )

    def _is_finished(self, ledgers: dict[int, Ledger], source: Source) -> bool:
        """After a rewind, a record that has a letter is pending again."""
        ledger = ledgers.get(source.partition)
        return bool(ledger and ledger.is_finished(source.offset) and source.offset in self._jobs[source.partition])

    def _rate(self) -> float:
        """Over the last few minutes, or since the first outcome in them."""
        now = time.time()
        topics = (self._settings.results_topic, self._settings.dead_letters_topic)
        recent = [count_since(self._settings, topic, int((now - RATE_SECONDS) * 1000)) for topic in topics]
        first = min((timestamp / 1000 for _, timestamp in recent if timestamp is not None), default=now)
        return sum(count for count, _ in recent) / max(time.time() - first, 1)
