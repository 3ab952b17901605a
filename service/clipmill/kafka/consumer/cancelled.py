"""Follow the cancellations, and end the jobs that they cover."""

import time

from clipmill.errors import Code, JobError, Stage
from clipmill.kafka.cancellations import Cancellation, cancellations_in
from clipmill.kafka.client.partitions import PartitionReader, PollFailed
from clipmill.kafka.client.records import SUBMISSION_HEADER, Record
from clipmill.kafka.consumer.outcomes import job_of
from clipmill.schema.failure import Failure

_CATCH_UP_SECONDS = 5


class Cancellations:
    def __init__(self, topic_id: str) -> None:
        self._topic_id = topic_id
        self.known: dict[str, Cancellation] = {}
        self._reading: PartitionReader | None = None

    def poll(self, reader: PartitionReader) -> None:
        """A new reader is first read to its end. Raises BrokerError."""
        end, deadline = 0, time.monotonic() + _CATCH_UP_SECONDS
        if reader is not self._reading:
            reader.seek(0, reader.log_start(0))
            reader.fetch_only({0})
            end, self._reading = reader.log_ends({0})[0], reader
        try:
            self.known.update(cancellations_in(reader.poll().get(0, ()), self._topic_id))
            while reader.position(0) < end and time.monotonic() < deadline:
                self.known.update(cancellations_in(reader.poll(0.1).get(0, ()), self._topic_id))
        except PollFailed:
            self._reading = None

    def failure_of(self, record: Record) -> Failure | None:
        cancellation = self.known.get(record.header(SUBMISSION_HEADER) or "")
        if cancellation is None or not cancellation.covers(record):
            return None
        reason = f"the submission {cancellation.submission!r} was cancelled on {cancellation.at:%Y-%m-%d %H:%M} UTC"
        return Failure.of(job_of(record), JobError(Code.CANCELLED, Stage.WORKER, reason))
