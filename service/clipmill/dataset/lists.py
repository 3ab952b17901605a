"""Finish a set whose shards are all written: its index, its lists and its card. Then delete what it no longer holds."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import TextIO

import pyarrow.parquet as pq

from clipmill.dataset.card import Card
from clipmill.dataset.layout import CARD, DUPLICATES, FAILED, INDEX, PackedSet
from clipmill.dataset.options import Options, SetFormat
from clipmill.dataset.record import DUPLICATE, TRAIN, VALIDATION, Shard, identity
from clipmill.dataset.rows import INDEX_SCHEMA, SCHEMA, VERSION, Row, key_of
from clipmill.progress import counted

_LIST = "metadata.jsonl"


class BeingWritten(Exception):
    """Another part has begun to mend one of its shards. It will finish the set."""


def finish(
    packed: PackedSet, shards: Sequence[Shard], options: Options, estimate: Callable[[Iterable[str]], str]
) -> Counter[str]:
    """Returns the clips that are left out, by code. `estimate` gets their job ids. Any part writes the same bytes."""
    card, left_out, live, untidy = Card(options), list[Row](), set[str](), dict[Shard, list[str]]()
    with ExitStack() as stack:

        @cache
        def opened(name: str) -> TextIO:
            live.add(name)
            path = stack.enter_context((packed.out / name).writing(keep=False))
            return stack.enter_context(path.open("w", encoding="utf-8"))

        path = stack.enter_context((packed.out / INDEX).writing(keep=False))
        index = stack.enter_context(pq.ParquetWriter(path, INDEX_SCHEMA, compression="zstd"))
        for record in counted(packed.records(shards), "indexing", len(shards)):
            if record.digest is None:
                raise BeingWritten
            if len(rows := record.rows.select(INDEX_SCHEMA.names)):
                index.write_table(rows)
                card.add(rows, record.timed)
            if options.format is SetFormat.FOLDER:
                for row in rows.select([name for name in SCHEMA.names if name != "result"]).to_pylist():
                    opened(f"{record.shard.split}/{_LIST}").write(_trainers_line(row))
            left_out += record.left_out
            live.update(record.files or ())
            untidy |= {record.shard: record.leftovers} if record.leftovers else {}
        index.add_key_value_metadata({"clipmill.shapes": json.dumps(card.shapes())})
        failed = [row for row in left_out if row["code"] != DUPLICATE]
        opened(FAILED).writelines(_line(row, "job_id", "url", "code", "message") for row in failed)
        copies = sorted((row for row in left_out if row["code"] == DUPLICATE), key=_by_keeper)
        if copies or options.drop_duplicates:
            opened(DUPLICATES).writelines(_line(row, "job_id", "kept", "distance") for row in copies)
    text = card.text(len(failed), len(left_out) - len(failed), estimate(row["job_id"] for row in left_out))
    (packed.out / CARD).write_bytes(text.encode())
    lists = [f"{split}/{_LIST}" for split in (TRAIN, VALIDATION) if options.format is SetFormat.FOLDER]
    packed.sweep([DUPLICATES, *lists, *(path for paths in untidy.values() for path in paths)], live)
    for record in packed.records([*untidy]):
        packed.store(replace(record, leftovers=[]))
    return Counter(row["code"] for row in left_out)


def _by_keeper(row: Row) -> tuple[str, ...]:
    return row["kept"], *identity(row)


def _line(row: Row, *names: str) -> str:
    line = {"schema_version": VERSION} | {name: row[name] for name in names}
    event = {"key": key_of(row["job_id"] + row["event_id"])} if row.get("event_id") else {}
    return json.dumps(line | event, ensure_ascii=False) + "\n"


def _trainers_line(row: Row) -> str:
    """DiffSynth-Studio knows only `video` and `prompt`, and reads the list in the locale's encoding."""
    name = f"{row['key']}.mp4"
    return json.dumps({"video": name, "prompt": row["text"], "file_name": name} | row) + "\n"
