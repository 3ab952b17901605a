"""Which files of a sink's folder hold its results, and what the folder lacks.

A sink writes batches, each of which goes on in every partition where the one before ended. A batch is named after the
sums of its first and of its end offsets, so the names alone show a gap. It has a file for each recipe, and then a
receipt, whose name says how many files that is. A series is the batches of one topic. In a folder of version 1, each
partition is a series of its own, without receipts.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from clipmill.errors import ConfigError
from clipmill.storage.output import Location

SINK_STATE = ".sink"
"""The hidden folder in which a sink keeps what is not results."""
UNSEEN_ENDS = f"{SINK_STATE}/unseen-ends"
"""It names each series whose topic took the place of one that no sink had read to its end."""
BATCH_KEY = b"clipmill.sink.batch"
_BATCH = r"([0-9a-f]{8}-(?:\d{4}|[0-9a-f]{8}))-(\d{12,})-(\d{12,})"
_NAME = re.compile(rf"recipe=[0-9a-z]+/part-{_BATCH}\.parquet|\.sink/batches/{_BATCH}\.\d+(?:\.short)?")
_REFILL = "run `clipmill sink` on the folder, which writes what the topic still has"


class SinkBatch(BaseModel):
    """It stands in the batch's receipt, and in the metadata of each of its files."""

    schema_version: Literal[2] = 2
    series: str
    starts: dict[int, int]
    stops: dict[int, int]
    rows: dict[str, int] = {}
    """By recipe."""
    lost: int = 0
    """How many of the offsets were deleted before they were read."""

    @property
    def name(self) -> str:
        return f"{self.series}-{sum(self.starts.values()):012}-{sum(self.stops.values()):012}"

    @property
    def receipt(self) -> str:
        return f"{SINK_STATE}/batches/{self.name}.{len(self.rows)}{'.short' if self.lost else ''}"

    def file(self, recipe: str) -> str:
        return f"recipe={recipe}/part-{self.name}.parquet"


@dataclass
class ListedBatch:
    series: str
    start: int
    stop: int
    files: list[str] = field(default_factory=list)
    receipt: str = ""

    @property
    def name(self) -> str:
        return f"{self.series}-{self.start:012}-{self.stop:012}"

    @property
    def has_its_files(self) -> bool:
        return bool(self.receipt) and len(self.files) >= int(self.receipt.split(".")[2])

    def read(self, folder: Location) -> SinkBatch:
        source = folder / (self.receipt or self.files[0])
        try:
            if self.receipt:
                return SinkBatch.model_validate_json(source.read_bytes())
            if (number := own_partition(self.series)) is not None:
                rows = {name.partition("/")[0].removeprefix("recipe="): 0 for name in self.files}
                return SinkBatch(series=self.series, starts={number: self.start}, stops={number: self.stop}, rows=rows)
            import pyarrow.parquet as pq  # It is slow to import.

            with source.reading() as path:
                return SinkBatch.model_validate_json((pq.read_metadata(path).metadata or {})[BATCH_KEY])
        except (ValueError, KeyError, OSError):
            raise ConfigError(f"{source} is damaged, or is from a later release; delete it, or upgrade") from None


@dataclass(frozen=True)
class SinkListing:
    files: list[str]
    """Relative names of the files to read. They hold each result once."""
    holes: list[str]
    """What is missing and why, in sentences. Empty if the folder is whole."""


def sink_listing(folder: Location) -> SinkListing | None:
    """None if the folder is no sink's."""
    names = folder.files()
    if not any(name.startswith(f"{SINK_STATE}/") or _NAME.fullmatch(name) for name in names):
        return None
    listing = _listing(folder, names)
    # A listing takes time, and may show a running sink's batch without the one before it.
    return _listing(folder, folder.files()) if listing.holes else listing


def listed_series(names: Iterable[str]) -> dict[str, list[ListedBatch]]:
    """The batches of each series, in order."""
    batches: dict[tuple[str, int, int], ListedBatch] = {}
    for match in filter(None, map(_NAME.fullmatch, names)):
        name, start, stop = filter(None, match.groups())
        key = name, int(start), int(stop)
        batch = batches.setdefault(key, ListedBatch(*key))
        if match[1]:
            batch.files.append(match[0])
        elif not batch.receipt.endswith(".short"):
            batch.receipt = match[0]
    series = defaultdict(list)
    for key in sorted(batches):
        series[key[0]].append(batches[key])
    return dict(series)


def own_partition(series: str) -> int | None:
    """The one partition of a series of version 1."""
    return int(series[9:]) if len(series) == 13 else None


def first_version_ends(series: dict[str, list[ListedBatch]], name: str) -> dict[int, int]:
    """By partition, how far the files of version 1 go for the topic of that series."""
    ends = ((own_partition(other), batches[-1].stop) for other, batches in series.items() if other[:8] == name[:8])
    return {number: stop for number, stop in ends if number is not None}


def _listing(folder: Location, names: Collection[str]) -> SinkListing:
    series, files, holes = listed_series(names), [], []
    unlisted = lost = 0
    missing: dict[str, int] = {}
    for name, batches in series.items():
        first_version = own_partition(name) is not None
        position = 0 if first_version else sum(first_version_ends(series, name).values())
        position = position if position <= batches[0].start else 0  # The topic was made again since.
        for listed in batches:
            if listed.start < position:
                holes = [f"the batch {listed.name} overlaps another, so two folders were mixed; sink into a new one"]
                continue
            # Version 1 left no trace of a batch that held only a transaction's marker.
            unlisted += gap if (gap := listed.start - position) > first_version else 0
            position = listed.stop
            files += listed.files
            if not listed.has_its_files or listed.receipt.endswith(".short"):
                batch = listed.read(folder)
                lost += batch.lost
                if listed.receipt or listed is not batches[-1]:  # The last may be under way.
                    missing |= {batch.file(r): n for r, n in batch.rows.items() if batch.file(r) not in listed.files}
    if lost:
        holes.append(f"{lost:,} offsets were deleted from the results topic before the sink had copied them")
    if missing:
        holes.append(f"{sum(missing.values()):,} results are in files that are gone, such as {min(missing)}; {_REFILL}")
    if unlisted:
        holes.append(f"{unlisted:,} offsets of the results topic have no file, though later ones have; {_REFILL}")
    holes += [
        "the results topic was deleted while no sink was reading it, so its last results may be missing; if "
        f"`clipmill reconcile --partial` finds them all, delete {folder / name}"
        for name in names
        if name.startswith(f"{UNSEEN_ENDS}/")
    ]
    return SinkListing(sorted(files), holes)
