"""Which records of one partition are finished, in a form that fits a commit.

Jobs finish out of order. The committed offset is the lowest pending one, and the commit's metadata lists what is
pending from there on, so that the next owner runs that and nothing else:

    clipmill/1 41 97 0A3A12b

is the version, the committed offset, the end of what the ledger covers, and the pending offsets 41, 44 and 56, each
as its distance from the one before. A letter counts strikes (`a` is none), and is a capital while the job runs.
"""

import re
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Self

from clipmill.errors import ConfigError
from clipmill.kafka.client.records import Commit

METADATA_LIMIT = 4096  # Kafka's default
_NAME = "clipmill/"
_VERSION = 1
_DIGITS = 19  # Of the largest offset.
_MOST_STRIKES = 25
# confluent-kafka ends metadata with a NUL, so a tool that copies commits may add one.
_FORMAT = re.compile(rf"{_NAME}{_VERSION} (\d+) (\d+) ?((?:\d+[a-zA-Z])*)\x00*", re.ASCII)


@dataclass
class Ledger:
    end: int
    """Every offset below this is finished or pending. None from here on has been started."""
    pending: dict[int, int] = field(default_factory=dict)
    """Each unfinished offset, in rising order, with its strikes: how many workers died while running it."""
    running: set[int] = field(default_factory=set)
    """The pending offsets that get a strike if this is the owner's last commit."""

    @classmethod
    def inherit(cls, commit: Commit) -> Self:
        """The ledger of a commit, with a strike for what was running. Metadata that `disowns` it counts for nothing."""
        match = _match(commit)
        if match is None:
            return cls(commit.offset)
        pending, offset = {}, commit.offset
        for distance, letter in re.findall(r"(\d+)(.)", match[3]):
            offset += int(distance)
            pending[offset] = min(ord(letter.lower()) - ord("a") + letter.isupper(), _MOST_STRIKES)
        return cls(int(match[2]), pending)

    def commit(self) -> Commit:
        base = previous = next(iter(self.pending), self.end)
        entries = []
        for offset, strikes in self.pending.items():
            entries.append(f"{offset - previous}{chr(ord('A' if offset in self.running else 'a') + strikes)}")
            previous = offset
        return Commit(base, f"{_NAME}{_VERSION} {base} {self.end} {''.join(entries)}".rstrip())

    def room(self, limit: int = METADATA_LIMIT) -> int:
        """How many new offsets, however far apart, may start before the metadata could outgrow its limit."""
        return max(0, (limit - 2 * _DIGITS - len(self.commit().metadata)) // (_DIGITS + 1))

    def is_finished(self, offset: int) -> bool:
        return offset < self.end and offset not in self.pending

    def start(self, offset: int) -> None:
        """Start a pending offset, or the lowest record from `end` on."""
        self.pending.setdefault(offset, 0)
        self.running.add(offset)
        self.end = max(self.end, offset + 1)

    def put_back(self, offset: int) -> None:
        """The job was stopped, through no fault of its own."""
        self.running.discard(offset)

    def finish(self, offset: int) -> None:
        del self.pending[offset]
        self.running.discard(offset)

    def pass_over(self, position: int, in_hand: Container[int]) -> None:
        """Below `position` the log holds no unfinished record but those in hand: the rest were markers or are gone."""
        for offset in [offset for offset in self.pending if offset < position and offset not in in_hand]:
            self.finish(offset)
        self.end = max(self.end, position)


def disowns(commit: Commit) -> bool:
    """Whether the metadata is not this commit's ledger: another program wrote it, or a reset left it behind."""
    return bool(commit.metadata) and _match(commit) is None


def _match(commit: Commit) -> re.Match[str] | None:
    newer = re.match(rf"{_NAME}(\d+) {commit.offset}\b", commit.metadata)
    if newer and int(newer[1]) > _VERSION:
        raise ConfigError(f"the group's commits hold a version {newer[1]} ledger; upgrade clipmill to read it")
    match = _FORMAT.fullmatch(commit.metadata)
    return match if match and int(match[1]) == commit.offset <= int(match[2]) else None
