"""The sink's loop. A store has no transactions, so each result lands once by other means.

The sink that owns partition 0 writes for all partitions, and any others stand by. Before a batch is written, its
offsets are committed as an intent. The broker refuses that to a sink that has lost its place in the group. The next one
finds the intent and writes the same rows under the same names, so it does not matter how many of them write, or when.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import structlog

from clipmill.errors import ConfigError, StoreDown
from clipmill.kafka import BrokerError, MissingTopic, Topic, describe_topic, topic_offsets
from clipmill.kafka.client.connection import admin_client
from clipmill.kafka.client.member import Member
from clipmill.kafka.client.partitions import OutOfRange, PartitionReader, PollFailed, read_without_group
from clipmill.kafka.client.topics import describe
from clipmill.kafka.consumer.group import group_commits
from clipmill.services.sink.folder import BatchRows, SinkFolder
from clipmill.services.sink.metrics import SinkMetrics
from clipmill.services.sink.plan import NO_END, PlannedBatch, intent_of, intents_in, next_batches
from clipmill.settings import Settings
from clipmill.storage.output import Location

_RETRY_SECONDS = 1
_PATIENCE_SECONDS = 20
_IDLE_SECONDS = 5

log = structlog.get_logger()


class Sink:
    def __init__(self, location: Location, settings: Settings, roll_bytes: int, roll_seconds: float) -> None:
        """Raises a ClipmillError for a mistake in the settings or the surroundings."""
        self._topic = settings.kafka.results_topic
        self._roll_bytes, self._roll_seconds = roll_bytes, roll_seconds
        describe_topic(settings.kafka, self._topic)
        self._folder = SinkFolder(location, settings)
        self._taken_away: set[int] = set()
        self._caught_up_with: str | None = None  # a series
        self._after_seen_end: str | None = None  # the series whose predecessor this sink read to its end
        self._stopped_at: float | None = None
        self._unwritten_since: float | None = None
        self._trouble: str | None = None
        self._last_turn = time.monotonic()
        self.metrics = SinkMetrics(lambda: _since(self._unwritten_since))
        self.registry = self.metrics.registry
        self._kafka = settings.kafka.model_copy(update={"jobs_topic": self._topic, "group_id": self._folder.group})
        self._member = Member(self._kafka, self._taken_away.update, self._taken_away.update)
        log.info("the sink has started", folder=str(location), topic=self._topic, group=self._folder.group)

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stopped_at = self._stopped_at or time.monotonic()

    def health(self) -> tuple[bool, str]:
        if (still := _since(self._last_turn)) > self._kafka.max_poll_interval_ms / 1000:
            return False, f"the sink's loop has stood still for {still:.0f} s"
        return True, "ok"

    def readiness(self) -> tuple[bool, str]:
        trouble = self._trouble if self._member.reachable else "the broker is not reachable"
        return (False, trouble) if trouble else self.health()

    def run(self) -> bool:
        """Until `stop`. Returns whether all that it had read was written by then; the rest stays on the topic."""
        try:
            while not self._stopped_at:
                try:
                    self._taken_away.clear()
                    if self._leads(0.2):
                        self._write_next()
                    else:
                        self._caught_up_with = None
                    self._trouble = self._unwritten_since = None
                except (BrokerError, MissingTopic, PollFailed, StoreDown) as error:
                    log.warning("the sink will try again", error=str(error))
                    if isinstance(error, StoreDown):
                        self._caught_up_with = None
                    self.metrics.retries.inc()
                    self._trouble, self._unwritten_since = str(error), self._unwritten_since or time.monotonic()
                    time.sleep(_RETRY_SECONDS)
            return self._trouble is None
        finally:
            self._member.leave()

    def _leads(self, seconds: float = 0) -> bool:
        """Keeps our place in the group. Whether partition 0 has been ours since the plan was made."""
        self._last_turn = time.monotonic()
        self._member.poll(seconds)
        while self._member.membership() is None:
            if self._stopped_at and not self._unwritten_since:
                return False
            if _since(self._last_turn) > _PATIENCE_SECONDS:
                raise BrokerError(f"could not join the group {self._folder.group} in {_PATIENCE_SECONDS} s")
            self._member.poll()
        return 0 in self._member.partitions - self._taken_away

    def _write_next(self) -> None:
        with admin_client(self._kafka, f"read {self._topic}") as admin, ExitStack() as stack:
            topic, held = describe(admin, self._topic), topic_offsets(self._kafka, self._topic)
            intents = intents_in(group_commits(self._kafka))
            listed = self._folder.listed()
            if len(held) != topic.partitions:
                return
            stack.callback((reader := read_without_group(self._kafka, topic)).leave)
            if self._caught_up_with not in (None, series := self._folder.series(topic)):
                self._after_seen_end = series
            for planned in next_batches(self._folder, listed, series, held, intents):
                if self._stopped_at:
                    return
                batch, rows = planned.batch, BatchRows(self._folder, planned.batch.starts)
                if leads := self._read(planned, rows, reader, partial(_still_exists, admin, topic)):
                    ends = rows.positions
                elif NO_END in batch.stops.values() and not _still_exists(admin, topic):
                    # Nobody else can read what is in hand now, and what was not read is gone.
                    ends = {number: max(position, held[number].stop) for number, position in rows.positions.items()}
                    rows.lost += sum(ends.values()) - sum(rows.positions.values())
                else:
                    return
                self._caught_up_with = series if all(ends.get(n, 0) >= its.stop for n, its in held.items()) else None
                if ends == batch.starts:
                    return
                if series != self._after_seen_end:
                    self._folder.note_unseen_end(listed, series, held)
                batch = batch.model_copy(update={"stops": ends})
                if not planned.fixed and self._folder.listed() != listed:
                    raise StoreDown(f"the files of {self._folder.location} have changed under the sink")
                if leads and not planned.fixed:
                    if not self._leads():
                        return
                    self._member.commit(intent_of(batch))
                counts = self._folder.write(batch, rows)
                self.metrics.files.inc(len(counts))
                self.metrics.results.inc(sum(counts))
                self.metrics.lost.inc(rows.lost)

    def _read(
        self, planned: PlannedBatch, rows: BatchRows, reader: PartitionReader, exists: Callable[[], bool]
    ) -> bool:
        """Until the batch is due. Returns False if the lead has passed on, or the topic was deleted."""
        stops, began = planned.batch.stops, time.monotonic()
        for number, start in rows.positions.items():
            reader.seek(number, start)
        while self._leads():
            unread = {number for number, stop in stops.items() if rows.positions[number] < stop}
            if moved := rows.positions != planned.batch.starts:
                self._unwritten_since = self._unwritten_since or time.monotonic()
            # An idle sink plans again now and then, and so finds new partitions and files that are gone.
            seconds = 0 if self._trouble else self._roll_seconds
            idle = not moved and _since(began) >= max(seconds, _IDLE_SECONDS)
            full = moved and (rows.size >= self._roll_bytes or _since(self._unwritten_since) >= seconds)
            if not unread or (not planned.fixed and (idle or full or self._stopped_at)):
                return not moved or exists()
            if _since(self._stopped_at) > _PATIENCE_SECONDS:
                raise BrokerError("stopping with results unwritten; the next sink writes them")
            reader.fetch_only(unread)
            try:
                records = reader.poll(0.1)
                positions = {number: min(reader.position(number), stops[number]) for number in unread}
            except (BrokerError, PollFailed) as gap:
                if not exists():
                    return False
                if not isinstance(gap, OutOfRange):
                    raise
                rows.skip(gap.partition, min(self._log_start(reader, gap), stops[gap.partition]))
                for number, position in rows.positions.items():
                    reader.seek(number, position)
                continue
            # A fetch names its topic, so it may have read a new one of that name.
            if not positions.items() <= rows.positions.items() and not exists():
                return False
            for number, position in positions.items():
                rows.add(number, records.get(number, []), position)
        return False

    def _log_start(self, reader: PartitionReader, gap: OutOfRange) -> int:
        if (start := reader.log_start(gap.partition)) <= gap.offset:
            raise ConfigError(
                f"the folder has reached offset {gap.offset} of partition {gap.partition}, but {self._topic} ends "
                "before that, so the broker has lost records; give the sink a new folder"
            )
        log.error("retention has deleted unread results", partition=gap.partition, start=gap.offset, stop=start)
        return start


def _still_exists(admin: Any, topic: Topic) -> bool:
    with suppress(MissingTopic):
        return describe(admin, topic.name).id == topic.id
    return False


def _since(moment: float | None) -> float:
    return 0 if moment is None else time.monotonic() - moment
