"""Decide what a sink writes next. The folder says how far it has got, so a restored or thinned one is filled again."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from clipmill.errors import ConfigError
from clipmill.kafka.client.records import Commit
from clipmill.kafka.dlq.letters import json_object
from clipmill.labels.sink_listing import ListedBatch, SinkBatch
from clipmill.services.sink.folder import SinkFolder

NO_END = sys.maxsize


@dataclass(frozen=True)
class PlannedBatch:
    batch: SinkBatch
    fixed: bool
    """Whether files may have its name already. If not, it may end before its `stops`."""


def intent_of(batch: SinkBatch) -> dict[int, Commit]:
    """The commits that bind every later sink to these offsets."""
    fields = {"schema_version": 2, "series": batch.series, "batch": batch.name}
    return {n: Commit(stop, json.dumps(fields | {"start": batch.starts[n]})) for n, stop in batch.stops.items()}


def intents_in(commits: Mapping[int, Commit]) -> list[SinkBatch]:
    found: dict[str, SinkBatch] = {}
    for number, commit in commits.items():
        if (fields := json_object(commit.metadata)).get("schema_version") == 2:
            batch = found.setdefault(fields["batch"], SinkBatch(series=fields["series"], starts={}, stops={}))
            batch.starts[number], batch.stops[number] = fields["start"], commit.offset
    return [batch for name, batch in found.items() if batch.name == name]


def next_batches(
    folder: SinkFolder,
    listed: dict[str, list[ListedBatch]],
    series: str,
    held: Mapping[int, range],
    intents: list[SinkBatch],
) -> list[PlannedBatch]:
    """The batches that lack a file or a receipt; else one that was begun; else the first gap, or what is new."""
    repairs, gaps = [], []
    origin = folder.inherited_ends(listed, series, held)
    for name in [*(f"{series[:8]}-{number:04}" for number in origin), series]:
        batches, previous = listed.get(name, []), None
        first = origin if name == series else {}
        for each in batches:
            position = previous.stop if previous else sum(first.values())
            if each.start < position:
                raise ConfigError(f"{folder.location} mixes two folders' files, such as {each.name}; use a new folder")
            # Version 1 left no trace of a batch that held only a transaction's marker.
            if each.start > position + (name != series):
                starts = folder.read(previous).stops if previous else first
                gaps.append(_between(name, starts, folder.read(each).starts))
            previous = each
            # Of version 1's batches, which have no receipts, only the last can be unfinished.
            old = name != series and not each.receipt and each is not batches[-1]
            if not each.has_its_files and (not old or any(intent.name == each.name for intent in intents)):
                batch = folder.read(each)
                if not each.receipt or any(max(batch.starts[n], held[n].start) < end for n, end in batch.stops.items()):
                    repairs.append(batch)
    gaps.append(_between(series, folder.read(previous).stops if previous else origin, dict.fromkeys(held, NO_END)))
    begun = repairs or [intent for intent in intents if any(_is_within(intent, gap) for gap in gaps)]
    return [PlannedBatch(batch, fixed=True) for batch in begun] or [PlannedBatch(gaps[0], fixed=False)]


def _between(series: str, starts: Mapping[int, int], stops: dict[int, int]) -> SinkBatch:
    return SinkBatch(series=series, starts={number: starts.get(number, 0) for number in stops}, stops=stops)


def _is_within(batch: SinkBatch, gap: SinkBatch) -> bool:
    return batch.series == gap.series and all(
        start <= batch.starts.get(number, 0) and batch.stops.get(number, 0) <= gap.stops[number]
        for number, start in gap.starts.items()
    )
