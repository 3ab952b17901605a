"""The sink's loop. A store has no transactions, so each result lands once by other means.

Before a batch is written, its offsets are committed as an intent. The broker refuses that to a sink that has lost its
place in the group. Whoever owns the partition next finds the intent and writes the same rows under the same names, so
it does not matter how many of them write, or when.
"""

import time
from contextlib import suppress

import structlog

from clipmill.errors import ConfigError, StoreDown
from clipmill.kafka import BrokerError, describe_topic
from clipmill.kafka.client.member import Member
from clipmill.kafka.client.partitions import OutOfRange, PollFailed
from clipmill.kafka.client.records import Commit
from clipmill.services.sink.folder import SinkFolder
from clipmill.services.sink.metrics import SinkMetrics
from clipmill.services.sink.segment import Segment
from clipmill.settings import Settings
from clipmill.storage.output import Location

_RETRY_SECONDS = 1
_STOP_SECONDS = 20

log = structlog.get_logger()


class Sink:
    def __init__(self, location: Location, settings: Settings, roll_bytes: int, roll_seconds: float) -> None:
        """Raises a ClipmillError for a mistake in the settings or the surroundings."""
        self._settings = settings
        self._topic = settings.kafka.results_topic
        self._roll_bytes, self._roll_seconds = roll_bytes, roll_seconds
        describe_topic(settings.kafka, self._topic)
        self._folder = SinkFolder(location, settings)
        self._batches: dict[int, Segment] = {}
        self._taken_away: set[int] = set()
        self._stopping = False
        self._trouble: str | None = None
        self._retry_at = 0.0
        self._last_turn = time.monotonic()
        self.metrics = SinkMetrics(lambda: max((batch.age for batch in [*self._batches.values()]), default=0))
        self.registry = self.metrics.registry
        view = settings.kafka.model_copy(update={"jobs_topic": self._topic, "group_id": self._folder.group})
        self._member = Member(view, self._taken_away.update, self._taken_away.update)
        log.info("the sink has started", folder=str(location), topic=self._topic, group=self._folder.group)

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stopping = True

    def health(self) -> tuple[bool, str]:
        if (still := time.monotonic() - self._last_turn) > self._settings.kafka.max_poll_interval_ms / 1000:
            return False, f"the sink's loop has stood still for {still:.0f} s"
        return True, "ok"

    def readiness(self) -> tuple[bool, str]:
        trouble = self._trouble if self._member.reachable else "the broker is not reachable"
        return (False, trouble) if trouble else self.health()

    def run(self) -> bool:
        """Until `stop`. Returns whether all that it had read was written by then; the rest stays on the topic."""
        try:
            while not self._stopping:
                self._turn()
            return self._drain()
        finally:
            self._member.leave()
            for batch in self._batches.values():
                batch.close()

    def _drain(self) -> bool:
        give_up_at = time.monotonic() + _STOP_SECONDS
        while unwritten := [batch for batch in self._batches.values() if batch.position > batch.start]:
            if time.monotonic() > give_up_at:
                log.error("stopping with results unwritten; the next sink writes them", partitions=len(unwritten))
                return False
            for batch in unwritten:
                batch.end_here()
            if self._turn():
                give_up_at = time.monotonic() + _STOP_SECONDS
        return True

    def _turn(self) -> bool:
        """Poll, and write at most one batch, so that the group never waits long. Returns whether one was written."""
        self._last_turn = time.monotonic()
        try:
            self._poll()
            if self._member.membership() is None or time.monotonic() < self._retry_at:
                return False
            if not self._stopping:
                self._take_over(self._member.partitions - self._batches.keys())
            complete = [partition for partition, batch in self._batches.items() if batch.is_complete]
            if complete:
                self._write(max(complete, key=lambda partition: self._batches[partition].age))
        except (BrokerError, StoreDown) as error:
            log.warning("the sink will try again", error=str(error))
            self.metrics.retries.inc()
            self._trouble, self._retry_at = str(error), time.monotonic() + _RETRY_SECONDS
            return False
        self._trouble = None
        return bool(complete)

    def _poll(self) -> None:
        member = self._member
        member.fetch_only([partition for partition, batch in self._batches.items() if not batch.is_complete])
        try:
            try:
                records = member.poll()
            finally:
                while self._taken_away:
                    if batch := self._batches.pop(self._taken_away.pop(), None):
                        batch.close()
        except (PollFailed, BrokerError) as error:
            for partition, batch in self._batches.items():
                member.seek(partition, batch.position)
            if not isinstance(error, OutOfRange):
                time.sleep(_RETRY_SECONDS)
                raise BrokerError(str(error)) from None
            self._skip_deleted(error.partition)
            return
        for partition, batch in self._batches.items():
            if not batch.is_complete:
                batch.add(records.get(partition, []), member.position(partition))
                if batch.size >= self._roll_bytes or batch.age >= self._roll_seconds:
                    batch.end_here()

    def _take_over(self, partitions: set[int]) -> None:
        newest = self._folder.last_ranges() if partitions else {}
        for partition in sorted(partitions):
            commit, log_start = self._member.committed(partition), self._member.log_start(partition)
            self._begin(partition, Segment.resume(commit, newest.get(partition), log_start))
            log.info("took over a partition", partition=partition, offset=self._batches[partition].start)

    def _begin(self, partition: int, batch: Segment) -> None:
        self._batches[partition] = batch
        self._member.seek(partition, batch.start)

    def _write(self, partition: int) -> None:
        batch = self._batches[partition]
        assert batch.stop is not None
        self._member.commit({partition: batch.intent})
        counts = self._folder.write(partition, range(batch.start, batch.stop), batch.records())
        self.metrics.files.inc(len(counts))
        self.metrics.results.inc(sum(counts))
        batch.close()
        del self._batches[partition]
        if not self._stopping:
            self._begin(partition, Segment(batch.stop))
        with suppress(BrokerError):  # The next intent says as much.
            self._member.commit({partition: Commit(batch.stop, "")})

    def _skip_deleted(self, partition: int) -> None:
        """What retention has deleted is gone, and waiting would only lose more."""
        if (batch := self._batches.get(partition)) is None:
            return
        if (log_start := self._member.log_start(partition)) <= batch.position:
            raise ConfigError(
                f"the folder has reached offset {batch.position} of partition {partition}, but {self._topic} ends "
                "before that, so it was deleted and made again; give the sink a new folder"
            )
        stop = min(log_start, batch.stop or log_start)
        log.error("retention has deleted unread results", partition=partition, start=batch.position, stop=stop)
        self.metrics.lost.inc(stop - batch.position)
        batch.add([], stop)
        self._member.seek(partition, stop)
