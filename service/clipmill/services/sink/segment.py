"""The records of one partition that are to become one file for each recipe."""

import json
import pickle
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from clipmill.errors import ConfigError
from clipmill.kafka import Record
from clipmill.kafka.client.records import Commit
from clipmill.kafka.dlq.letters import json_object


class Segment:
    """It waits in a nameless temporary file, so that memory does not grow with the number of partitions."""

    def __init__(self, start: int, stop: int | None = None) -> None:
        self.start = start
        self.stop = stop
        """Once it is chosen it never changes, since a file may stand for these offsets already."""
        self.position = start
        self.size = 0
        self._began: float | None = None
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115

    @classmethod
    def resume(cls, commit: Commit | None, newest: range | None, log_start: int) -> Self:
        """Where a new owner goes on, given the group's commit and the offsets of the folder's newest files."""
        if newest and (commit is None or commit.offset < newest.stop):
            # Also when Kafka has expired the commit. One recipe's file does not prove that the others' are there.
            return cls(newest.start, newest.stop)
        if commit is None:
            return cls(log_start)
        intent = json_object(commit.metadata.encode())
        if intent.get("schema_version", 1) != 1:
            raise ConfigError("a later release has written this folder's commits; upgrade clipmill")
        return cls(commit.offset, intent.get("stop"))

    @property
    def intent(self) -> Commit:
        """Binds every later owner of the partition to these offsets."""
        return Commit(self.start, json.dumps({"schema_version": 1, "stop": self.stop}))

    @property
    def is_complete(self) -> bool:
        return self.stop is not None and self.position >= self.stop

    @property
    def age(self) -> float:
        return 0 if self._began is None else time.monotonic() - self._began

    def add(self, records: list[Record], position: int) -> None:
        """`position` is past these records, and past any transaction markers after them."""
        if kept := [record for record in records if self.stop is None or record.offset < self.stop]:
            try:
                pickle.dump(kept, self._spool)
                self._spool.flush()
            except OSError as error:
                message = f"cannot work in {tempfile.gettempdir()} ({error.strerror})"
                raise ConfigError(f"{message}; point TMPDIR at a disk with more room, or lower --roll-size") from None
            self.size += sum(len(record.value or b"") for record in kept)
        if self._began is None and position > self.start:
            self._began = time.monotonic()
        self.position = position

    def end_here(self) -> None:
        if self.stop is None and self.position > self.start:
            self.stop = self.position

    def records(self) -> Iterator[Record]:
        self._spool.seek(0)
        while self._spool.peek(1):
            yield from pickle.load(self._spool)

    def close(self) -> None:
        with suppress(OSError):
            self._spool.close()
