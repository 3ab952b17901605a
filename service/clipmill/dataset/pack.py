"""Plan the shards, cut this part's, and write the index and the card once all parts' shards are there."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow.parquet as pq

from clipmill.dataset.card import Card
from clipmill.dataset.cutting import ShardCutter
from clipmill.dataset.layout import CARD, DUPLICATES, FAILED, INDEX, PackedSet
from clipmill.dataset.plan import Options, Plan
from clipmill.errors import ConfigError
from clipmill.labels.reading import Tally, open_labels
from clipmill.labels.selection import Selection
from clipmill.progress import counted, meter
from clipmill.settings import Settings
from clipmill.storage.output import locate


class Part(NamedTuple):
    number: int = 0  # from 0
    total: int = 1

    def of(self, shards: int) -> range:
        """Neighbouring shards, so that hardly a source is read by two parts."""
        return range(shards * self.number // self.total, shards * (self.number + 1) // self.total)


@dataclass(frozen=True)
class Packed:
    labels: Tally
    duplicates: int
    clips: int  # of this part, as are the next two
    resumed: int  # of those clips
    failed: Counter[str]
    shards_left: int  # to other parts


def pack(labels: str, out: str, options: Options, selection: Selection, part: Part, settings: Settings) -> Packed:
    packed = PackedSet(locate(out, settings.sources), options.format)
    with open_labels(labels, settings, selection) as chosen:
        if not chosen.tally.chosen:
            raise ConfigError(f"{labels} leaves nothing to pack ({chosen.tally}); check it and the filters")
        chosen.warn_of_a_mix()
        plan = Plan(chosen, options)
        packed.claim(plan.description, plan.long_digest)
        mine = part.of(len(plan.shards))
        with meter("packing", sum(plan.shards[place].clips for place in mine)) as progress:
            cutter = ShardCutter(packed, options, settings, progress.update)
            asyncio.run(cutter.run(plan.clips(mine)))
        # Each part looks only after its own last shard, so the one that ends last sees them all.
        left = {shard.name for shard in plan.shards} - packed.done()
        if not left:
            _finish(packed, plan, options)
    counts = cutter.counts
    new, resumed = counts.pop("packed", 0), counts.pop("resumed", 0)
    return Packed(chosen.tally, plan.dropped, new + resumed, resumed, counts, len(left))


def _finish(packed: PackedSet, plan: Plan, options: Options) -> None:
    """Two parts that both come here write the same bytes."""
    card, failed = Card(options, plan.dropped), []
    schema = packed.record(plan.shards[0]).rows.schema
    with (packed.out / INDEX).writing() as path, pq.ParquetWriter(path, schema, compression="zstd") as index:
        for record in map(packed.record, counted(sorted(plan.shards), "indexing", len(plan.shards))):
            index.write_table(record.rows)
            card.add(record.rows)
            failed += record.failed
    packed.write_list(FAILED, failed)
    if options.drop_duplicates:
        packed.write_list(DUPLICATES, plan.duplicates())
    (packed.out / CARD).write_bytes(card.text(len(failed)).encode())
