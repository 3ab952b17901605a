"""A sink's folder: its files of results, and the hidden ones that all its sinks must agree on."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import structlog

from clipmill.errors import ConfigError
from clipmill.kafka import Record, Topic, read_topic
from clipmill.kafka.dlq.letters import json_object
from clipmill.kafka.results import result_of
from clipmill.labels.known_recipes import known_recipes
from clipmill.labels.sink_listing import (
    BATCH_KEY,
    SINK_STATE,
    UNSEEN_ENDS,
    ListedBatch,
    SinkBatch,
    first_version_ends,
    listed_series,
    own_partition,
)
from clipmill.labels.sink_table import TableBuilder, sink_schema, union_schema, unsized_vectors, with_widths
from clipmill.recipes import load_recipe
from clipmill.settings import Settings
from clipmill.storage.output import Location

# It sorts before every hash.
_ALL_COLUMNS = "recipe=-/columns.parquet"
_PLAIN_HASH = re.compile(r"[0-9a-z]{1,64}")
_COMPACT_BYTES = 2 << 20
_GROUP_ROWS = 20_000

log = structlog.get_logger()


class SinkFolder:
    """Each folder has a consumer group of its own. A copy, or a folder of version 1, gets a new one on opening."""

    def __init__(self, location: Location, settings: Settings) -> None:
        self.location, self._settings = location, settings
        load_recipe(settings.recipe)  # A mistake in it would show only at the first file.
        self._marker = location / SINK_STATE / "topics" / settings.kafka.results_topic
        self._read: dict[str, SinkBatch] = {}
        self._recipes: list[str] = []
        place = _digest(str(location) if "://" in str(location) else os.path.realpath(str(location)))

        def marker(seed: str) -> bytes:
            group = f"{settings.kafka.group_id}-sink-{_digest(seed + place)}"
            return json.dumps({"schema_version": 2, "group": group, "place": place}).encode()

        self._marker.create(marker(secrets.token_hex()))
        if (fields := self._read_marker()).get("place") != place:
            self._marker.write_bytes(marker(fields["group"]))
        self.group: str = self._read_marker()["group"]

    def _read_marker(self) -> dict[str, Any]:
        fields = json_object(self._marker.read_bytes())
        if fields.get("schema_version") not in (1, 2) or not isinstance(fields.get("group"), str):
            raise ConfigError(f"{self._marker} is damaged, or is from a later release; restore it, or upgrade clipmill")
        return fields

    def _check_marker(self) -> None:
        if not self._marker.is_file() or self._read_marker()["group"] != self.group:
            raise ConfigError(
                f"{self.location} was deleted, unmounted or replaced while in use, or another sink has opened it "
                "under another path; start the sink again"
            )

    def series(self, topic: Topic) -> str:
        # Not the topic's name: `datasets` takes a word such as `test` in a file's name for a split.
        return f"{_digest(topic.name)}-{_digest(topic.id)}"

    def listed(self) -> dict[str, list[ListedBatch]]:
        self._check_marker()
        return listed_series(self.location.files())

    def read(self, listed: ListedBatch) -> SinkBatch:
        if (name := listed.receipt or listed.files[0]) not in self._read:
            self._read[name] = listed.read(self.location)
        return self._read[name]

    def inherited_ends(
        self, listed: dict[str, list[ListedBatch]], series: str, held: Mapping[int, range]
    ) -> dict[int, int]:
        """Where the files of version 1 end, unless they are of an earlier topic of the same name."""
        ends = first_version_ends(listed, series)
        later = {name: each[0].start for name, each in listed.items() if own_partition(name) is None}
        if any(name[:8] == series[:8] and (name != series or not start) for name, start in later.items()):
            return {}
        if any(number not in held or end > held[number].stop for number, end in ends.items()):
            return {}
        kafka = self._settings.kafka
        for number in () if series in later else ends:
            for name in listed[f"{series[:8]}-{number:04}"][-1].files[:1]:
                with (self.location / name).reading() as path:
                    table = pq.ParquetFile(path).read(["kafka.offset", "kafka.timestamp_ms"])
                offset, timestamp_ms = (column[-1].as_py() for column in table.columns)
                if offset in held[number]:
                    records = read_topic(kafka, kafka.results_topic, {number: range(offset, offset + 1)})
                    return ends if [record.timestamp_ms for record in records] == [timestamp_ms] else {}
        return ends

    def note_unseen_end(self, listed: dict[str, list[ListedBatch]], series: str, held: Mapping[int, range]) -> None:
        """Before the first batch of a series, if the folder holds an earlier topic of the same name."""
        follows = series not in listed and any(name[:8] == series[:8] for name in listed)
        if follows and not self.inherited_ends(listed, series, held):
            (self.location / UNSEEN_ENDS / series).write_bytes(b'{"schema_version": 2}')

    def write(self, batch: SinkBatch, rows: "BatchRows") -> list[int]:
        """A file for each recipe, unless it is there, and then the receipt. Returns the rows of each new file."""
        self._check_marker()
        tables = {recipe: builder.table() for recipe, builder in rows.builders.items()}
        absent = {recipe for recipe in {*batch.rows, *tables} if not (self.location / batch.file(recipe)).is_file()}
        counts = {recipe: table.num_rows for recipe, table in tables.items()}
        counts |= {recipe: count for recipe, count in batch.rows.items() if count and recipe not in absent}
        lost = max(batch.lost, len(absent - tables.keys()), rows.lost if absent or not batch.rows else 0)
        batch = batch.model_copy(update={"rows": counts, "lost": lost})
        for recipe in (new := sorted(absent & tables.keys())):
            marks = tables[recipe].schema.metadata | {BATCH_KEY: batch.model_dump_json()}
            table = tables[recipe].replace_schema_metadata(marks)
            with (self.location / batch.file(recipe)).writing() as path:
                pq.write_table(table, path, row_group_size=_GROUP_ROWS, compression="zstd")
            log.info("wrote a file", file=batch.file(recipe), results=table.num_rows)
        (self.location / batch.receipt).write_bytes(batch.model_dump_json().encode())
        return [counts[recipe] for recipe in new]

    def schema(self, recipe: str) -> Any:
        """The first sink to meet a recipe decides for all, since a later one may know more, or less."""
        pinned = self.location / SINK_STATE / "schemas" / recipe
        if not pinned.is_file():
            if (known := known_recipes(self._settings, [recipe]).get(recipe)) is None:
                log.warning("a recipe is unknown, so answers unlike the default's are kept as JSON", recipe=recipe)
            pinned.create(_empty_file(sink_schema(known or load_recipe("default"))))
        self._list_all_columns()
        return _schema_of(pinned)

    def size_vectors(self, recipe: str, widths: Mapping[str, int]) -> Any:
        """The recipe's schema, in which the first vector of a task decides its width for all sinks."""
        pinned = self.location / SINK_STATE / "schemas" / recipe
        pinned.write_bytes(_empty_file(with_widths(_schema_of(pinned), widths)))
        self._recipes = []
        return self.schema(recipe)

    def _list_all_columns(self) -> None:
        """pandas and `datasets` take a folder's columns from its first file, so one without rows holds them all."""
        folder, file = self.location / SINK_STATE / "schemas", self.location / _ALL_COLUMNS
        recipes = [name for name in folder.files() if _PLAIN_HASH.fullmatch(name)]
        if recipes != self._recipes or not file.is_file():
            schemas = [_schema_of(folder / name) for name in recipes]
            if any(schema != schemas[0] for schema in schemas):
                file.write_bytes(_empty_file(union_schema(schemas)))
            self._recipes = recipes


class BatchRows:
    """What has been read of one batch."""

    def __init__(self, folder: SinkFolder, starts: Mapping[int, int]) -> None:
        self._folder = folder
        self.positions = dict(starts)
        self.builders: dict[str, TableBuilder] = {}
        self.size = self.lost = self._compacted = 0

    def add(self, partition: int, records: list[Record], position: int) -> None:
        """`position` is past these records and any transaction markers after them, unless the batch ends sooner."""
        for record in records:
            if record.offset < position and (result := result_of(record)) is not None:
                recipe = digest if _PLAIN_HASH.fullmatch(digest := result.details.recipe.hash) else "other"
                if recipe not in self.builders:
                    self.builders[recipe] = TableBuilder(self._folder.schema(recipe))
                builder = self.builders[recipe]
                if widths := unsized_vectors(builder.schema, result):
                    builder.use(self._folder.size_vectors(recipe, widths))
                builder.add(record)
                self.size += len(record.value or b"")
        self.positions[partition] = position
        if self.size - self._compacted > _COMPACT_BYTES:
            self._compacted = self.size
            for builder in self.builders.values():
                builder.compact()

    def skip(self, partition: int, position: int) -> None:
        """What retention has deleted is gone, and waiting would only lose more."""
        self.lost += position - self.positions[partition]
        self.positions[partition] = position


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:8]


def _empty_file(schema: Any) -> bytes:
    file = pa.BufferOutputStream()
    pq.ParquetWriter(file, schema).close()
    return bytes(file.getvalue())


def _schema_of(file: Location) -> Any:
    try:
        return pq.read_schema(pa.BufferReader(file.read_bytes()))
    except pa.ArrowException as error:
        raise ConfigError(f"{file} is damaged ({error}); copy any Parquet file of its recipe over it") from None
