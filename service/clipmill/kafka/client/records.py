"""Records as they are read, and messages as they are written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clipmill.schema.result import Source

RESERVED_PREFIX = "clipmill."
SUBMISSION_HEADER = f"{RESERVED_PREFIX}submission"
"""The submission's name, on its jobs, their shots and their dead letters."""
DEFERRED_FROM_HEADER = f"{RESERVED_PREFIX}deferred_from"
"""On a deferred job: `topic:partition:offset` of the record that first held it."""
WAITING_FOR_HEADER = f"{RESERVED_PREFIX}waiting_for"
WAITING_SINCE_HEADER = f"{RESERVED_PREFIX}waiting_since"
"""On a deferred job: the source that is down, and since when the job has waited, in whole seconds of Unix time."""
REPLAYS_HEADER = f"{RESERVED_PREFIX}replays"
RECIPE_HEADER = f"{RESERVED_PREFIX}recipe"
"""On a result whose job named a recipe: the job's own word for it."""
VIDEO_HEADER = f"{RESERVED_PREFIX}video"
"""On a shot's job: `topic:partition:offset` of its video's record."""
_SOURCE = re.compile(r"([\w.-]+):(\d{1,9}):(\d{1,19})", re.ASCII)
# Bounds on what Kafka's format adds to a batch of one record, and to each header.
_RECORD_OVERHEAD = 128
_HEADER_OVERHEAD = 10


@dataclass(frozen=True, slots=True)
class Record:
    """What is not UTF-8 in a header's name has become U+FFFD."""

    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]

    @property
    def source(self) -> Source:
        """Where the job first stood: here, unless it has been deferred."""
        first = self.named_source(DEFERRED_FROM_HEADER) if ".deferred." in self.topic else None
        return first or Source(topic=self.topic, partition=self.partition, offset=self.offset)

    def named_source(self, header: str) -> Source | None:
        match = _SOURCE.fullmatch(self.header(header) or "")
        return Source(topic=match[1], partition=int(match[2]), offset=int(match[3])) if match else None

    def number(self, header: str) -> int | None:
        text = self.header(header)
        return int(text) if text and text.isascii() and text.isdigit() and len(text) < 20 else None

    def kept_headers(self, *names: str) -> list[tuple[str, bytes]]:
        """Those of our own headers that go on to a copy."""
        return [(name, text.encode()) for name in names if (text := self.header(name))]

    def header(self, name: str) -> str | None:
        """The text of the last header of that name."""
        value = next((value for key, value in reversed(self.headers) if key == name), None)
        return None if value is None else value.decode(errors="replace")

    def own_headers(self) -> list[tuple[str, bytes]]:
        """The producer's headers, without ours. The client cannot send a null value, so that becomes empty."""
        return [(name, value or b"") for name, value in self.headers if not name.startswith(RESERVED_PREFIX)]

    def copy_to(self, topic: str, headers: Sequence[tuple[str, bytes]]) -> "Message":
        """As true a copy as the client can send, with the given headers in place of our old ones."""
        value = b"" if self.key is None and self.value is None else self.value
        return Message(topic, self.key, value, [*self.own_headers(), *headers])

    @property
    def copies_exactly(self) -> bool:
        sendable = self.key is not None or self.value is not None
        return sendable and all(value is not None and "\ufffd" not in name for name, value in self.headers)


@dataclass(frozen=True, slots=True)
class Message:
    """It needs a key or a value. Without a partition, the key chooses one."""

    topic: str
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes]] = ()
    partition: int | None = None

    @property
    def size(self) -> int:
        """No less than what counts against a topic's `max.message.bytes`."""
        headers = sum(len(name.encode()) + len(value) + _HEADER_OVERHEAD for name, value in self.headers)
        return _RECORD_OVERHEAD + len(self.key or b"") + len(self.value or b"") + headers


class Commit(NamedTuple):
    """A group's place in one partition."""

    offset: int
    metadata: str
